"""Gives a CSV file's text what a frame has already: empty cells, and dtypes for plain numbers.

The kinds decide what the text means. The dtype only says how samples are returned and stored.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import pandas as pd
import pyarrow as pa

from ..columns import Category, Column, Number
from ..columns.distinct import MISSING, as_dictionary
from ..columns.inference import are_codes
from ..columns.marks import decimal_commas, is_bare_number, settle
from ..columns.number_format import decimal_marks, matches
from ..names import folded
from .cells import numeral

_IS_MISSING = f"(?i)^(?:{'|'.join(MISSING)})$"
# These are no one's name or code, unlike NA, Nan and Null.
_NO_NAMES = "N/A", "n/a", "#N/A", "<NA>", "NaN"
# With fewer cells, the last could be their sum by chance.
_LEAST_SUMMED = 8


def for_training(frame: pd.DataFrame, kinds: Mapping[Any, str] = {}) -> pd.DataFrame:
    """`frame` is what `frames.read` gave. Only that of a CSV file is changed."""
    if (separator := frame.attrs.get("separator")) is None:
        return frame
    with_commas, columns = decimal_commas(frame, kinds, separator), _with_gaps(frame)
    for name, texts in columns.items():
        if not is_bare_number(kinds.get(name, "number")):
            # Only whole numbers are sure to be written again as they were.
            columns[name] = _as_numbers(texts, mark="")
        elif not are_codes(texts.dropna(), name):
            has_commas = name in with_commas
            # Between commas, "1,3" may be a list, so its samples keep the comma.
            has_commas |= separator != "," and decimal_marks(texts.dropna()) == ","
            columns[name] = _as_numbers(texts, "," if has_commas else ".")
    typed = _without_totals(_spread(columns, frame))
    typed.attrs["decimal_commas"] = [name for name in with_commas if typed[name].dtype.kind == "O"]
    return typed


def for_model(
    frame: pd.DataFrame, text: Collection[Any], trained: Iterable[Column]
) -> pd.DataFrame:
    """Likewise for a model, which takes the columns in `text` as text and may have `trained`."""
    if (separator := frame.attrs.get("separator")) is None:
        return frame
    by_name = {folded(column.name): column for column in trained}
    # These know their own marks, and their own words for an empty cell.
    known = [n for n in frame if _reads_text(by_name.get(folded(n)))]
    kept = [n for n in frame if n in known or folded(n) in map(folded, text)]
    with_commas, doubts = settle(frame, kept, separator, expects_decimals=separator != ",")
    if doubts:
        remedy = "save the file with commas between cells, decimal points and no other marks"
        raise ValueError("\n".join(f"{doubt}; {remedy}" for doubt in doubts.values()))
    columns = _with_gaps(frame) | {name: _values(frame[name]) for name in known}
    for name, texts in columns.items():
        if name not in kept:
            has_commas = name in with_commas or decimal_marks(texts.dropna()) == ","
            columns[name] = _as_numbers(texts, "," if has_commas else ".")
    return _without_totals(_spread(columns, frame))


def _reads_text(column: Column | None) -> bool:
    if isinstance(column, Number) and column.format:
        return column.format.mark == "," or bool(column.format.group)
    return isinstance(column, Category) and any(isinstance(v, str) for v in column.values)


def _values(column: pd.Series) -> pd.Series:
    return as_dictionary(column).dictionary.to_pandas()


def _spread(columns: Mapping[Any, pd.Series], frame: pd.DataFrame) -> pd.DataFrame:
    """The rows of `frame`, with these in place of each column's different values."""
    arrays = {}
    for name, values in columns.items():
        codes = as_dictionary(frame[name]).indices.fill_null(-1).to_numpy()
        array = values.array.take(codes, allow_fill=True)
        is_full = array.dtype == "Int64" and not array.isna().any()
        arrays[name] = array.to_numpy("int64") if is_full else array
    return pd.DataFrame(arrays, frame.index, copy=False)


def _with_gaps(frame: pd.DataFrame) -> dict[Any, pd.Series]:
    """Each column's different values, without those that stand for an empty cell.

    A word such as NA does so among digits, and if it occurs there, among the file's words too.
    """
    columns, among_words, markers = {}, {}, {*_NO_NAMES}
    for name, column in frame.items():
        columns[name] = texts = _values(column)
        is_marker = matches(texts, _IS_MISSING)
        if not is_marker.any():
            continue
        others = texts[~is_marker]
        if matches(others, r"\d").sum() >= len(others) / 2:
            columns[name] = texts.mask(is_marker)
            markers.update(texts[is_marker] if len(others) else ())
        elif not column.hasnans:
            # Among codes such as EU and APAC, NA is one more.
            among_words[name] = {"NA"} if matches(others, "^[A-Z]{2,5}$").any() else set()
    for name, codes in among_words.items():
        columns[name] = columns[name].mask(columns[name].isin(markers - codes))
    return columns


def _as_numbers(texts: pd.Series, mark: str) -> pd.Series:
    """The texts as they are, unless all are plain numbers that a dtype holds exactly.

    Without a decimal `mark`, they must be whole.
    """
    filled = texts.dropna()
    is_whole = len(filled) > 0 and matches(filled, "^[+−-]?[0-9]{1,18}$").all()
    is_plain = is_whole or (mark and matches(filled, numeral(mark)).all())
    if not is_plain or matches(filled, "^0[0-9]+$" if is_whole else "^.?[0-9]{16,}$").any():
        return texts
    cells = texts.astype(pd.ArrowDtype(pa.string()))
    for old, new in ("−", "-"), (",", "."), ("+", ""):
        cells = cells.str.replace(old, new, regex=False)
    numbers = pa.array(cells).cast(pa.int64() if is_whole else pa.float64())
    return numbers.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)


def _without_totals(frame: pd.DataFrame) -> pd.DataFrame:
    for name, column in frame.select_dtypes("number").items():
        numbers = column.astype(float)
        above, last = numbers.iloc[:-1], numbers.iloc[-1]
        is_telling = (above > 0).sum() >= _LEAST_SUMMED and above.min() >= 0
        if is_telling and last > 2 * above.max() and abs(above.sum() / last - 1) < 1e-3:
            raise ValueError(f"line {frame.index[-1]} holds the total of {name!r}; delete it")
    return frame
