"""Turns the columns of a CSV file into numbers or text, working on their distinct values."""

from collections.abc import Iterable

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .cells import MISSING, as_text, numeral

# With fewer cells, the last could be their sum by chance.
_LEAST_SUMMED = 8
# Numbers with leading zeros are codes, such as postcodes. So are those that int64 cannot hold.
_CODE, _WHOLE, _TOO_LONG = "^0[0-9]+$", "^[+−-]?[0-9]+$", "[0-9]{19}"


def _either_way(marks: str) -> str:
    """The pattern of a number whose mark could also separate thousands."""
    return rf"^[+−-]?[1-9][0-9]{{0,2}}[{marks}][0-9]{{3}}$"


def _matching(values: pa.Array, pattern: str) -> pa.Array:
    return values.filter(pc.match_substring_regex(values, pattern))


def _all_match(values: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(values, pattern), min_count=0).as_py())


class Column:
    """A column's distinct values, trimmed and null where missing, and each row's code."""

    def __init__(self, cells: pa.ChunkedArray, line_ending: str) -> None:
        encoded = cells.dictionary_encode().combine_chunks()
        self._codes = encoded.indices
        raw = pc.replace_substring(encoded.dictionary, line_ending, "\n")
        # An apostrophe may protect blanks.
        values = pc.if_else(pc.starts_with(raw, "'"), raw, pc.utf8_trim_whitespace(raw))
        self.is_blank = _all_match(values, "^$")
        self._is_na = pc.equal(values, "NA")
        is_missing = pc.is_in(pc.utf8_lower(values), pa.array(MISSING))
        self._values = pc.if_else(is_missing, None, values)

    def proofs(self, mark: str) -> int:
        """How many values prove the mark to be decimal: 1,5 does, but 1,500 could be either."""
        marked = _matching(
            self._values.filter(pc.match_substring(self._values, mark)), numeral(mark)
        )
        return len(marked) - len(_matching(marked, _either_way(mark)))

    def ambiguous(self, marks: str) -> tuple[int, str] | None:
        """The place and text of a number such as 1,500, unless the column's others settle it."""
        unsure = _matching(self._values, _either_way(marks))
        if not len(unsure) or self.proofs(".") or self.proofs(","):
            return None
        if len(_matching(self._values, "^[+−-]?[0-9]+[.,][0-9]{3}[.,][0-9]")):
            return None
        code = pc.index(self._values, unsure[0]).as_py()
        return pc.index(self._codes, code).as_py(), unsure[0].as_py()

    def numbers(self, mark: str) -> pd.Series | None:
        """None unless every value is a plain number."""
        values = self._values
        if not _all_match(values, numeral(mark)) or len(_matching(values, _CODE)):
            return None
        is_whole = values.null_count < len(values) and _all_match(values, _WHOLE)
        if is_whole and len(_matching(values, _TOO_LONG)):
            return None
        for old, new in ("−", "-"), (",", "."), ("+", ""):
            values = pc.replace_substring(values, old, new)
        numbers = values.cast(pa.int64() if is_whole else pa.float64()).take(self._codes)
        types = {pa.int64(): pd.Int64Dtype()} if numbers.null_count else {}
        return numbers.to_pandas(types_mapper=types.get).copy()

    def text(self) -> pd.Series:
        values = self._values
        # Among codes such as EU and APAC, NA is one more.
        if values.null_count < len(values) and _all_match(values, "^[A-Z]{2,5}$"):
            values = pc.if_else(self._is_na, "NA", values)
        escaped = pc.starts_with(values, "'").fill_null(False)
        texts = [as_text(cell) for cell in values.filter(escaped).to_pylist()]
        values = pc.replace_with_mask(values, escaped, pa.array(texts, values.type))
        return values.cast(pa.large_string()).take(self._codes).to_pandas()


def decimal_mark(columns: Iterable[Column]) -> str | None:
    """The mark that most numbers prove to be decimal, if any does."""
    counts = dict.fromkeys(".,", 0)
    for column in columns:
        for mark in counts:
            counts[mark] += column.proofs(mark)
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def ends_with_total(numbers: pd.Series) -> bool:
    above, last = numbers.iloc[:-1].astype(float), numbers.iloc[-1:].astype(float).item()
    is_telling = (above > 0).sum() >= _LEAST_SUMMED and above.min() >= 0
    return bool(is_telling and last > 2 * above.max() and abs(above.sum() / last - 1) < 1e-3)
