"""A table as a matrix of float64 cells, with NaN for an empty one, and back."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from torch import Tensor

from genfast.io.tables import find_column, folded

from . import RowNumberWarning
from .frames import as_pandas, enums_of, from_pandas, is_table, library_of
from .kinds import KINDS, Cells, Column, Distinct, Name, Number, Problem, infer, options

MOST_COLUMNS = 1000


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
        names, problems, asked = _names(frame), [], {}
        for name, kind in (kinds or {}).items():
            try:
                asked[find_column(names, name)] = kind
            except ValueError as error:
                problems.append(str(error))
        columns, notes = [], []
        cells = np.empty(frame.shape, order="F")
        for place, name in enumerate(names):
            try:
                distinct = Distinct.of(frame.iloc[:, place], name)
                column = infer(distinct, asked.get(name))
                cells[:, place] = column.cells_of(distinct)
            except Problem as problem:
                problems.append(f"the column {name!r} {problem}. {options(name, *problem.kinds)}")
            else:
                columns.append(column)
                notes += distinct.notes
        if problems:
            raise ValueError("\n".join(problems))
        _warn(notes, [column for column in columns if column.name not in asked])
        invented = {column.name for column in columns if column.is_invented}
        enums = [name for name in enums_of(data) if name not in invented]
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
        """Columns are found by name, or by place if none is."""
        frame = as_pandas(data) if is_table(data) else self._framed(data)
        is_unnamed = set(map(folded, self.names)).isdisjoint(map(folded, frame.columns))
        if is_unnamed and frame.shape[1] == len(self.columns):
            warnings.warn("no column has a known name, so they go by place", stacklevel=2)
            frame = frame.set_axis(self.names, axis=1)
        names = _names(frame)
        places = [names.index(find_column(names, name)) for name in self.names]
        cells = np.empty((len(frame), len(self.columns)), order="F")
        for column, place, out in zip(self.columns, places, cells.T, strict=True):
            out[:] = column.encode(frame.iloc[:, place])
        return cells

    def _framed(self, data: Any) -> pd.DataFrame:
        array = np.asarray(data.detach().cpu() if isinstance(data, Tensor) else data)
        if array.shape[1:] != (len(self.columns),):
            raise ValueError(
                f"the model was trained on a table of {len(self.columns)} columns, but these "
                f"rows have shape {array.shape[1:]}"
            )
        return pd.DataFrame(array, columns=self.names, copy=False)

    def decode(self, cells: Cells, rng: np.random.Generator) -> Any:
        """A frame of the library that the table came from. Unique keys are unique within it."""
        return from_pandas(self.to_pandas(cells, rng), self.library, self.enums)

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


def _names(frame: pd.DataFrame) -> list[Name]:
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
            keys.append(column.name)
    if keys:
        warnings.warn(
            f"identifiers or free text in {', '.join(map(repr, keys))} are not learned: samples "
            "get made-up values, and never a real one. If such a column is data, give its kind "
            f"(category or count). {options(keys[0], 'category')}",
            stacklevel=3,
        )
