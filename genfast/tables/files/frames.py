"""Reads and writes tables as CSV files, plain or compressed, and as Parquet files."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from genfast.io import compression
from genfast.io.suffixes import is_parquet

from ..names import find_column
from . import csv_rows, parquet
from .cells import as_cell
from .problems import FileProblems

# Cells take far more memory as text than as numbers, so a table is written in parts.
_CELLS_AT_ONCE, _LEAST_ROWS_AT_ONCE = 1 << 17, 256


def read(
    path: Path,
    drop: Sequence[str] = (),
    known: Collection[str] = (),
    *,
    encoding: str | None = None,
    header: int | None = None,
    separator: str | None = None,
) -> pd.DataFrame:
    """A CSV file's columns of text, indexed by line, or a Parquet file's typed columns.

    `header` is the header's line, or 0 if there is none. Names in `known` help to tell a header
    from data. A ValueError has a line for each problem.
    """
    problems = FileProblems()
    try:
        if is_parquet(path):
            table = parquet.read(path)
        else:
            table = csv_rows.read(path, encoding, header, separator, [*known, *drop], problems)
        kept = _kept(dict.fromkeys(table.columns), drop, problems)
        problems.require_none()
    except ValueError as error:
        raise ValueError("\n".join(f"{path}: {line}" for line in str(error).split("\n"))) from None
    return table[kept]


def _kept(names: Collection[str], drop: Iterable[str], problems: FileProblems) -> list[str]:
    dropped = set()
    for name in drop:
        try:
            dropped.add(find_column(names, name))
        except ValueError as error:
            problems.add("unknown columns", f"{error}; correct --drop")
    return [name for name in names if name not in dropped]


def lines(table: Any, separator: str = ",", decimals: Mapping[Any, int] = {}) -> Iterator[str]:
    """The header and the rows. `table` is a DataFrame, or an array, whose columns get numbers."""
    table = _as_frame(table)
    for place, dtype in enumerate(table.dtypes):
        # pandas chooses one format for the times that it sees together.
        if dtype.kind == "M":
            times = table.iloc[:, place]
            table.isetitem(place, times.astype(str).where(times.notna()))

    def line(cells: Sequence[str]) -> str:
        # Readers skip a line that has nothing on it.
        return (separator.join(cells) or '""') + "\n"

    yield line([as_cell(str(name)) for name in table.columns])
    height = max(_LEAST_ROWS_AT_ONCE, _CELLS_AT_ONCE // table.shape[1])
    for start in range(0, len(table), height):
        part = table.iloc[start : start + height]
        columns = [_as_cells(column, decimals.get(name)) for name, column in part.items()]
        yield from map(line, zip(*columns, strict=True))


def _as_frame(table: Any) -> pd.DataFrame:
    if isinstance(table, pd.DataFrame):
        return table.copy(deep=False)
    return pd.DataFrame(table, copy=False).rename(columns=lambda place: f"column {place + 1}")


def _as_cells(column: pd.Series, decimals: int | None) -> list[str]:
    if column.dtype.kind in "iuf" and not decimals:
        # As Python's floats, those of 32 bits would gain digits.
        exact = getattr(column.dtype, "numpy_dtype", None)
        cells = pd.Series(column.to_numpy(exact, na_value=0)).astype(str).tolist()
    else:
        is_number = pd.api.types.is_number
        texts = [
            f"{v:.{decimals}f}" if decimals and is_number(v) else str(v) for v in column.tolist()
        ]
        spelled = {text: as_cell(text) for text in set(texts)}
        cells = [spelled[text] for text in texts]
    return ["" if gap else cell for cell, gap in zip(cells, column.isna().tolist(), strict=True)]


def write(path: Path, table: Any, decimals: Mapping[Any, int]) -> None:
    """The suffixes choose the format. `decimals` gives the places that a CSV column shows."""
    if is_parquet(path):
        parquet.write(path, _as_frame(table))
        return
    separator = "\t" if compression.inner_suffix(path) == ".tsv" else ","
    with compression.writing(path) as file:
        file.writelines(map(str.encode, lines(table, separator, decimals)))
