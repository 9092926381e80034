"""Compressed CSV files, Parquet files, and the columns of any dtype that are written to them."""

import bz2
import datetime as dt
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from genfast._utils import memory
from genfast.cli import formats
from genfast.tables.files import frames as tables
from genfast.tables.files.csv_values import for_training

BIRDS = pd.DataFrame({"name": ["owl", "émeu"], "mass": [1.5, 40.25], "eggs": [3, 0]})
PACKED = ["a.csv.gz", "a.tsv.bz2", "a.CSV.XZ", "a.csv.zip", "a.csv.zst", "a.parquet", "a.pq"]
TYPED = pa.table(
    {
        "small": pa.array([-1, None], pa.int8()),
        "single": pa.array([0.1, None], pa.float32()),
        "flag": [True, None],
        "price": pa.array([Decimal("-1.50"), None], pa.decimal128(5, 2)),
        "day": [dt.date(2024, 1, 5), None],
        "clock": [dt.time(9, 30), None],
        "moment": pa.array([0, None], pa.timestamp("ms", "Europe/Oslo")),
        "wait": pa.array([-3600, None], pa.duration("s")),
        "kind": pa.array(["=owl", None]).dictionary_encode(),
        "note": pa.array(["NA", None], pa.large_string()),
    }
)


@pytest.mark.parametrize("name", PACKED)
def test_a_table_reads_back(name, tmp_path):
    file = tmp_path / name
    assert formats.form_of_output(file) == "table"
    tables.write(file, BIRDS, {})
    assert formats.is_table(file)
    found, places = formats.read(file, drop=["EGGS"])
    assert for_training(found).to_dict("list") == BIRDS.drop(columns="eggs").to_dict("list")
    assert places["line"].tolist() == ([1, 2] if ".p" in name else [2, 3])


@pytest.mark.parametrize("name", PACKED[:4])
def test_pandas_reads_a_compressed_file(name, tmp_path):
    tables.write(tmp_path / name, BIRDS, {})
    found = pd.read_csv(tmp_path / name, sep="\t" if "tsv" in name else ",")
    pd.testing.assert_frame_equal(found, BIRDS)


@pytest.mark.parametrize("name", PACKED)
def test_a_file_cut_short_is_refused(name, tmp_path):
    tables.write(file := tmp_path / name, BIRDS, {})
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(ValueError, match="damaged, cut short"):
        formats.read(file)


def test_a_table_in_a_new_archive_has_the_time_of_writing(tmp_path):
    tables.write(file := tmp_path / "birds.csv.zip", pd.DataFrame({"a": [1]}), {})
    with zipfile.ZipFile(file) as archive:
        written = dt.datetime(*archive.getinfo("birds.csv").date_time)
    assert abs(dt.datetime.now() - written) < dt.timedelta(hours=2)


def test_an_archive_holds_one_table(tmp_path):
    with zipfile.ZipFile(file := tmp_path / "birds.zip", "w") as archive:
        archive.writestr("data/birds.csv", "a\n1\n")
        archive.writestr("__MACOSX/data/._birds.csv", "\0")
    assert formats.read(file)[0].a.tolist() == ["1"]
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("more.csv", "a\n2\n")
    with pytest.raises(ValueError, match="holds 2 files; unpack"):
        formats.read(file)


def test_content_too_large_for_memory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 1 << 28)
    (tmp_path / "a.csv.bz2").write_bytes(bz2.compress(b"0" * (1 << 20)) * 100_000)
    long = pa.DictionaryArray.from_arrays(np.zeros(100_000, "i4"), ["x" * 10_000])
    pq.write_table(pa.table({"a": long}), tmp_path / "a.parquet", store_schema=False)
    for name in "a.csv.bz2", "a.parquet":
        with pytest.raises(MemoryError, match="would take"):
            formats.read(tmp_path / name)


@pytest.mark.parametrize("name", ["a.parquet", "a.npy", "images-idx3-ubyte.gz", ""])
@pytest.mark.parametrize("option", [{"encoding": "cp1252"}, {"header": 0}, {"separator": ";"}])
def test_the_options_of_csv_files_are_refused_for_others(name, option, tmp_path):
    (tmp_path / name).touch()
    with pytest.raises(ValueError, match=f"--{next(iter(option))} is for CSV"):
        formats.read(tmp_path / name, **option)


def test_parquet_types_are_kept(tmp_path):
    pq.write_table(TYPED, tmp_path / "a.parquet")
    tables.write(tmp_path / "b.parquet", tables.read(tmp_path / "a.parquet"), {})
    assert pq.read_table(tmp_path / "b.parquet") == pq.read_table(tmp_path / "a.parquet")


def test_only_a_named_index_is_a_column(tmp_path):
    for frame in BIRDS.set_axis([7, 2]).iloc[[0, 1, 0]], BIRDS.set_index("name"):
        frame.to_parquet(tmp_path / "a.parquet")
        assert set(tables.read(tmp_path / "a.parquet")) == set(BIRDS)


def test_arrays_and_mixed_columns_are_written_to_parquet(tmp_path):
    tables.write(file := tmp_path / "a.parquet", np.ones((1, 2), "f4"), {})
    assert pq.read_table(file).to_pydict() == {"column 1": [1.0], "column 2": [1.0]}
    tables.write(file, pd.DataFrame({7: [1, "x", None]}), {})
    assert pq.read_table(file).to_pydict() == {"7": ["1", "x", None]}


@pytest.mark.parametrize("types", [pd.ArrowDtype, {pa.int8(): pd.Int8Dtype()}.get])
def test_any_dtype_is_written_to_csv(types):
    _, row, gaps = tables.lines(TYPED.to_pandas(types_mapper=types))
    assert row == (
        "-1,0.1,True,-1.50,2024-01-05,09:30:00,1970-01-01 01:00:00+01:00,-1 days +23:00:00,"
        "'=owl,NA\n"
    )
    assert gaps == "," * 9 + "\n"


def test_times_have_one_format_throughout_a_long_file():
    times = pd.Series(pd.to_datetime(["2024-01-05 00:00"] * 140_000 + ["2024-01-05 09:30"]))
    assert set(map(len, list(tables.lines(times.to_frame("at")))[1:])) == {20}
