"""A table as a matrix of float64 cells, with NaN for an empty one, and back."""

import importlib
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from torch import Tensor

from genfast.data.frames import as_pandas, is_table, library_of

from .columns import KINDS, Category, Cells, Column, Distinct, Name, Number, infer, options
from .columns.errors import ColumnError
from .columns.identifiers.keys import paired_key, without_declared_keys
from .columns.marks import with_marks
from .names import find_column, folded

MOST_COLUMNS = 1000


class RowNumberWarning(UserWarning):
    """A column counts the rows."""


@dataclass
class Schema:
    """The columns of a table, and the library whose frame it was."""

    columns: list[Column]
    library: str
    enums: list[str]

    @classmethod
    def of(cls, data: Any, kinds: Mapping[Any, str] | None = None) -> tuple[Self, Cells]:
        """The schema and the cells of a table. `kinds` overrides what is inferred for a column."""
        frame = as_pandas(data)
        if frame.empty:
            raise ValueError(f"the data is empty: its shape is {frame.shape}")
        if frame.shape[1] > MOST_COLUMNS:
            raise ValueError(
                f"the table has {frame.shape[1]:,} columns, and the limit is {MOST_COLUMNS}. Leave "
                "some out with --drop, or train on an array if all are numbers: a .npy file, or "
                "frame.to_numpy() in Python"
            )
        names, problems, declared = names_of(frame), [], {}
        for name, kind in (kinds or {}).items():
            try:
                declared[find_column(names, name)] = kind
            except ValueError as error:
                problems.append(str(error))
        try:
            declared = with_marks(frame.set_axis(names, axis=1), declared)
        except ValueError as error:
            problems.append(str(error))
        reading = _Reading.of(frame, declared)
        if problems := problems + reading.problems:
            raise ValueError("\n".join(problems))
        columns, cells = [*reading.columns.values()], reading.cells
        _warn(reading.notes, [column for column in columns if column.name not in declared])
        invented = {column.name for column in columns if column.is_invented}
        enums = [name for name in _enums(data) if name not in invented]
        return cls(columns, str(library_of(data)), enums), cells

    @property
    def names(self) -> list[Name]:
        return [column.name for column in self.columns]

    @property
    def decimals(self) -> dict[Name, int]:
        """The fixed decimal places of the columns of floats that have any."""
        return {c.name: c.decimals for c in self.columns if isinstance(c, Number) and c.decimals}

    def place_of(self, name: object) -> int:
        return self.names.index(find_column(self.names, name))

    def encode(self, data: Any) -> Cells:
        frame = with_columns(data, self.names)
        cells = np.empty(frame.shape, order="F")
        for column, (_, series), out in zip(self.columns, frame.items(), cells.T, strict=True):
            out[:] = column.encode(series)
        return cells

    def decode(self, cells: Cells, rng: np.random.Generator) -> Any:
        """A frame of the library that the table came from. Unique keys are unique within it."""
        frame = self.to_pandas(cells, rng)
        if self.library == "pandas":
            return frame
        arrays = {name: pa.array(column) for name, column in frame.items()}
        if self.library == "pyarrow":
            return pa.table(arrays)
        polars = importlib.import_module("polars")
        dtypes = {name: polars.Enum(arrays[name].dictionary.to_pylist()) for name in self.enums}
        return polars.from_arrow(pa.table(arrays)).cast(dtypes)

    def to_pandas(self, cells: Cells, rng: np.random.Generator) -> pd.DataFrame:
        pairs = zip(self.columns, cells.T, strict=True)
        return pd.DataFrame({c.name: c.decode(own, rng) for c, own in pairs}, copy=False)

    def describe(self) -> dict[str, Any]:
        columns = [column.describe() for column in self.columns]
        return {"columns": columns, "library": self.library, "enums": self.enums}

    @classmethod
    def from_description(cls, about: Mapping[str, Any]) -> Self:
        columns = [KINDS[column["kind"]].from_description(column) for column in about["columns"]]
        return cls(columns, about["library"], about["enums"])


@dataclass
class _Reading:
    """The columns that could be read, by their place, and the messages on all."""

    cells: Cells
    columns: dict[int, Column] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, frame: pd.DataFrame, declared: Mapping[Name, str]) -> Self:
        reading, repeated_keys = cls(np.empty(frame.shape, order="F")), []
        for place, name in enumerate(names_of(frame)):
            try:
                distinct = Distinct.of(frame.iloc[:, place], name)
                column = infer(distinct, declared.get(name))
                if isinstance(column, Category):
                    column = without_declared_keys(column.merged(distinct))
                reading._add(place, column, distinct)
            except ColumnError as error:
                remedies = options(name, *error.kinds)
                reading.problems.append(f"the column {name!r} {error}. {remedies}")
                continue
            reading.notes += distinct.notes
            if column.is_invented and len(distinct) < distinct.rows:
                repeated_keys.append(distinct.without_markers().codes)
        for place, column in reading.columns.items():
            may_be_key = column.kind in ("category", "count") and column.name not in declared
            if repeated_keys and may_be_key:
                distinct = Distinct.of(frame.iloc[:, place], column.name).without_markers()
                amounts = reading.cells[:, place] if column.is_ordered else None
                if key := paired_key(distinct, amounts, repeated_keys):
                    reading._add(place, key, distinct)
        return reading

    def _add(self, place: int, column: Column, distinct: Distinct) -> None:
        self.cells[:, place] = column.cells_of(distinct)
        self.columns[place] = column


def refuse_identifiers(table: Any) -> None:
    """For a table that the user's own networks will take as an array."""
    if names := identifiers_in(as_pandas(table)):
        raise ValueError(
            f"the columns {names} may identify someone, and your own networks would learn their "
            "values; drop them, or if they are ordinary numbers, pass frame.to_numpy()"
        )


def identifiers_in(data: Any) -> list[Name]:
    """The columns that a fit would replace, whether or not all the others can be read."""
    columns = _Reading.of(as_pandas(data), {}).columns
    return [column.name for column in columns.values() if column.is_invented]


def with_columns(data: Any, needed: list[Name]) -> pd.DataFrame:
    """Just these columns, so named. A table's are found by name, and an array's by place."""
    if not is_table(data):
        array = np.asarray(data.detach().cpu() if isinstance(data, Tensor) else data)
        if array.shape[1:] != (len(needed),):
            raise ValueError(
                f"the model was trained on a table of {len(needed)} columns, but these rows have "
                f"shape {array.shape[1:]}"
            )
        return pd.DataFrame(array, columns=needed, copy=False)
    names = names_of(frame := as_pandas(data))
    found = set(map(folded, names))
    # Columns that went by place would be scored as others, without any sign.
    if missing := [name for name in needed if folded(name) not in found]:
        raise ValueError(
            f"there is no column {', '.join(map(repr, missing))} among "
            f"{', '.join(map(repr, names))}. Give the columns the names that they had in training"
        )
    places = [names.index(find_column(names, name)) for name in needed]
    return frame.iloc[:, places].set_axis(needed, axis=1)


def _enums(data: Any) -> list[str]:
    """The columns of type polars.Enum, which Arrow does not tell from other dictionaries."""
    dtypes = data.schema if library_of(data) == "polars" else {}
    return [name for name, dtype in dtypes.items() if type(dtype).__name__ == "Enum"]


def names_of(frame: pd.DataFrame) -> list[Name]:
    names = [name.item() if isinstance(name, np.generic) else name for name in frame.columns]
    if frame.columns.has_duplicates or not all(isinstance(name, Name) for name in names):
        raise ValueError(f"the columns need different names, of text or numbers, not {names}")
    return names


def _warn(notes: list[str], inferred: list[Column]) -> None:
    for note in notes:
        warnings.warn(note, stacklevel=3)
    keys = []
    for column in inferred:
        if getattr(column, "numbers_rows", False):
            note = f"the column {column.name!r} numbers its rows, so samples get made-up numbers"
            warnings.warn(f"{note}. {options(column.name, 'count')}", RowNumberWarning, 3)
        elif column.is_invented:
            keys.append(column)
    if keys:
        kind = "count" if getattr(keys[0], "integers", None) else "category"
        warnings.warn(
            f"identifiers or free text in {', '.join(repr(key.name) for key in keys)} are not "
            "learned: samples get made-up values, and never a real one. If such a column is data, "
            f"give its kind (category or count). {options(keys[0].name, kind)}",
            stacklevel=3,
        )
