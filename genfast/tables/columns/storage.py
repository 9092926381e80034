"""A column's dtype as plain data, from which a Series of that dtype can be built again."""

import base64
import datetime as dt
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Self
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa

from .distinct import Codes, Distinct, as_dictionary, as_text, plain
from .errors import ColumnError

# The values that JSON lacks and pandas has no dtype for, each made from its text.
_OBJECTS: dict[str, Callable[[str], object]] = {
    "date": dt.date.fromisoformat,
    "time": dt.time.fromisoformat,
    "datetime": dt.datetime.fromisoformat,
    "Timestamp": pd.Timestamp,
    "Decimal": Decimal,
    "UUID": UUID,
    "bytes": lambda text: text.encode("latin-1"),
}
_EMPTIES = {"None": None, "nan": np.nan, "<NA>": pd.NA, "NaT": pd.NaT}
_ARROW = "arrow:"


@dataclass
class Storage:
    # The dtype of the values, inside any categorical or sparse one, and that of `Distinct.values`.
    dtype: str
    plain: str
    # Among objects, their class if JSON lacks it, and how an empty cell is spelled.
    objects: str | None = None
    empty: str = "None"
    # Of a categorical dtype or an Arrow dictionary.
    categories: list[Any] | None = None
    ordered: bool = False
    sparse_fill: str | None = None

    @classmethod
    def of(cls, distinct: Distinct, most_categories: float = 1000) -> Self:
        """Declared categories are left out if there are more than `most_categories`."""
        source, values = distinct.source, distinct.values
        dtype, declared, ordered, fill = source.dtype, None, False, None
        if isinstance(dtype, pd.SparseDtype):
            dtype, fill = dtype.subtype, str(dtype.fill_value)
        elif isinstance(dtype, pd.CategoricalDtype):
            dtype, declared, ordered = dtype.categories.dtype, dtype.categories, dtype.ordered
        elif isinstance(dtype, pd.ArrowDtype) and pa.types.is_dictionary(dtype.pyarrow_dtype):
            declared, ordered = as_dictionary(source).dictionary, dtype.pyarrow_dtype.ordered
        storage = cls(_name(dtype), _name(values.dtype), ordered=bool(ordered), sparse_fill=fill)
        if declared is not None:
            is_kept = len(declared) <= most_categories
            storage.categories = jsonable(plain(declared).dropna()) if is_kept else []
        if values.dtype == object and distinct.content != "text":
            storage.objects = _class_of(values)
        if source.dtype == object:
            spelled = (str(value) for value in source[distinct.codes < 0].iloc[:1])
            storage.empty = next((name for name in spelled if name in _EMPTIES), "None")
        return storage

    @property
    def arrow_type(self) -> pa.DataType | None:
        if not self.dtype.startswith(_ARROW):
            return None
        message = base64.b64decode(self.dtype.removeprefix(_ARROW))
        return pa.ipc.read_schema(pa.py_buffer(message)).types[0]

    def as_type(self, dtype: str) -> Self:
        """For values that the column's own dtype cannot hold."""
        arrow = pa.string() if dtype == "object" else pa.from_numpy_dtype(np.dtype(dtype))
        name = dtype if self.arrow_type is None else _name(pd.ArrowDtype(arrow))
        return replace(self, dtype=name, plain=dtype, objects=None, categories=None)

    def restored(self, values: Sequence[Any]) -> pd.Series:
        """The reverse of `jsonable`."""
        dtype = _dtype(self.plain)
        if isinstance(dtype, pd.IntervalDtype):
            ends = pd.DataFrame([text[1:-1].split(", ") for text in values], columns=[0, 1])
            left, right = (ends[side].astype(dtype.subtype) for side in ends)
            return pd.Series(pd.arrays.IntervalArray.from_arrays(left, right, dtype.closed))
        objects = [*map(_OBJECTS[self.objects], values)] if self.objects else values
        return pd.Series(objects, dtype=object).astype(dtype)

    def build(self, values: pd.Series, codes: Codes) -> pd.Series:
        """The column whose row i holds `values[codes[i]]`, or nothing if the code is -1."""
        if self.categories is not None:
            declared = self.restored(self.categories)
            # A value that was not declared becomes one more category.
            filled = [part for part in (declared, values) if len(part)]
            places, merged = pd.factorize(pd.concat(filled or [declared]))
            codes = np.append(places[len(places) - len(values) :], -1)[codes]
            values = pd.Series(merged, dtype=merged.dtype)
        if (arrow := self.arrow_type) is not None:
            return pd.Series(pd.arrays.ArrowExtensionArray(_arrow_array(values, codes, arrow)))
        values = values.astype(_dtype(self.dtype))
        if self.categories is not None:
            categories = pd.Index(values, dtype=values.dtype)
            return pd.Series(pd.Categorical.from_codes(codes, categories, self.ordered))
        if values.dtype == object:
            series = pd.Series(np.append(values, [_EMPTIES[self.empty]])[codes], dtype=object)
        else:
            if values.dtype.kind in "iub" and (codes < 0).any():
                values = values.convert_dtypes()
            series = pd.Series(values.array.take(codes, allow_fill=True))
        if self.sparse_fill is None:
            return series
        return series.astype(pd.SparseDtype(series.dtype, self._fill(series.dtype)))

    def _fill(self, dtype: np.dtype[Any]) -> Any:
        if self.sparse_fill in _EMPTIES:
            return _EMPTIES[self.sparse_fill]
        if dtype.kind == "b":
            return self.sparse_fill == "True"
        return pd.Series([self.sparse_fill], dtype=object).astype(dtype).tolist()[0]


def jsonable(values: pd.Series) -> list[Any]:
    """Text, numbers and booleans as they are, and anything else as its text."""
    items = (value.item() if isinstance(value, np.generic) else value for value in values)
    return [item if isinstance(item, str | int | float) else as_text(item) for item in items]


def _class_of(values: pd.Series) -> str | None:
    classes = set(map(type, values))
    odd = sorted(c.__name__ for c in classes if not issubclass(c, str | int | float | np.generic))
    if odd and (len(classes) > 1 or odd[0] not in _OBJECTS):
        among = " among others" if len(classes) > 1 else ""
        raise ColumnError(f"holds {odd[0]} values{among}, not numbers or text")
    return odd[0] if odd else None


def _arrow_array(values: pd.Series, codes: Codes, arrow: pa.DataType) -> pa.Array:
    is_dictionary = pa.types.is_dictionary(arrow)
    if not len(values) and not is_dictionary:
        return pa.nulls(len(codes), arrow)
    array, indices = pa.array(values if len(values) else []), pa.array(codes, mask=codes < 0)
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    if not is_dictionary:
        return array.take(indices).cast(arrow)
    if len(values) <= np.iinfo(arrow.index_type.to_pandas_dtype()).max + 1:
        indices = indices.cast(arrow.index_type)
    dictionary = array.cast(arrow.value_type)
    return pa.DictionaryArray.from_arrays(indices, dictionary, ordered=arrow.ordered)


def zone_name(zone: dt.tzinfo) -> str:
    return pa.timestamp("s", zone).tz


def _name(dtype: Any) -> str:
    if isinstance(dtype, pd.ArrowDtype):
        # Not every Arrow type can be read back from its name.
        message = pa.schema([("", dtype.pyarrow_dtype)]).serialize()
        return _ARROW + base64.b64encode(message).decode()
    if isinstance(dtype, pd.DatetimeTZDtype):
        return f"datetime64[{dtype.unit}, {zone_name(dtype.tz)}]"
    if isinstance(dtype, pd.StringDtype) and dtype.na_value is pd.NA:
        return f"string[{dtype.storage}]"
    return str(dtype)


def _dtype(name: str) -> Any:
    dtype = pd.api.types.pandas_dtype(name)
    # Before pandas 3, "str" means NumPy's type, which has no empty cell.
    return np.dtype(object) if dtype.kind == "U" else dtype
