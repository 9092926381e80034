"""A column as its distinct values, so that text is parsed once a value, not once a row."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pandas.api import types

from .errors import ColumnError, options

Cells = NDArray[np.float64]
Codes = NDArray[np.intp]
Flags = NDArray[np.bool_]
Name = str | int | float

# What programs write for an empty cell.
MISSING = "", "na", "n/a", "nan", "null", "#n/a", "<na>"
# Text that stands for an empty cell among numbers, dates or durations.
MARKERS = *MISSING, "?", "-", "--", "–", "—", ".", "n.a.", "nat"
MARKERS_IN_WORDS = ("none", "missing", "unknown", "\\n")
_CONTENTS = {
    "number": ("integer", "floating", "mixed-integer-float", "decimal"),
    "date": ("datetime64", "datetime", "date", "time", "period"),
    "duration": ("timedelta64", "timedelta"),
    "text": ("string",),
    "mixed": ("mixed", "mixed-integer"),
}


@dataclass
class Distinct:
    """Row i of `source` holds `values[codes[i]]`, or nothing if the code is -1.

    The values have a plain dtype: not nullable, sparse, categorical or Arrow's.
    """

    name: Name
    source: pd.Series
    values: pd.Series
    codes: Codes
    # What the user should be warned of.
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, series: pd.Series, name: Name) -> Self:
        try:
            codes, values = _factorized(series)
        except (TypeError, NotImplementedError):
            odd = next((v for v in series if not types.is_scalar(v)), series.dtype)
            raise ColumnError(f"holds {type(odd).__name__} values, not numbers or text") from None
        every = cls(name, series, values, codes)
        return every.only((every.counts > 0) & values.notna().to_numpy())

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def counts(self) -> Codes:
        return np.bincount(self.codes + 1, minlength=len(self) + 1)[1:]

    @property
    def rows(self) -> int:
        """How many are not empty."""
        return int(self.counts.sum())

    @cached_property
    def content(self) -> str:
        found = types.infer_dtype(self.values)
        return next((content for content, names in _CONTENTS.items() if found in names), found)

    @cached_property
    def texts(self) -> pd.Series:
        """The values as trimmed text, whose string methods Arrow runs."""
        values = self.values if self.content == "text" else self.values.map(as_text)
        try:
            return values.astype("string[pyarrow]").str.strip()
        except UnicodeError:
            return values.map(ascii).astype("string[pyarrow]")

    def only(self, kept: NDArray[np.bool_]) -> Self:
        """With the other values as empty cells."""
        if kept.all():
            return self
        codes = np.append(np.where(kept, kept.cumsum() - 1, -1), -1)[self.codes]
        return replace(self, values=plain(self.values[kept]), codes=codes)

    def without_markers(self, others: Collection[str] = ()) -> Self:
        if self.content not in ("text", "mixed"):
            return self
        markers = [*MARKERS, *MARKERS_IN_WORDS, *map(str.lower, others)]
        return self.only(~self.texts.str.lower().isin(markers).to_numpy(bool))

    def spread(self, cells: Cells) -> Cells:
        """Each row's cell, from each value's."""
        return np.append(cells, np.nan)[self.codes]

    def first(self, chosen: NDArray[np.bool_]) -> str:
        """The earliest of some values and its row, for a message."""
        row = int(np.append(chosen, False)[self.codes].argmax())
        value = self.values.iloc[[self.codes[row]]].tolist()[0]
        return f"{value!r:.60} in row {self.source.index[row]}"

    def note(self, message: str, *kinds: str) -> None:
        remedies = f". {options(self.name, *kinds)}" if kinds else ""
        self.notes.append(f"the column {self.name!r} {message}{remedies}")


def as_text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode("latin-1")
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def sample_of(texts: pd.Series, count: int = 200) -> pd.Series:
    """Evenly spread, to try formats on."""
    return texts.iloc[:: len(texts) // count + 1]


def plain(values: Any) -> pd.Series:
    """Values, none of them empty, in the simplest dtype that holds them."""
    if isinstance(values, pa.Array):
        values = values.to_pandas()
    series = pd.Series(values).reset_index(drop=True)
    if isinstance(series.dtype, pd.ArrowDtype):
        return plain(pa.array(series))
    if series.dtype == object and len(series) and types.infer_dtype(series) != "string":
        return pd.Series(series.tolist())
    return series.astype(getattr(series.dtype, "numpy_dtype", series.dtype))


def as_dictionary(series: pd.Series) -> pa.DictionaryArray:
    array = pa.array(series).dictionary_encode()
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _factorized(series: pd.Series) -> tuple[Codes, pd.Series]:
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    if isinstance(series.dtype, pd.CategoricalDtype):
        return series.cat.codes.to_numpy(np.intp), plain(series.cat.categories)
    if isinstance(series.dtype, pd.ArrowDtype):
        array = as_dictionary(series)
        return array.indices.cast(pa.int64()).fill_null(-1).to_numpy(), plain(array.dictionary)
    codes, values = series.array.factorize()
    if series.dtype == object:
        values = pd.Series(values.to_numpy(), dtype=object)
    return codes, plain(values)
