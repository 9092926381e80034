"""Reads a CSV file as columns of text, and notes the rows that do not fit."""

import io
import itertools
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from . import csv_layout, csv_text
from .cells import as_text
from .csv_layout import Row
from .problems import FileProblems

_LINES_INSPECTED = 200
# No row may be longer.
_BYTES_AT_ONCE = 1 << 23


def read(
    path: Path,
    encoding: str | None,
    header: int | None,
    separator: str | None,
    known: Collection[str],
    problems: FileProblems,
) -> pd.DataFrame:
    """Indexed by line, with the separator in `attrs`. `known` are names that columns may have."""
    if header is not None and header < 0:
        raise ValueError("--header takes a line's number from 1, or 0 for a file with no header")
    skipped = header - 1 if header else 0
    data = csv_text.as_utf8(path, encoding)
    data = data[csv_text.length_of_lines(data, skipped) :]
    if separator is None:
        lines = map(bytes.decode, filter(bytes.strip, io.BytesIO(data)))
        separator = csv_layout.find_separator([*itertools.islice(lines, _LINES_INSPECTED)])
    separator = csv_layout.named_separator(separator)
    data = csv_text.unpadded(data, separator)
    data = csv_text.without_stray_quotes(data, separator, skipped + 1, problems)
    records = csv_layout.records(map(bytes.decode, io.BytesIO(data)), separator, skipped)
    head = [*itertools.islice(records, _LINES_INSPECTED)]
    if len(head) < (1 if header == 0 else 2):
        where = f" from line {header} on" if skipped else ""
        raise ValueError(f"a table needs a header and at least one row{where}")
    start, usual = csv_layout.find_header(head, header, known, problems)
    line, top = head[start]
    above = line + "".join(top).count("\n") if header != 0 else line - 1
    body = pa.py_buffer(data)[csv_text.length_of_lines(data, above - skipped) :]
    columns, widths = _parsed(body, separator, usual, len(top))
    del data, body, records
    frame = _as_frame(columns, above)
    is_filled = frame.notna().any(axis=1)
    # Empty cells at the end of a row may be extra or absent.
    is_wrong = (widths < min(usual, len(top))) | frame.iloc[:, len(top) :].notna().any(axis=1)
    for place in np.flatnonzero(is_wrong & is_filled):
        problems.add(
            "rows of the wrong length",
            f"line {frame.index[place]} has {widths[place]} cells, but line {line} has {len(top)}; "
            "mend or delete one of them, or pass another --header or --separator",
        )
    frame = frame.iloc[:, : len(top)]
    frame = _named(
        frame if is_filled.all() else frame[is_filled], top if header != 0 else [], problems
    )
    frame.attrs["separator"] = separator
    return frame


def _parsed(
    body: pa.Buffer, separator: str, usual: int, least: int
) -> tuple[list[pa.ChunkedArray], NDArray[np.intp]]:
    """All rows, in more than `least` columns, and the number of cells that each has in the file."""
    names, odd = [*map(str, range(max(usual, least) + 1))], dict[int, Row]()

    def set_aside(row: csv.InvalidRow) -> str:
        odd[row.number - 1] = next(csv_layout.records([row.text], separator), (0, []))[1]
        return "skip"

    table = csv.read_csv(
        body,
        csv.ReadOptions(use_threads=False, block_size=_BYTES_AT_ONCE, column_names=names[:usual]),
        csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.dictionary(pa.int32(), pa.string())),
            include_columns=names,
            include_missing_columns=True,
        ),
    )
    widths = np.full(len(table) + len(odd), usual)
    widths[[*odd]] = [*map(len, odd.values())]
    if odd:
        # The last column takes all the cells beyond it.
        last = len(names) - 1
        cells = ([*row[:last], "".join(row[last:])] for row in odd.values())
        rows = [dict(zip(names, row, strict=False)) for row in cells]
        places = np.append(np.delete(np.arange(len(widths)), [*odd]), [*odd])
        table = pa.concat_tables([table, pa.Table.from_pylist(rows, table.schema)])
        table = table.take(places.argsort())
    return table.columns, widths


def _as_frame(columns: list[pa.ChunkedArray], above: int) -> pd.DataFrame:
    """Trimmed text, indexed by each row's last line. To save memory, each different cell is held
    once, and `columns` is emptied.
    """
    heights, texts = np.ones(len(columns[0]), np.int64), []
    while columns:
        encoded = columns.pop(0).combine_chunks()
        cells, codes = encoded.dictionary, encoded.indices
        heights += pc.count_substring(cells, "\n").take(codes).fill_null(0).to_numpy()
        is_escaped = pc.starts_with(cells, "'")
        escaped = pa.array(map(as_text, cells.filter(is_escaped).to_pylist()), cells.type)
        cells = pc.replace_with_mask(pc.utf8_trim_whitespace(cells), is_escaped, escaped)
        cells = pc.if_else(pc.equal(cells, ""), None, cells)
        texts.append(pd.arrays.ArrowExtensionArray(cells.dictionary_encode().take(codes)))
    return pd.DataFrame(dict(enumerate(texts)), above + heights.cumsum(), copy=False)


def _named(frame: pd.DataFrame, header: Row, problems: FileProblems) -> pd.DataFrame:
    """Without the columns that have neither a name nor a value."""
    names = [*map(as_text, header)] or [""] * frame.shape[1]
    repeats = frame if header else frame[:0]
    for place, name in enumerate(names):
        repeats = repeats[repeats[place] == name if name else repeats[place].isna()]
    for line in repeats.index:
        problems.add(
            "repeats of the header",
            f"line {line} repeats the header; delete it, or pass --header 0 if there is none",
        )
    kept = [place for place, name in enumerate(names) if name or frame[place].count()]
    frame = frame[kept].set_axis([names[place] or f"column {place + 1}" for place in kept], axis=1)
    for name in frame.columns[frame.columns.duplicated()]:
        problems.add("repeated names", f"two columns are named {name!r}; rename one")
    return frame
