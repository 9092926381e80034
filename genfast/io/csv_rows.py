"""Streams the rows of a CSV file into columns of text, and notes those that do not fit."""

import array
import io
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from . import compression, csv_layout
from .cells import as_text
from .csv_columns import Column
from .csv_layout import Row
from .problems import Problems

_LINES_INSPECTED = 200
# Cells take far more memory as Python's strings than in Arrow's arrays.
_CELLS_AT_ONCE = 1 << 16


@dataclass
class Cells:
    columns: dict[str, Column]
    lines: pd.Index
    separator: str


def read(
    path: Path, encoding: str | None, header: int | None, separator: str | None, problems: Problems
) -> Cells:
    if header is not None and header < 0:
        raise ValueError("--header takes a line's number from 1, or 0 for a file with no header")
    separator = None if separator is None else csv_layout.named_separator(separator)
    # The content is held as cells, and again as columns.
    compression.require_fits(path, copies=2)
    skipped = header - 1 if header else 0
    lines, ahead = itertools.tee(itertools.islice(_decoded(path, encoding), skipped, None))
    head = list(itertools.islice(filter(str.strip, ahead), _LINES_INSPECTED))
    # Otherwise every line would be kept for it.
    del ahead
    separator = separator or csv_layout.find_separator(head)
    records = csv_layout.records(lines, separator, problems, skipped)
    first = list(itertools.islice(records, _LINES_INSPECTED))
    if len(first) < (1 if header == 0 else 2):
        problems.require_none()
        where = f" from line {header} on" if skipped else ""
        raise ValueError(f"a table needs a header and at least one row{where}")
    start, least, is_named = csv_layout.find_header(first, header, problems)
    top = first[start]
    body = itertools.chain(first[start + is_named :], records)
    parts, numbers = _gather(_fitting(body, top, least, is_named, problems), len(top[1]))
    if not len(numbers):
        problems.require_none()
        raise ValueError("there are no rows under the header")
    ending, columns = csv_layout.line_ending(head), {}
    for place, cell in enumerate(top[1]):
        column = Column(pa.chunked_array(parts.pop(0)), ending)
        name = "" if header == 0 else as_text(cell.replace(ending, "\n"))
        if not name and column.is_blank:
            continue
        if (name := name or f"column {place + 1}") in columns and is_named:
            problems.add("repeated names", f"two columns are named {name!r}; rename one")
        columns[name] = column
    return Cells(columns, numbers, separator)


def _decoded(path: Path, encoding: str | None) -> Iterator[str]:
    with compression.reading(path) as stream:
        try:
            with io.TextIOWrapper(stream, encoding or "utf-8", newline="") as text:
                first = text.readline().removeprefix("\ufeff")
                # UTF-16 without a byte order mark can pass for UTF-8 full of zeros.
                if "\0" in first:
                    raise UnicodeError
                yield first
                yield from text
        except LookupError:
            raise ValueError(f"--encoding {encoding} is unknown; try cp1252 or utf-16") from None
        except UnicodeError:
            raise ValueError(
                f"it is not {encoding or 'UTF-8'} text; name its encoding, as in --encoding cp1252 "
                "or --encoding utf-16, or save it as 'CSV UTF-8'"
            ) from None


def _fitting(
    records: Iterable[tuple[int, Row]],
    top: tuple[int, Row],
    least: int,
    is_named: bool,
    problems: Problems,
) -> Iterator[tuple[int, Row]]:
    """The rows, as wide as the top one. Empty cells at the end of a row may be extra or absent."""
    names = [cell.strip() for cell in top[1]]
    width, what = len(names), f"the {'header' if is_named else 'first row'} on line {top[0]}"
    for line, row in records:
        if len(row) != width:
            if len(row) < least or "".join(row[width:]).strip():
                problems.add(
                    "rows of the wrong length",
                    f"line {line} has {len(row)} cells, but {what} has {width}; mend or delete "
                    "one of them, or pass another --header or --separator",
                )
                continue
            row = row[:width] + [""] * (width - len(row))
        if is_named and row[0].strip() == names[0] and [cell.strip() for cell in row] == names:
            problems.add(
                "repeats of the header",
                f"line {line} repeats the header; delete it, or pass --header 0 if there is none",
            )
        else:
            yield line, row


def _gather(rows: Iterator[tuple[int, Row]], width: int) -> tuple[list[list[pa.Array]], pd.Index]:
    """Each column's cells, in parts, and the rows' lines."""
    parts: list[list[pa.Array]] = [[] for _ in range(width)]
    lines = array.array("q")
    while batch := list(itertools.islice(rows, max(256, _CELLS_AT_ONCE // width))):
        numbers, cells = zip(*batch, strict=True)
        lines.extend(numbers)
        for column, part in zip(parts, zip(*cells, strict=True), strict=True):
            column.append(pa.array(part, pa.string()))
    return parts, pd.Index(np.array(lines))
