"""Infers the separator and the header of a CSV file from its first lines."""

import contextlib
import csv
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

from ..columns.distinct import MISSING
from ..names import folded
from .cells import SEPARATORS, as_text, numeral
from .problems import FileProblems

Row = list[str]

_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
_TELLING_ROWS = 20
_is_number = re.compile(numeral(".,")).match
_is_year = re.compile(r"(19|20)[0-9]{2}$").match
_GAPS = *MISSING, "?", "-", "none", "missing", "unknown"
_is_usual_name = re.compile(
    r"(?i)(.*[ _])?((first|last|sur|user)?name|id|code|type|class|category|label|status|group|title"
    r"|text|description|city|country|region|state|sex|gender|colou?r|size|department|product)s?$"
).match
_has_letter = re.compile(r"[^\W\d_]").search


def records(lines: Iterable[str], separator: str, skipped: int = 0) -> Iterator[tuple[int, Row]]:
    """The rows that hold anything, each with the number of its first line."""
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), skipped
    # With the wrong separator, a cell can outgrow the module's limit.
    with contextlib.suppress(csv.Error):
        for row in reader:
            if "".join(row).strip():
                yield line + 1, row
            line = skipped + reader.line_num


def named_separator(name: str) -> str:
    separator = _NAMED_SEPARATORS.get(name.lower(), name)
    if len(separator.encode()) != 1 or separator in '"\r\n':
        raise ValueError(f"--separator takes one ASCII character, 'tab' or 'space', not {name!r}")
    return separator


def find_separator(head: Sequence[str]) -> str:
    head = list(itertools.dropwhile(lambda line: line.startswith("#"), head)) or head
    split = {each: [row for _, row in records(head, each)] for each in SEPARATORS}
    separator = max(SEPARATORS, key=lambda each: _fit(split[each], "".join(head), each))
    # Blanks also stand between words, so they are never taken for the separator unasked.
    rows, words = split[separator], [re.findall(r'"[^"]*"|\S+', line) for line in head]
    if (separator == "\t" or _usual_width(rows) == 1) and len(set(map(len, words))) == 1:
        numbers = [sum(bool(_is_number(c.strip())) for r in t for c in r) for t in (rows, words)]
        if numbers[1] - numbers[0] >= len(words) / 2 and len(words[0]) > _usual_width(rows):
            other = "tab" if separator == "\t" else separator
            raise ValueError(
                "blanks seem to separate the columns; pass --separator space if they do, or "
                f"--separator '{other}' if they do not"
            )
    return separator


def _fit(rows: Sequence[Row], text: str, separator: str) -> tuple[bool, int, float, bool]:
    """How well a separator splits the rows. On a tie, commas are decimal marks or text."""
    widths = [len(row) for row in rows]
    if (usual := _usual_width(rows)) > 1:
        # The wrong separator cuts through quoted cells.
        quoted = rf'(?<![^{separator}\n]) *"[^"]*(?:""[^"]*)*"(?![^{separator}\r\n])'
        strays = re.sub(quoted, "", text).count('"')
        return True, -strays, widths.count(usual), separator != ","
    return False, 0, widths.count(1) / max(1, len(rows)), False


def _usual_width(rows: Iterable[Row]) -> int:
    widths = Counter(map(len, rows))
    return max(widths, key=widths.__getitem__, default=0)


def find_header(
    head: Sequence[tuple[int, Row]],
    header: int | None,
    known: Collection[str],
    problems: FileProblems,
) -> tuple[int, int]:
    """The place in `head` where the table starts, and the cells that most rows have.

    `header` is the user's word on it, and `known` are names that columns may have.
    """
    rows = [[cell.strip() for cell in row] for _, row in head]
    usual = _usual_width(reversed(rows))
    if header:
        return 0, usual
    start = _after_comments(rows, usual)
    if header == 0:
        # Only a title is left out, and no row that is too short.
        start = next((i for i in range(start, len(rows)) if len(rows[i]) >= min(usual, 2)), start)
    else:
        start += _header_place(rows[start:])
    line = head[start][0]
    if header is None and not _is_header(rows[start:], known):
        problems.add(
            "doubts about the header",
            f"line {line} looks like data, not column names; pass --header 0 if the file has no "
            f"header, or --header with the header's line, such as --header {line}",
        )
    elif header is None and _holds_units(rows[start + 1 :]):
        problems.add(
            "doubts about the header",
            f"line {head[start + 1][0]} looks like units or a second header; delete it, or pass "
            f"--header {line} if it is data",
        )
    elif start:
        what = "first row" if header == 0 else "header"
        warnings.warn(f"the {what} is line {line}; what is above it is left out", stacklevel=2)
    return start, usual


def _after_comments(rows: Sequence[Row], usual: int) -> int:
    """A line that starts with # may also be the header, or data."""
    count = next((i for i, row in enumerate(rows) if not row[0].startswith("#")), 0)
    if count and _names_over_numbers(rows[count:]):
        return count
    fitting = (i for i in range(count) if len(rows[i]) >= usual and not any(rows[i][usual:]))
    return next(fitting, count)


def _header_place(rows: Sequence[Row]) -> int:
    """The first row that is about as full as the others, unless a neighbour fits better."""
    filled = [sum(map(bool, row)) for row in rows]
    usual = sorted(filled)[len(filled) // 2]
    start = next(i for i, count in enumerate(filled) if count >= max(usual - 1, min(usual, 2)))
    # A title is at the left, so a row that reaches the last column is a header with gaps.
    is_level = start and len(rows[start - 1]) == len(rows[start]) and rows[start - 1][-1]
    if is_level and all(_like_data(rows[start:])):
        return start - 1
    is_fuller = start + 2 < len(rows) and filled[start + 1] > filled[start]
    return start + 1 if is_fuller and not any(_like_data(rows[start + 1 :])) else start


def _columns(rows: Sequence[Row]) -> Iterator[tuple[str, Row]]:
    """Each filled cell of the first row, with the values under it. A header may be repeated."""
    others = (row for row in rows if row != rows[0])
    for top, *below in itertools.zip_longest(*rows[:1], *others, fillvalue=""):
        if top:
            yield top, [cell for cell in below if cell.lower() not in MISSING]


def _like_data(rows: Sequence[Row]) -> list[bool]:
    return [bool(_is_number(top)) or top in below for top, below in _columns(rows)]


def _names_over_numbers(rows: Sequence[Row]) -> Row:
    """The first row's words that stand over numbers, dates or amounts."""
    return [
        top
        for top, below in _columns(rows)
        if _has_letter(top) and not _is_number(top) and top.lower() not in MISSING
        if top not in below and _mostly(_is_number(c) or not _has_letter(c) for c in below)
    ]


def _holds_units(rows: Sequence[Row]) -> bool:
    """One word among numbers, even in several columns, may just mark a missing value."""
    names = set(_names_over_numbers(rows))
    is_telling = len(names) > 1 or any(name[0] in "([" for name in names)
    tops = [top for top, _ in _columns(rows)]
    are_dashes = len(tops) > 1 and not "".join(tops).strip("-–—")
    return are_dashes or (is_telling and not any(map(_is_number, tops)))


def _is_header(rows: Sequence[Row], known: Collection[str]) -> bool:
    """Names go into every sample, so more cells must speak for a header than for a row of data."""
    columns = [(top, below) for top, below in _columns(rows) if top.lower() not in _GAPS]
    numbers = [float(c.replace(",", ".").replace("−", "-")) for c in rows[0] if _is_number(c)]
    # Columns are often numbered 1, 2, 3, or named by evenly spaced years or wavelengths.
    steps = {round(b - a, 6) for a, b in itertools.pairwise(numbers)}
    are_labels = len(numbers) > 2 and len(steps) == 1 and min(steps) > 0
    names, over_numbers, votes = {*map(folded, known)}, _names_over_numbers(rows), 0
    for top, below in columns:
        if folded(as_text(top)) in names:
            votes += 1
        elif _is_number(top) and (are_labels or (_is_year(top) and not any(map(_is_year, below)))):
            are_decimals = len(below) >= _TELLING_ROWS and not any(map(str.isdigit, below))
            votes += are_labels and top.isdigit() and are_decimals
        elif _is_number(top) or _shape(top) in map(_shape, below):
            votes -= 1
        elif top in over_numbers or (below and _look(top) not in map(_look, below)):
            votes += 1
        else:
            votes += bool(_is_usual_name(top)) and not any(map(_is_usual_name, below))
    # No row of data is new in every column, where next to no other cell is new.
    is_new = all(top not in below and _are_repeated(below) for top, below in columns)
    return votes > 0 or (is_new and len(columns) > 1 and not numbers)


def _shape(cell: str) -> str:
    """Dates, amounts and codes differ only in their digits."""
    return re.sub(r"\d+", "0", cell)


def _look(cell: str) -> tuple[bool, ...]:
    """What a name seldom shares with the cells under it."""
    if re.search(r"[\d@]", cell):
        return (cell[0].isalpha() and "@" not in cell,)
    return cell[0].islower(), cell.isupper(), len(cell) == 1


def _are_repeated(cells: Row) -> bool:
    return _TELLING_ROWS * (1 + [*Counter(cells).values()].count(1)) <= len(cells)


def _mostly(truths: Iterable[object]) -> bool:
    counts = Counter(map(bool, truths))
    return counts[True] > counts[False]
