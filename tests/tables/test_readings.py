"""Text that allows two readings gets the right one or a message, in a file as in a frame."""

import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from genfast.data import checksum
from genfast.tables.files import frames as tables
from genfast.tables.files.csv_values import for_model, for_training
from genfast.tables.schema import Schema

pytestmark = pytest.mark.filterwarnings("error")
POINT, COMMA = "number:1,234.5", "number:1.234,5"


@pytest.fixture
def as_file(tmp_path):
    def read(columns, separator=","):
        pd.DataFrame(columns).to_csv(tmp_path / "a.csv", sep=separator, index=False)
        return tables.read(tmp_path / "a.csv", header=1, separator=separator)

    return read


@pytest.fixture(params=["pandas", "arrow", ",", ";", "\t"])
def fitted(request, as_file):
    """The schema and the cells of columns of text, from a frame or a file."""

    def fit(columns, **kinds):
        if library := {"pandas": pd.DataFrame, "arrow": pa.table}.get(request.param):
            return Schema.of(library(columns), kinds)
        return Schema.of(for_training(as_file(columns, request.param), kinds), kinds)

    return fit


def written(schema, cells):
    """The columns of text that a file of these samples would have."""
    text = "".join(tables.lines(schema.to_pandas(cells, None), decimals=schema.decimals))
    return pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False).to_dict("list")


@pytest.mark.parametrize(
    ("values", "others", "with_point", "with_comma"),
    [
        (["52,000", "61,500"], ["1,3", "2"], 52_000, 52),
        (["52,000", "61,500"], ["1,3", "2,125"], 52_000, 52),
        (["5,393", "1,250", "7,125"], ["12,5", "3", "4"], 5393, 5.393),
        (["1.500", "2.250"], ["12,5 %", "3 %"], 1.5, 1500),
        (["1,659 €", "1,709 €"], ["0,125", "3"], 1659, 1.659),
        (["1.500", "950"], ["x", "y"], 1.5, 1500),
    ],
)
def test_the_user_settles_a_doubtful_mark(fitted, values, others, with_point, with_comma):
    columns = {"a": values, "b": others}
    for kinds in {}, {"a": "number"}:
        with pytest.raises(ValueError, match=f"--kind 'a={POINT}' or --kind 'a={COMMA}'"):
            fitted(columns, **kinds)
    assert fitted(columns, a=POINT)[1][0, 0] == with_point
    assert fitted(columns, a=COMMA)[1][0, 0] == with_comma


@pytest.mark.parametrize(
    ("values", "others", "first"),
    [
        (["52,000", "61,500"], ["1.75", "1.8"], 52_000),
        (["1.500", "2.250"], ["1.75", "1.8"], 1.5),
        (["5,393", "1,25"], ["12,5", "3"], 5.393),
        (["5,393", "1,250"], ["0,125", "3,000"], 5.393),
        (["5,393", "?"], ["0,125", "3,000"], 5.393),
        (["5,393", "1,250,000"], ["12,5", "3"], 5393),
        (["5.393", "1.250,5"], ["1.75", "1.8"], 5393),
        (["$52,000", "$61,500"], ["1,3", "2"], 52_000),
    ],
)
def test_a_mark_that_the_table_shows_needs_no_option(fitted, values, others, first):
    assert fitted({"a": values, "b": others})[1][0, 0] == first


@pytest.mark.parametrize(("values", "first"), [(["1,500", "2"], 1500), (["1.500", "2.250"], 1.5)])
def test_only_semicolons_put_both_marks_in_doubt(as_file, values, first):
    for table in pd.DataFrame({"a": values}), for_training(as_file({"a": values})):
        assert Schema.of(table)[1][0, 0] == first
    with pytest.raises(ValueError, match="thousands separator"):
        for_training(as_file({"a": values}, ";"))


def test_a_list_of_choices_keeps_its_comma(as_file):
    columns = {"choices": ["1,3", "2"]}
    assert written(*Schema.of(for_training(as_file(columns)))) == columns


def test_a_model_reads_new_files_with_its_own_marks(as_file):
    kinds, columns = {"pay": COMMA}, {"pay": ["52.000", "61.500"], "mass": ["1,5", "2,25"]}
    schema, _ = Schema.of(for_training(as_file(columns, ";"), kinds), kinds)
    new = as_file({"pay": ["52.000"], "mass": ["1,125"], "more": ["0,5"]}, ";")
    assert schema.encode(for_model(new, [], schema.columns)).tolist() == [[52_000, 1.125]]
    with pytest.raises(ValueError, match=r"'mass' holds '1,125'.*decimal points"):
        for_model(new.drop(columns="more"), [], schema.columns)


@pytest.mark.parametrize(
    ("name", "values", "kinds"),
    [
        ("x", ["038.9", "250.00", "401.9", "428"], {}),
        ("x", ["01.1", "47.11", "62.01"], {}),
        ("version", ["3.9", "3.10", "3.1"], {}),
        ("diag_1", ["250.1", "250.10", "428"], {}),
        ("diagnosis_code", ["250.00", "250.0", "401.9"], {}),
        ("x", ["250.00", "250.0", "401.9"], {"x": "category"}),
    ],
)
def test_codes_come_back_as_written(fitted, name, values, kinds):
    schema, cells = fitted({name: values * 9}, **kinds)
    assert (schema.columns[0].kind, written(schema, cells)) == ("category", {name: values * 9})


@pytest.mark.parametrize(
    "values", [["10%", "0.84"], ["0.1", "0.2", "0.3", "35 %"], ["5k", "12k", "300"], ["5‰", "2"]]
)
def test_two_scales_in_a_column_are_refused(fitted, values):
    for kinds in {}, {"x": "number"}:
        with pytest.raises(ValueError, match=r"'x' holds both .* scale is unclear"):
            fitted({"x": values}, **kinds)


def test_a_zero_and_a_price_need_no_sign(fitted):
    schema, cells = fitted({"share": ["10%", "0"], "price": ["$5", "7"]})
    assert cells.tolist() == [[10, 5], [0, 7]]
    with pytest.raises(ValueError, match="'share' holds both"):
        schema.encode(pd.DataFrame({"share": ["10%", "0.84"], "price": 5}))


@pytest.mark.parametrize(
    ("values", "pattern"),
    [
        (["15/6/48", "3/2/91", "29/2/04"], "%d/%m/%y"),
        (["15-Jun-48", "03-Feb-91", "29-Feb-04"], "%d-%b-%y"),
    ],
)
def test_the_user_names_a_doubtful_century(fitted, values, pattern):
    for kinds in {}, {"born": f"date:{pattern}"}:
        with pytest.raises(ValueError, match=f"century.*--kind 'born=date:{pattern} from 19"):
            fitted({"born": values}, **kinds)
    schema, cells = fitted({"born": values}, born=f"date:{pattern} from 1930")
    schema = Schema.from_description(json.loads(json.dumps(schema.describe())))
    days = pd.to_datetime(cells[:, 0], unit="s").astype(str).tolist()
    assert days == ["1948-06-15", "1991-02-03", "2004-02-29"]
    assert written(schema, cells) == {"born": values}
    assert schema.encode(pd.DataFrame({"born": values})).tolist() == cells.tolist()


def test_next_years_dates_need_no_century_unless_they_are_births():
    year = pd.Timestamp.now().year + 3
    values = [f"15/6/{year % 100}", "3/2/19"]
    assert (
        Schema.of(pd.DataFrame({"due": values}))[1][0, 0] == pd.Timestamp(year, 6, 15).timestamp()
    )
    with pytest.raises(ValueError, match="century"):
        Schema.of(pd.DataFrame({"DOB": values}))
    with pytest.raises(ValueError, match="century"):
        Schema.of(pd.DataFrame({"hired": [*values, "20/7/72"]}))


def test_offsets_of_several_zones_are_converted_only_if_declared(fitted):
    columns = {
        "at": [f"2020-01-01T{time}" for time in ("10:00+09:00", "11:00-05:00", "12:00-05:00")]
    }
    with pytest.raises(ValueError, match=r"several time zones.*--kind 'at=date'"):
        fitted(columns)
    assert written(*fitted(columns, at="date"))["at"][0] == "2019-12-31T20:00-05:00"


@pytest.mark.parametrize(
    ("values", "ages", "gaps"),
    [
        (["Nan", "Null", "Na", "Ann"], ["1", "NA", "null", "4"], []),
        (["NA", "DE", "FR", "Other"], ["1", "NA", "3", "4"], []),
        (["NA", "Europe", "Asia", "Asia"], ["1", "", "3", "4"], []),
        (["NULL", "SMITH", "nan", "ann"], ["1", "2", "3", "4"], []),
        (["N/A", "yes", "no", ""], ["1", "2", "3", "4"], [3]),
        (["N/A", "yes", "no", "NaN"], ["1", "2", "3", "4"], [0, 3]),
        (["NA", "male", "female", "male"], ["1", "NA", "3", "4"], [0]),
        (["NULL", "Oslo", "Nan", "Rome"], ["$1", "NULL", "$3", "$4"], [0]),
    ],
)
def test_a_word_is_an_empty_cell_only_where_the_file_uses_it_so(as_file, values, ages, gaps):
    schema, cells = Schema.of(for_training(as_file({"x": values, "age": ages})), {"x": "category"})
    assert written(schema, cells)["x"] == ["" if i in gaps else v for i, v in enumerate(values)]
    # A part of the file shows less of its habits.
    for row in range(4):
        part = for_model(as_file({"x": [values[row]], "age": [ages[row]]}), ["x"], schema.columns)
        np.testing.assert_array_equal(schema.encode(part), cells[[row]])


@pytest.mark.parametrize("start", [2**53 + 1, -(2**62), 10**19 + 1])
def test_whole_numbers_beyond_floats_are_exact_or_refused(fitted, start):
    few = {"amount": [str(start + step) for step in range(3)] * 9}
    assert written(*fitted(few)) == few
    many = {"amount": [str(start + 7 * step * step) for step in range(50)]}
    for kinds in {}, {"amount": "count"}, {"amount": "number"}:
        with pytest.raises(ValueError, match="--kind 'amount=number:rounded'"):
            fitted(many, **kinds)
    assert fitted(many, amount="number:rounded")[1][0, 0] == float(start)


def test_large_floats_are_no_whole_numbers(fitted):
    assert fitted({"x": [f"{n}.02e23" for n in range(1, 50)]})[1][5, 0] == 6.02e23


def test_a_files_checksum_is_that_of_the_last_release(as_file):
    columns = {"a": ["1", "NA"], "b": ["0,5", "2"], "sex": ["NA", "male"], "fee": ["$1", "$2"]}
    assert checksum(for_training(as_file(columns, ";"))) == 731475942
