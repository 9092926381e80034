"""The Gaussian processes on text, categories, times and empty cells."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from genfast.sklearn import FourierGPClassifier, FourierGPRegressor
from genfast.sklearn._gp.columns import Columns, as_table


def shop(count, seed):
    rng = np.random.default_rng(seed)
    store, size = rng.integers(30, size=count), rng.normal(size=count)
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(300, size=count), "D")
    is_sale, is_unknown = rng.random((2, count)) < 0.3
    truth = (
        np.sin(store**2) + size * is_sale + (day.day_of_week == 5) + np.where(is_unknown, 1, size)
    )
    frame = {"store": [f"no. {each}" for each in store], "day": day, "sale": is_sale}
    frame |= {"size": size, "copy": np.where(is_unknown, np.nan, size)}
    frame["colour"] = rng.choice(np.array(["red", "blue", None]), count)
    return pd.DataFrame(frame), truth + rng.normal(0, 0.1, count)


X, y = shop(500, 0)
NEW, TRUTH = shop(500, 1)


@pytest.fixture(scope="module")
def model():
    return FourierGPRegressor(random_state=0).fit(X, y)


def numbers(table):
    columns, x = Columns.of(as_table(table))
    return columns.completed(x)


def test_every_kind_of_column_is_used(model):
    mean, std = model.predict(NEW, return_std=True)
    assert np.mean((mean - TRUTH) ** 2) ** 0.5 < 0.16
    assert 0.92 < np.mean(abs(mean - TRUTH) < 1.96 * std) < 0.99
    assert model.length_scale_.shape == (6,)
    assert FourierGPClassifier(random_state=0).fit(X, y > 0.5).score(NEW, TRUTH > 0.5) > 0.85


@pytest.mark.parametrize(
    "saved",
    [
        pl.from_pandas,
        lambda f: pl.from_pandas(f).cast({"day": pl.Date, "store": pl.Categorical}),
        lambda f: f.convert_dtypes(),
        lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
        lambda f: f.astype({"store": "category", "colour": "category", "day": "datetime64[s]"}),
        lambda f: f.astype(object),
        lambda f: f.assign(day=f["day"].astype(str), colour=f["colour"].fillna(" ")),
        lambda f: f.assign(day=f["day"].dt.to_period("D")),
        lambda f: f.set_axis([7] * len(f)),
    ],
)
def test_the_types_of_a_frame_make_no_difference(model, saved):
    assert_array_equal(numbers(saved(X)), numbers(X))
    assert_array_equal(model.predict(saved(NEW[:40])), model.predict(NEW[:40]))


def test_columns_are_matched_by_name(model):
    assert_array_equal(model.predict(NEW.assign(y=1).iloc[:, ::-1]), model.predict(NEW))
    with pytest.raises(ValueError, match="missing:\n- sale"):
        model.predict(NEW.drop(columns="sale"))


@pytest.mark.parametrize("change", [{"store": "new"}, {"sale": None}])
def test_a_cell_that_the_fit_never_saw_widens_the_interval(model, change):
    mean, std = model.predict(NEW.assign(**change), return_std=True)
    assert np.mean(std / model.predict(NEW, return_std=True)[1]) > 1.5
    assert np.mean(abs(mean - TRUTH) < 1.96 * std) > 0.8
    assert model.predict(NEW[:1].assign(**change)) == pytest.approx(mean[0])


def test_paths_take_frames_and_spread_over_a_new_category(model):
    rows = NEW[:2].assign(store=["no. 3", "new"])
    mean, std = model.predict(rows, return_std=True, with_noise=False)
    draws = model.sample_y(rows, 320)
    assert_allclose((draws.mean(1) - mean) / std, 0, atol=0.25)
    assert_allclose(draws.std(1), std, rtol=0.2)
    with pytest.raises(TypeError, match="data frame"):
        model.sample_paths()(torch.zeros(1, 6))


def test_a_pickle_keeps_the_columns(model):
    assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict(NEW, True), model.predict(NEW, True)
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"size": "large"}, "'size' holds numbers, but also 'large'"),
        ({"day": 3}, "'day' holds dates, but also 3"),
        ({"size": NEW["day"]}, "'size' holds numbers, but also Timestamp"),
        ({"day": NEW["day"].dt.tz_localize("Asia/Tokyo")}, "'day' holds dates, but also"),
        ({"size": np.inf}, "infinity"),
    ],
)
def test_a_cell_of_another_kind_is_refused(model, change, words):
    with pytest.raises(ValueError, match=words):
        model.predict(NEW.assign(**change))


def test_a_stray_word_does_not_turn_numbers_into_categories():
    with pytest.raises(ValueError, match="'size' holds numbers, but also '\\?'"):
        FourierGPRegressor().fit(X.assign(size=["?", *X["size"][1:]]), y)


def test_categories_that_are_numbers_match_in_any_type():
    columns, x = Columns.of(pd.DataFrame({"code": pd.Categorical([1, 2, 3, None])}))
    found = columns.numbers(pd.DataFrame({"code": [1.0, 2.0, 3.0, np.nan, 4.0]}))
    assert_array_equal(found, np.r_[x, [[np.nan]]])


def test_identifiers_and_empty_columns_do_no_harm():
    rows = pd.DataFrame({"id": [f"a{k}" for k in range(1200)], "x": np.linspace(0, 6, 1200)})
    rows = rows.assign(none=None, never=pd.NaT, wait=pd.to_timedelta(rows["x"], "h"))
    target = np.sin(rows["x"]) + np.random.default_rng(0).normal(0, 0.1, 1200)
    model = FourierGPRegressor(random_state=0).fit(rows[::6], target[::6])
    assert np.mean((model.predict(rows) - np.sin(rows["x"])) ** 2) ** 0.5 < 0.05


def test_times_of_day_zones_periods_and_postcodes():
    hours = pd.Series(pd.date_range("2001-01-01", periods=3, freq="6h")).where([True, True, False])
    zoned, codes = hours.dt.tz_localize("UTC"), ["02134", "02135", "10001"]
    cells = [hours.dt.time, hours.dt.to_period("h"), zoned.dt.tz_convert("Asia/Tokyo")]
    frame = pd.DataFrame(dict(enumerate([*cells, zoned.astype(str), codes])))
    columns, x = Columns.of(frame)
    assert_array_equal(x.T, [*[[0, 0.25, np.nan]] * 4, [0, 1, 2]])
    assert_array_equal(columns.numbers(columns.matched(frame.iloc[:, ::-1])), x)


def test_dates_in_a_local_order_are_refused():
    with pytest.raises(ValueError, match="'day' has dates such as"):
        FourierGPRegressor().fit(X.assign(day=X["day"].dt.strftime("%d/%m/%Y")), y)
