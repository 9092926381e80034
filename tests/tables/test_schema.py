import copy
import datetime as dt
import json
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from genfast.tables.schema import Schema

DAYS = pd.to_datetime(["2019-03-01", "2019-04-07", None, "2019-11-20"])
MOMENTS = DAYS + pd.to_timedelta([1, 4000, 0, 77], unit="s")
SPANS = pd.to_timedelta([60, 4500, None, -30], unit="s")
WORDS = ["b", "a", None, "b"]
DATES = [dt.date(1500, 1, 2), dt.date(2020, 2, 29), None, dt.date(9999, 12, 31)]
TIMES = [dt.time(9, 30), dt.time(23, 59, 59, 5), None, dt.time(0)]
PRICES = [Decimal("1.50"), Decimal("-20.25"), None, Decimal("3.00")]
PANDAS = {
    "uint8": np.array([0, 255, 3, 4], "u1"),
    "beyond floats": [2**60 + 1, 2**60 + 2, 5, 5],
    "float16": np.array([0.1, 2, np.nan, 3], "f2"),
    "float32": np.array([0.1, 0.7, np.nan, 1200.3], "f4"),
    "extreme": [1e-300, 1e300, np.pi, -0.0],
    "bool": [True, False, True, True],
    "constant": [7] * 4,
    "all nan": [np.nan] * 4,
    "all none": [None] * 4,
    "all nat": pd.to_datetime([None] * 4),
    "Int16": pd.array([1, None, 3, 9], "Int16"),
    "Float32": pd.array([1.1, None, 3, 9], "Float32"),
    "boolean": pd.array([True, None, False, True], "boolean"),
    "str": WORDS,
    "string": pd.array(WORDS, "string[python]"),
    "arrow string": pd.array(WORDS, "string[pyarrow]"),
    "object": pd.Series(WORDS, dtype=object),
    "object nan": pd.Series(["a", np.nan, "b", "a"], dtype=object),
    "object ints": pd.Series([1, 2, None, 5], dtype=object),
    "object bools": pd.Series([True, False, None, True], dtype=object),
    "mixed": pd.Series([1, "a", None, 2.5], dtype=object),
    "bytes": [b"a", b"\xff", None, b"a"],
    "sparse": pd.arrays.SparseArray([0, 0, 3, 0]),
    "sparse floats": pd.arrays.SparseArray([np.nan, 0.5, 3, np.nan]),
    "sparse bools": pd.arrays.SparseArray([False, True, False, False]),
    "categorical": pd.Categorical(WORDS, ["z", "b", "a"]),
    "categorical digits": pd.Categorical(["1", "2", None, "1"]),
    "categorical prices": pd.Categorical(["$1", "$2", None, "$1"]),
    "ordered": pd.Categorical([2, 1, None, 2], [2, 1, 0, 7], ordered=True),
    "categorical days": pd.Categorical(DAYS.tz_localize("Asia/Tokyo")),
    "categorical dates": pd.Categorical(DATES),
    "categorical spans": pd.Categorical(SPANS),
    "cut": pd.cut([1, 5, np.nan, 50], [-np.inf, 2.5, 10, np.inf]),
    "intervals": pd.interval_range(0, 4, closed="left"),
    "seconds": MOMENTS.as_unit("s"),
    "nanoseconds": (MOMENTS + pd.Timedelta(5, "us")).as_unit("ns"),
    "zoned": MOMENTS.tz_localize("Europe/Zurich").as_unit("ms"),
    "offset": MOMENTS.tz_localize(dt.timezone(dt.timedelta(hours=5.5))),
    "months": DAYS.to_period("M"),
    "weeks": DAYS.to_period("W"),
    "timedelta": SPANS,
    "fine timedelta": pd.to_timedelta([1, 1234567891, None, 7]),
    "dates": DATES,
    "times": TIMES,
    "datetimes": pd.Series([dt.datetime(2020, 1, d, 3) for d in (1, 2, 5, 9)], dtype=object),
    "decimals": PRICES,
}
ARROW = {
    "int8": pa.array([1, None, -3, 4], pa.int8()),
    "float32": pa.array([0.1, None, 0.3, 4], pa.float32()),
    "bool": pa.array([True, None, False, True]),
    "null": pa.nulls(4),
    "string": pa.array(WORDS),
    "large string": pa.array(WORDS, pa.large_string()),
    "percent": pa.array(["1%", "12%", None, "7%"]),
    "binary": pa.array([b"a", b"b", None, b"a"]),
    "dictionary": pa.array(WORDS).dictionary_encode(),
    "ordered": pa.array(pd.Categorical(WORDS, ["z", "b", "a"], ordered=True)),
    "date": pa.array(DATES),
    "time": pa.array(TIMES),
    "zoned": pa.array(MOMENTS.tz_localize("Europe/Zurich").as_unit("ms")),
    "duration": pa.array(SPANS.as_unit("ms")),
    "decimal": pa.array(PRICES, pa.decimal128(6, 2)),
}


def restored(data, rows=slice(None)):
    """The table, by way of its cells and its saved schema."""
    schema, cells = Schema.of(data)
    assert cells.flags.f_contiguous
    np.testing.assert_array_equal(schema.encode(data), cells)
    loaded = Schema.from_description(json.loads(json.dumps(schema.describe())))
    assert loaded == schema == pickle.loads(pickle.dumps(schema)) == copy.deepcopy(schema)
    return loaded.decode(cells[rows], np.random.default_rng(0))


@pytest.mark.parametrize("name", PANDAS)
def test_a_pandas_column_comes_back_with_its_dtype(name):
    frame = pd.DataFrame({name: PANDAS[name]})
    pd.testing.assert_frame_equal(restored(frame), frame, check_exact=True)
    pd.testing.assert_frame_equal(restored(frame, slice(0)), frame[:0])


@pytest.mark.parametrize("name", ARROW)
def test_an_arrow_column_comes_back_with_its_type(name):
    table = pa.table({name: ARROW[name]})
    assert restored(table).equals(table)
    assert restored(table, slice(0)).schema == table.schema
    frame = table.to_pandas(types_mapper=pd.ArrowDtype)
    pd.testing.assert_frame_equal(restored(frame), frame)


def test_a_polars_frame_comes_back_as_one():
    pl = pytest.importorskip("polars")
    frame = pl.from_arrow(pa.table(ARROW)).with_columns(
        enum=pl.Series(WORDS, dtype=pl.Enum(["z", "b", "a"])),
        categorical=pl.Series(WORDS, dtype=pl.Categorical),
    )
    assert restored(frame).schema == restored(frame, slice(0)).schema == frame.schema
    assert restored(frame).equals(frame)


def test_names_that_a_polars_dtype_declares_are_not_saved():
    pl = pytest.importorskip("polars")
    names = [f"{first} {last}" for first in ("Ann", "Bo", "Cy") for last in ("Lee", "Ross")]
    dtypes = {"name": pl.Enum(names), "surname": pl.Categorical, "sex": pl.Categorical}
    frame = pl.DataFrame({"name": names, "surname": names, "sex": [*"fm"] * 3}, dtypes)
    with pytest.warns(UserWarning, match="free text in 'name', 'surname'"):
        schema, cells = Schema.of(frame)
    samples = schema.decode(cells, np.random.default_rng(0))
    assert not any(name in json.dumps(schema.describe()) + samples.write_csv() for name in names)


def test_columns_are_found_by_name_and_an_arrays_by_place():
    frame = pd.DataFrame({"Mass": [1.25, 2.5, 4.1], 7: [1, 2, 3]})
    schema, cells = Schema.of(frame)
    assert (schema.place_of("mass"), schema.place_of("7"), schema.decimals) == (0, 1, {"Mass": 2})
    shuffled = frame.iloc[:, ::-1].rename(columns={"Mass": "MASS"}).assign(more=1)
    for data in shuffled, frame.to_numpy(), torch.tensor(frame.to_numpy()):
        np.testing.assert_array_equal(schema.encode(data), cells)
    with pytest.raises(ValueError, match="no column 'Mass', 7 among 'xMass', 'x7'"):
        schema.encode(frame.add_prefix("x"))
    with pytest.raises(ValueError, match="no column 'Mass'"):
        schema.encode(frame[[7]])
    with pytest.raises(ValueError, match="2 columns"):
        schema.encode(np.eye(3))


def test_a_typed_frame_and_its_text_have_the_same_cells():
    names = "float32", "bool", "Int16", "ordered", "zoned", "seconds", "timedelta", "dates", "times"
    frame = pd.DataFrame({name: PANDAS[name] for name in (*names, "months", "decimals", "cut")})
    frame["dates"] = DAYS.date
    text = frame.astype(str).mask(frame.isna())
    schema, cells = Schema.of(frame)
    np.testing.assert_array_equal(schema.encode(text), cells)
    alike = ["float32", "Int16", "zoned", "seconds", "timedelta", "dates", "decimals"]
    schema, cells = Schema.of(text[alike])
    np.testing.assert_array_equal(schema.encode(frame), cells)


def test_all_problems_come_at_once_each_with_its_option():
    frame = pd.DataFrame(
        {
            "hp": [*map(str, range(100, 129)), "lots"],
            "when": ["01/02/2020", "03/04/2020"] * 15,
            "ratio": [np.inf] + [0.5] * 29,
            "tags": [["a"]] * 30,
            "fine": 1,
        }
    )
    with pytest.raises(ValueError, match="no column 'typo'") as error:
        Schema.of(frame, {"typo": "count", "FINE": "integer"})
    _, hp, when, ratio, tags, fine = str(error.value).splitlines()
    assert all(
        part in hp for part in ("'lots' in row 29", "--kind 'hp=number'", "{'hp': 'number'}")
    )
    assert all(f"--kind 'when=date:{order}/%Y'" in when for order in ("%d/%m", "%m/%d"))
    assert all(part in ratio for part in ("infinity", "--drop 'ratio'"))
    assert all(part in tags for part in ("list values", "--drop 'tags'"))
    assert "the kinds are number, count" in fine
    with pytest.warns(UserWarning, match="'lots' in row 29; such cells count as empty"):
        _, cells = Schema.of(frame[["hp", "when"]], {"HP": "number", "when": "date:%d/%m/%Y"})
    np.testing.assert_array_equal(cells[-1], [np.nan, pd.Timestamp("2020-04-03").timestamp()])


def test_limits_name_the_way_round():
    with pytest.raises(ValueError, match=r"1,001 columns, and the limit is 1000.*--drop"):
        Schema.of(pd.DataFrame(np.eye(1001)))
    towns = pd.DataFrame({"town": [f"t{i}" for i in range(1001)] * 5})
    with pytest.raises(ValueError, match=r"1,001 different.*--kind 'town=identifier'"):
        Schema.of(towns)
    assert Schema.of(towns, {"town": "identifier"})[0].columns[0].is_invented
