"""Decides what the columns of a CSV or TSV file hold, and writes plain files."""

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from genfast._utils.memory import require_memory

from .atomic import replacing
from .cells import as_cell, numerals_in, split, unescaped

_MISSING = {"", "na", "n/a", "nan", "null", "#n/a", "<na>"}
# Text in a column with this share of numbers is a fault in the file, not a category.
_MOSTLY = 0.5
# With fewer cells, the last could be their sum by chance.
_LEAST_SUMMED = 8
# Cells take far more memory as text than as numbers, so a table is written in parts.
_CELLS_AT_ONCE, _LEAST_ROWS_AT_ONCE = 1 << 17, 256


def read(path: Path, drop: Sequence[str] = (), text: Collection[str] = ()) -> pd.DataFrame:
    """Columns of numbers or of text, indexed by line. Those named in `text` are never numbers."""
    # The text is held whole, and again as cells.
    require_memory(2 * path.stat().st_size, f"reading {path}")
    try:
        content = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'") from None
    try:
        cells, separator = split(content)
        cells = cells.drop(columns=[find_column(cells.columns, name) for name in drop])
        texts = {folded(name) for name in text}
        mark = _decimal_mark(cells, separator)
        typed = {n: _text(c) if folded(n) in texts else _typed(c, mark) for n, c in cells.items()}
        table = pd.DataFrame(typed, cells.index)
        _refuse_totals(table)
        return table
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def folded(name: object) -> str:
    return " ".join(str(name).split()).casefold()


def find_column(names: Collection[Any], wanted: object) -> Any:
    found = [wanted] if wanted in names else [n for n in names if folded(n) == folded(wanted)]
    if len(found) != 1:
        raise ValueError(f"there is no column {wanted!r} among {', '.join(map(repr, names))}")
    return found[0]


def _refuse_totals(table: pd.DataFrame) -> None:
    for name, column in table.select_dtypes("number").astype(float).items():
        above, last = column.iloc[:-1], column.iloc[-1]
        is_telling = (above > 0).sum() >= _LEAST_SUMMED and above.min() >= 0
        if is_telling and last > 2 * above.max() and abs(above.sum() / last - 1) < 1e-3:
            raise ValueError(f"line {table.index[-1]} holds the total of {name!r}; delete it")


def _decimal_mark(cells: pd.DataFrame, separator: str) -> str:
    """The mark that some number proves to be decimal: 1,5 does, but 1,500 could be either."""
    # Python's own loop, since Ctrl-C would wait for that of pandas.
    values = pd.Series([*{cell: None for row in cells.to_numpy() for cell in row}], dtype=object)
    counts, unsure = {}, {}
    for mark in ".,":
        marked = values[numerals_in(values, mark).notna() & values.str.contains(mark, regex=False)]
        grouped = marked.str.fullmatch(rf"[+-]?[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}")
        counts[mark], unsure[mark] = (~grouped).sum(), marked[grouped]
    if any(counts.values()):
        return max(counts, key=counts.__getitem__)
    for mark in ",." if separator == ";" else ",":
        for value in unsure[mark][:1]:
            raise ValueError(
                f"{value!r} could have a decimal mark or a thousands separator; save the file "
                "with commas between cells, decimal points and no thousands separators"
            )
    return "."


def _are_present(cells: pd.Series) -> pd.Series:
    return cells.map(lambda cell: cell.casefold() not in _MISSING).astype(bool)


def _text(cells: pd.Series) -> pd.Series:
    present = _are_present(cells)
    # Among codes such as EU and APAC, NA is one more.
    if present.any() and cells[present].str.fullmatch("[A-Z]{2,5}").all():
        present |= cells == "NA"
    return cells.map(unescaped).where(present).astype(object)


def _typed(cells: pd.Series, mark: str) -> pd.Series:
    present = cells[_are_present(cells)]
    numbers = numerals_in(present, mark)
    # Leading zeros mark codes, such as postcodes.
    if numbers.notna().all() and not present.str.fullmatch("0[0-9]+").any():
        if numbers.str.fullmatch("[+-]?[0-9]{1,18}").all() and len(present):
            kind = "int64" if len(present) == len(cells) else "Int64"
            return numbers.map(int).astype(kind).reindex(cells.index)
        return numbers.astype(float).reindex(cells.index)
    numeric = present.str.fullmatch(
        r"[-+−(]?[$€£]?\s?-?[0-9][0-9.,'’\s]*(e[+-]?[0-9]+)?\s?[%$€£]?\)?"
    )
    if numbers.isna().any() and numeric.mean() > _MOSTLY:
        line = numbers.index[numbers.isna()][0]
        fault = f"line {line}: {present[line]!r} in the column {cells.name!r} is not a plain number"
        if present[numeric].nunique() > 10:
            raise ValueError(f"{fault} like 1234{mark}5; correct or empty it, or --drop the column")
        # A few values, such as 1, 2 and 3+, may well be categories.
        warnings.warn(f"{fault}, so the column is read as categories", stacklevel=2)
    return _text(cells)


def lines(table: Any, separator: str = ",", decimals: Mapping[Any, int] = {}) -> Iterator[str]:
    """The header and the rows. `table` is a DataFrame, or an array, whose columns get numbers."""
    if not isinstance(table, pd.DataFrame):
        table = pd.DataFrame(table, copy=False)
        table.columns = [f"column {place + 1}" for place in table.columns]

    def line(cells: Sequence[str]) -> str:
        # Readers skip a line that has nothing on it.
        return (separator.join(cells) or '""') + "\n"

    yield line([as_cell(name) for name in table.columns])
    height = max(_LEAST_ROWS_AT_ONCE, _CELLS_AT_ONCE // table.shape[1])
    for start in range(0, len(table), height):
        part = table.iloc[start : start + height]
        columns = [_as_cells(column, decimals.get(name)) for name, column in part.items()]
        yield from map(line, zip(*columns, strict=True))


def _as_cells(column: pd.Series, decimals: int | None) -> list[str]:
    if decimals:
        cells = column.map(f"{{:.{decimals}f}}".format, na_action="ignore")
    elif pd.api.types.is_numeric_dtype(column):
        cells = column.astype(str)
    else:
        cells = column.astype(object).map(as_cell, na_action="ignore")
    return cells.astype(object).where(column.notna(), "").tolist()


def write(path: Path, table: Any, decimals: Mapping[Any, int]) -> None:
    separator = "\t" if path.suffix.lower() == ".tsv" else ","
    with replacing(path) as file:
        file.writelines(map(str.encode, lines(table, separator, decimals)))
