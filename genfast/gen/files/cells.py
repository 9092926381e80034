"""Finds a table's separator, header and cells in its text."""

import csv
import io
import re
import warnings
from collections import Counter

import pandas as pd

_SEPARATORS = ",;\t|"
# A spreadsheet runs text that starts so as a formula, unless an apostrophe comes first.
_FORMULA = r"(?='*[=+\-@\t\r])"
_LINES_INSPECTED = 200

Line = tuple[int, list[str]]


def split(content: str) -> tuple[pd.DataFrame, str]:
    """The cells as text, indexed by line, and the separator."""
    separator = max(_SEPARATORS, key=lambda s: _fit(_lines(content, s, _LINES_INSPECTED), s))
    return _cells(_lines(content, separator)), separator


def _lines(content: str, separator: str, most: int | None = None) -> list[Line]:
    """The lines that hold anything, with their numbers."""
    lines: list[Line] = []
    reader = csv.reader(
        io.StringIO(content), delimiter=separator, skipinitialspace=True, strict=most is None
    )
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                lines.append((reader.line_num, stripped))
            if len(lines) == most:
                break
    except csv.Error as error:
        if most is None:
            start = lines[-1][0] + 1 if lines else 1
            raise ValueError(f"the quotes from line {start} on do not match ({error})") from None
    return lines


def _fit(lines: list[Line], separator: str) -> tuple[bool, float, bool]:
    """How well a separator splits the lines. On a tie, commas are decimal marks or text."""
    widths = Counter(len(cells) for _, cells in lines)
    width, count = widths.most_common(1)[0] if lines else (0, 0)
    return width > 1, count / max(1, len(lines)), width > 1 and separator != ","


def _cells(lines: list[Line]) -> pd.DataFrame:
    """The text under the header."""
    if len(lines) < 2:
        raise ValueError("a table needs a header and at least one row")
    width = Counter(len(cells) for _, cells in reversed(lines)).most_common(1)[0][0]
    start = _header_place([cells for _, cells in lines])
    (number, header), rows = lines[start], lines[start + 1 :]
    for at, cells in rows:
        if any(cells[len(header) :]) or len(cells) < min(width, len(header)):
            raise ValueError(
                f"line {at} has {len(cells)} cells, but the header on line {number} has "
                f"{len(header)}; mend or delete one of them"
            )
        if cells == header:
            raise ValueError(f"line {at} repeats the header; delete it")
    if all(_like_data([cells for _, cells in lines], start)):
        raise ValueError(f"line {number} holds numbers or data, not column names; add a header")
    if not rows:
        raise ValueError("there are no rows under the header")
    if start:
        warnings.warn(f"the header is line {number}; what is above it is left out", stacklevel=3)
    padded = [(cells + [""] * len(header))[: len(header)] for _, cells in rows]
    table = pd.DataFrame(padded, [at for at, _ in rows], dtype=object)
    names = [unescaped(name) or f"column {i + 1}" for i, name in enumerate(header)]
    used = [i for i, name in enumerate(header) if name or (table[i] != "").any()]
    table = table[used].set_axis([names[i] for i in used], axis=1)
    if table.columns.has_duplicates:
        raise ValueError(f"two columns are named {table.columns[table.columns.duplicated()][0]!r}")
    return table


def _header_place(lines: list[list[str]]) -> int:
    """The first line that is about as full as the rows, unless a neighbour fits better."""
    filled = [sum(map(bool, cells)) for cells in lines]
    usual = sorted(filled)[len(filled) // 2]
    start = next(i for i, count in enumerate(filled) if count >= max(usual - 1, min(usual, 2)))
    # A title is at the left, so a line that reaches the last column is a header with gaps.
    above = lines[start - 1] if start else []
    if len(above) == len(lines[start]) and above[-1] and all(_like_data(lines, start)):
        return start - 1
    is_fuller = start + 2 < len(lines) and filled[start + 1] > filled[start]
    return start + (is_fuller and not any(_like_data(lines, start + 1)))


def _like_data(lines: list[list[str]], place: int) -> list[bool]:
    """For each filled cell of a line, whether it is a number or comes again in its column."""
    is_number = numerals_in(pd.Series(lines[place]), ".,").notna()
    return [
        is_number[i] or any(cells[i : i + 1] == [cell] for cells in lines[place + 1 :])
        for i, cell in enumerate(lines[place])
        if cell
    ]


def numerals_in(cells: pd.Series, marks: str) -> pd.Series:
    """Each cell in Python's notation, or NaN if it is no number with one of these decimal marks."""
    cells = cells.str.replace("−", "-")
    plain = cells.str.fullmatch(rf"[+-]?([0-9]+[{marks}]?[0-9]*|[{marks}][0-9]+)([eE][+-]?[0-9]+)?")
    return cells.str.replace(",", ".").where(plain)


def unescaped(text: str) -> str:
    return re.sub(f"^'{_FORMULA}", "", text)


def escaped(value: object) -> object:
    return re.sub(f"^{_FORMULA}", "'", value) if isinstance(value, str) else value
