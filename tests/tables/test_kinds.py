import numpy as np
import pandas as pd
import pytest

from genfast.tables.schema import Schema

pytestmark = pytest.mark.filterwarnings("error")
RNG = np.random.default_rng(0)
DAY = 86_400
MOMENTS = pd.Timestamp("2019-01-01") + pd.to_timedelta(RNG.integers(0, 365 * DAY, 60), unit="s")
ZONED = MOMENTS.tz_localize("UTC").tz_convert("America/New_York")


def fitted(values, kind=None, name="x"):
    schema, cells = Schema.of(pd.DataFrame({name: values}), kind and {name: kind})
    return schema.columns[0], cells[:, 0]


def decoded(column, cells):
    return column.decode(np.asarray(cells, float), np.random.default_rng(0))


def assert_keeps_its_grid(column, cells):
    np.testing.assert_array_equal(column.snap(cells), cells)
    rng, span = np.random.default_rng(0), np.nanmax(cells) - np.nanmin(cells)
    between = np.nanmin(cells) + rng.uniform(-1, 2, 100) * span
    snapped = column.snap(np.append(between, [np.nan, -1e30, 1e30]))
    np.testing.assert_array_equal(column.snap(snapped), snapped)
    np.testing.assert_array_equal(column.encode(decoded(column, snapped)), snapped)


@pytest.mark.parametrize(
    ("texts", "kind", "first"),
    [
        (["$0.50", "$1,200.50", "-$3.00"], "number", 0.5),
        (["12%", "7.5%", "100%"], "number", 12),
        (["(1,200.00)", "35.10", "0.00"], "number", -1200),
        (["($5)", "$35", "$1,000,000"], "count", -5),
        (["1.200,50 €", "0,75 €", "13,00 €"], "number", 1200.5),
        (["1,5", "2,25", "3"], "number", 1.5),
        (["1,200", "950"], "count", 1200),
        (["CHF 1'200.05", "CHF 3.00"], "number", 1200.05),
        (["0,125", "1,500"], "number", 0.125),
        (["70 kg", "82.5 kg"], "number", 70),
        (["+1.5", "−2.0", "0.0"], "number", 1.5),
        (["1970-01-02", "2019-03-01"], "date", DAY),
        (["02/01/1970", "25/03/2019"], "date", DAY),
        (["1/2/1970 0:00", "3/25/2019 9:05"], "date", DAY),
        (["1/2/70", "3/25/19"], "date", DAY),
        (["02-JAN-70", "25-MAY-19"], "date", DAY),
        (["January 2, 1970", "May 25, 2019"], "date", DAY),
        (["Feb 1970", "May 2019"], "date", 31 * DAY),
        (["1970-02", "2019-05", "2019-06"], "date", 31 * DAY),
        (["1970-01-01T00:00:01.250Z", "2019-03-01T10:00:00.001Z"], "date", 1.25),
        (["1970-01-01T05:30:00+05:30", "2019-03-01T10:00:07+05:30"], "date", 0),
        (["1970-01-01 00:00:03 UTC", "2019-03-01 10:00:07 UTC"], "date", 3),
        (["Fri, 02 Jan 1970 00:00:00 +0000", "Mon, 25 Mar 2019 10:00:07 +0000"], "date", DAY),
        (["01/02/1970 12:00:00 AM", "03/25/2019 01:05:09 PM"], "date", DAY),
        (["1970-01-01 00:00:03 EST", "2019-03-01 10:00:07 EST"], "date", 3),
        (["09:30", "23:15"], "date", 34_200),
        (["9:30 am", "11:15 pm"], "date", 34_200),
        (["1:02:03", "125:00:00", "-0:00:05"], "duration", 3723),
        (["45:12", "3:07"], "duration", 2712),
        (["0:01:02.50", "30:00:00.25"], "duration", 62.5),
        (["0 days 00:12:00", "2 days 03:04:05", "-1 days +23:00:00"], "duration", 720),
        (["1 day, 2:00:00", "0:05:00", "3 days, 0:00:01"], "duration", DAY + 7200),
        (["1h 30m", "45m", "2h"], "duration", 5400),
        (["PT1H30M", "PT45M10S", "PT2H"], "duration", 5400),
    ],
)
def test_text_comes_back_as_it_was_written(texts, kind, first):
    column, cells = fitted([*texts, "?"])
    assert (column.kind, cells[0], column.parse(texts[0])) == (kind, first, first)
    assert decoded(column, cells).fillna("empty").tolist() == [*texts, "empty"]
    assert column.show(first) == texts[0]
    assert_keeps_its_grid(column, cells)


@pytest.mark.parametrize(
    ("values", "step"),
    [
        (RNG.integers(0, 50, 99) * 5, 5),
        (RNG.integers(0, 50, 99) * 2 + 1, 2),
        (RNG.integers(0, 50, 99).astype("i1") * 2 + 1, 2),
        (RNG.integers(-50, 50, 99) / 4, 0.25),
        (RNG.integers(0, 50, 99) / 3, 1 / 3),
        (RNG.integers(0, 50, 99) * 0.05, 0.05),
        (RNG.integers(0, 500, 99) + 0.99, 1),
        (RNG.normal(size=99).round(2).astype("f4"), 0.01),
        (RNG.normal(size=99).astype("f4"), 0),
        (RNG.normal(size=99), 0),
        ([0, 100] * 50, 1),
        ([10, 40, 70] * 50, 1),
        (MOMENTS, 1),
        (MOMENTS.floor("15min"), 900),
        (MOMENTS[:3].normalize(), DAY),
        (MOMENTS.to_period("W").start_time, 7 * DAY),
        (ZONED.normalize(), DAY),
        (ZONED.normalize().astype(str), DAY),
        (ZONED.astype(str), 1),
        (MOMENTS.strftime("%Y%m%d").astype(int), DAY),
        (pd.to_timedelta(RNG.integers(0, 50, 99) * 5, unit="min"), 300),
    ],
)
def test_the_common_step_is_found_and_kept(values, step):
    column, cells = fitted(values)
    assert column.step == step
    back = decoded(column, cells)
    pd.testing.assert_series_equal(back, pd.Series(values, name="x"), rtol=1e-15, atol=0)
    assert_keeps_its_grid(column, cells)


@pytest.mark.parametrize(
    "offset",
    [pd.offsets.MonthBegin(), pd.offsets.MonthEnd(), pd.offsets.QuarterEnd(), pd.offsets.BDay()],
)
@pytest.mark.parametrize("zone", [None, "Europe/Zurich"])
def test_dates_keep_to_the_calendar(offset, zone):
    column, cells = fitted(pd.date_range("2019-03-01", periods=40, freq=offset, tz=zone))
    dates = decoded(column, np.linspace(cells[0], 2 * cells[-1] - cells[0], 200))
    assert all(offset.is_on_offset(date) and date == date.normalize() for date in dates)
    assert dates.nunique() == 79
    assert_keeps_its_grid(column, cells)


def test_decoding_is_limited_by_the_dtype_alone():
    column, _ = fitted(np.array([3, 4, 5], "u1"))
    assert decoded(column, [-7, 99.6, 300]).tolist() == [0, 100, 255]
    assert decoded(column, [1, np.nan]).dtype == "UInt8"


def test_a_user_may_type_a_value_in_any_usual_way():
    price, day = fitted(["$0.50", "$1,200.50"])[0], fitted(["25/03/2019", "01/02/2019"])[0]
    assert {*map(price.parse, ["$1,200.50", "1200.5", 1200.5])} == {1200.5}
    assert {*map(day.parse, ["02/01/1970", "1970-01-02", pd.Timestamp("1970-01-02")])} == {DAY}
    assert fitted(ZONED)[0].parse("1970-01-01") == 5 * 3600
    sex, flag = fitted(["Male", "Female"])[0], fitted([True, False])[0]
    assert (sex.parse("female"), flag.parse("true"), flag.parse(0), sex.show(1)) == (
        0,
        1,
        0,
        "Male",
    )
    assert np.isnan([c.parse(v) for c in (price, day, sex) for v in (None, np.nan, "")]).all()
    with pytest.raises(ValueError, match="no value 'other'; it has 'Female', 'Male'"):
        sex.parse("other")
    for column, value in (price, "5%"), (price, np.inf), (day, "soon"):
        with pytest.raises(ValueError, match="'x' cannot hold"):
            column.parse(value)
    with pytest.raises(ValueError, match="'x' holds 'lots' in row 8, which is not a number"):
        price.encode(pd.Series(["1", "lots"], [7, 8]))
    assert price.summary() == "number in steps of 0.1, written like $1,200.50"


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_markers_are_empty_among_numbers_only(dtype):
    column, cells = fitted(pd.Series(["130", "165", "?", "150"], dtype=dtype))
    np.testing.assert_array_equal(cells, [130, 165, np.nan, 150])
    assert decoded(column, [140]).tolist() == ["140"]
    assert fitted(pd.Series(["EU", "NA", "?"], dtype=dtype))[0].values == ["?", "EU", "NA"]


@pytest.mark.parametrize(
    "values",
    [
        ["02134", "10001", "94110"],
        ["9th", "10th", "11th"],
        ["Q1", "Q2", "Room 5"],
        ["10-19", "20-29", "30-39"],
        ["1.2.3", "1.4.0"],
        ["May", "June"],
        ["1 day", "2 days"],
        [f"zone {i}" for i in range(200)] * 3,
    ],
)
def test_labels_are_categories(values):
    column, cells = fitted(values)
    assert column.values == sorted(set(values))
    assert decoded(column, cells).tolist() == values
    assert column.encode(pd.Series(["new"])) == -1


def test_near_misses_among_categories():
    with pytest.warns(UserWarning, match=r"'3\+' in row 2.*read as categories"):
        assert fitted(["1", "2", "3+"])[0].kind == "category"
    column, cells = fitted(["Z\u00fcrich", "Zu\u0308rich", "Z\u00fcrich"])
    assert (column.values, cells.tolist()) == (["Z\u00fcrich"], [0, 0, 0])
