"""Finds the separator and the header of a table, whose text pandas parses."""

import io
import itertools
import re
import warnings

import pandas as pd

_SEPARATORS = ",;\t|"
# A spreadsheet runs text that starts so as a formula, unless an apostrophe comes first. Text that
# is all blanks gets one too, or it would be read as an empty cell.
_ESCAPED = r"(?=[\s']*[=+\-@＝＋－＠]|(?:[\s']*')?[\t\r]|'*\s+\Z)"
_BLANK_TEXT = re.compile(r"'[\s']*")
# A reader may split a cell at any separator or line break, and trim blanks or a byte order mark.
_NEEDS_QUOTES = re.compile(rf'[{_SEPARATORS}"\ufeff]|[^\S ]|^ | $')
_LINES_INSPECTED = 200
# Of pandas's engines, only this one tells a missing cell from an empty one.
_AS_TEXT = {"engine": "python", "dtype": object, "na_filter": False}
_AS_TEXT |= {"skipinitialspace": True, "skip_blank_lines": False}


def split(content: str) -> tuple[pd.DataFrame, str]:
    """The cells under the header as text, indexed by line, and the separator."""
    # A carriage return ends lines only in a file that has one outside quotes.
    for ending in "\r\n", "\r":
        if ending in content and ending in _without_quoted(content, f"{_SEPARATORS}\r"):
            content = content.replace(ending, "\n")
    head = "\n".join(itertools.islice(filter(str.strip, content.split("\n")), _LINES_INSPECTED))
    separator = max(_SEPARATORS, key=lambda candidate: _fit(head, candidate))
    try:
        return _under_header(_parse(text := io.StringIO(content), separator, "error")), separator
    except pd.errors.ParserError as error:
        start = 1 + max(_parse(io.StringIO(content[: text.tell()]), separator).index, default=0)
        raise ValueError(f"the quotes from line {start} on do not match ({error})") from None


def _parse(text: io.StringIO, separator: str, on_bad_lines: str = "skip") -> pd.DataFrame:
    """The rows that hold anything, by their last line. A cell that a short row lacks is NaN."""
    # pandas must be told the widest row's length, in which quoted separators do not count.
    lines = _without_quoted(text.getvalue(), separator).split("\n")
    names = range(1 + max(line.count(separator) for line in lines))
    cells = pd.read_csv(text, sep=separator, names=names, on_bad_lines=on_bad_lines, **_AS_TEXT)
    joined = pd.Series(["".join(row) for row in cells.fillna("").to_numpy()], dtype=object)
    cells.index = (1 + joined.str.count("\n")).cumsum().to_numpy()
    cells = cells[(joined.str.strip() != "").to_numpy()]
    return cells.map(_trimmed, na_action="ignore").astype(object)


def _trimmed(cell: str) -> str:
    return cell if cell[:1] == "'" and _BLANK_TEXT.fullmatch(cell) else cell.strip()


def _without_quoted(text: str, separators: str, followed_by: str = "") -> str:
    if '"' not in text:
        return text
    return re.sub(rf'(?<![^{separators}\n]) *"[^"]*(?:""[^"]*)*"{followed_by}', "", text)


def _fit(head: str, separator: str) -> tuple[bool, int, float, bool]:
    """How well a separator splits the rows. On a tie, commas are decimal marks or text."""
    counts = _parse(io.StringIO(head), separator).count(axis=1).value_counts(sort=False)
    if len(counts) and counts.idxmax() > 1:
        # The wrong separator cuts through quoted cells.
        strays = _without_quoted(head, separator, rf"(?![^{separator}\n])").count('"')
        return True, -strays, counts.max(), separator != ","
    return False, 0, counts.get(1, 0) / max(1, counts.sum()), False


def _under_header(lines: pd.DataFrame) -> pd.DataFrame:
    if len(lines) < 2:
        raise ValueError("a table needs a header and at least one row")
    widths, lines = lines.count(axis=1), lines.fillna("")
    start = _header_place(lines, widths)
    number, width, rows = lines.index[start], widths.iloc[start], lines.iloc[start + 1 :]
    least = min(width, widths[::-1].value_counts(sort=False).idxmax())
    is_ragged = rows.iloc[:, width:].ne("").any(axis=1) | (widths[rows.index] < least)
    if at := min(rows.index[is_ragged], default=None):
        raise ValueError(
            f"line {at} has {widths[at]} cells, but the header on line {number} has {width}; "
            "mend or delete one of them"
        )
    if at := min(rows.index[rows.eq(header := lines.iloc[start]).all(axis=1)], default=None):
        raise ValueError(f"line {at} repeats the header; delete it")
    if _like_data(lines, start).all():
        raise ValueError(f"line {number} holds numbers or data, not column names; add a header")
    if rows.empty:
        raise ValueError("there are no rows under the header")
    if start:
        warnings.warn(f"the header is line {number}; what is above it is left out", stacklevel=3)
    used = header[lines.iloc[start:].ne("").any()]
    names = pd.Index([unescaped(name) or f"column {i + 1}" for i, name in used.items()])
    if names.has_duplicates:
        raise ValueError(f"two columns are named {names[names.duplicated()][0]!r}")
    return rows[used.index].set_axis(names, axis=1)


def _header_place(lines: pd.DataFrame, widths: pd.Series) -> int:
    """The first line that is about as full as the rows, unless a neighbour fits better."""
    filled = lines.ne("").sum(axis=1).to_numpy()
    usual = sorted(filled)[len(filled) // 2]
    start = int((filled >= max(usual - 1, min(usual, 2))).argmax())
    # A title is at the left, so a line that reaches the last column is a header with gaps.
    is_level = start and widths.iloc[start - 1] == (width := widths.iloc[start])
    if is_level and lines.iloc[start - 1, width - 1] and _like_data(lines, start).all():
        return start - 1
    is_fuller = start + 2 < len(lines) and filled[start + 1] > filled[start]
    return start + bool(is_fuller and not _like_data(lines, start + 1).any())


def _like_data(lines: pd.DataFrame, place: int) -> pd.Series:
    """For each filled cell of a line, whether it is a number or comes again in its column."""
    line = lines.iloc[place]
    return (numerals_in(line, ".,").notna() | lines.iloc[place + 1 :].eq(line).any())[line != ""]


def numerals_in(cells: pd.Series, marks: str) -> pd.Series:
    """Each cell in Python's notation, or NaN if it is no number with one of these decimal marks."""
    cells = cells.str.replace("−", "-")
    plain = cells.str.fullmatch(rf"[+-]?([0-9]+[{marks}]?[0-9]*|[{marks}][0-9]+)([eE][+-]?[0-9]+)?")
    return cells.str.replace(",", ".").where(plain)


def unescaped(text: str) -> str:
    return re.sub(f"^'{_ESCAPED}", "", text)


def as_cell(value: object) -> str:
    """The csv module quotes a carriage return only if lines end with one, so this does it."""
    text = re.sub(f"^{_ESCAPED}", "'", value) if isinstance(value, str) else str(value)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
