"""What every kind of column does, and what those with an order have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, is_dataclass
from typing import Any, ClassVar, Self, get_args, get_type_hints

import numpy as np
import pandas as pd

from .distinct import Cells, Distinct, Name
from .errors import ColumnError
from .grid import Grid
from .storage import Storage


@dataclass
class Column(ABC):
    """Turns a column's values into float64 cells, with NaN for an empty one, and back."""

    kind: ClassVar[str]
    # Whether cells are amounts, and whether they only say that a made-up value goes there.
    is_ordered: ClassVar[bool] = False
    is_invented: ClassVar[bool] = False

    name: Name
    storage: Storage

    def encode(self, series: pd.Series) -> Cells:
        """The values may be typed or text, whichever they were in training."""
        try:
            return self.cells_of(Distinct.of(series, self.name))
        except ColumnError as error:
            raise ValueError(f"the column {self.name!r} {error}") from None

    def parse(self, value: object) -> float:
        """The cell for a value that a user gave."""
        if value is None or (isinstance(value, str) and not value):
            return np.nan
        try:
            return float(self.cells_of(Distinct.of(pd.Series([value]), self.name))[0])
        except ColumnError:
            raise self._refusal(value) from None

    def _refusal(self, value: object) -> ValueError:
        return ValueError(f"the column {self.name!r} cannot hold {value!r} ({self.summary()})")

    @abstractmethod
    def cells_of(self, distinct: Distinct) -> Cells:
        """Each row's cell."""

    @abstractmethod
    def decode(self, cells: Cells, rng: np.random.Generator) -> pd.Series:
        """In the column's own dtype and format."""

    @abstractmethod
    def show(self, cell: float) -> str:
        """As a user would write it. An empty cell is empty text."""

    @abstractmethod
    def summary(self) -> str:
        """How the column was read, in a phrase."""

    def describe(self) -> dict[str, Any]:
        return {"kind": self.kind, **asdict(self)}

    @classmethod
    def from_description(cls, about: Mapping[str, Any]) -> Self:
        return _rebuilt(cls, about)


@dataclass
class Ordered(Column):
    """Numbers, dates or durations, whose cells are in natural units and lie on a grid."""

    is_ordered = True

    grid: Grid
    # Text that counts as an empty cell, besides the usual markers.
    markers: list[str]

    @property
    def step(self) -> float:
        """The usual distance between neighbours on the grid, or 0 if there is none."""
        return self.grid.step

    def snap(self, cells: Cells) -> Cells:
        """The nearest cells on the grid that the dtype can hold."""
        return self.grid.snap(cells)

    def cells_of(self, distinct: Distinct) -> Cells:
        distinct = distinct.without_markers(self.markers)
        cells = self._read(distinct) if len(distinct) else np.empty(0)
        if (unread := ~np.isfinite(cells)).any():
            noun = "number" if self.kind == "count" else self.kind
            raise ColumnError(f"holds {distinct.first(unread)}, which is not a {noun}")
        return distinct.spread(cells)

    def decode(self, cells: Cells, rng: np.random.Generator) -> pd.Series:
        codes, distinct = pd.factorize(self.snap(cells))
        return self.storage.build(self._write(distinct), codes).rename(self.name)

    def show(self, cell: float) -> str:
        return "" if np.isnan(cell) else self._show(np.array([cell], float))

    def _show(self, cell: Cells) -> str:
        return str(self._write(cell).iloc[0])

    @abstractmethod
    def _read(self, distinct: Distinct) -> Cells:
        """Each value's cell, or NaN if it is not of this kind."""

    @abstractmethod
    def _write(self, cells: Cells) -> pd.Series:
        """The values of cells that are not empty."""


def without_strays(
    distinct: Distinct, cells: Cells, noun: str
) -> tuple[Distinct, Cells, list[str]]:
    """Empties the values that have no cell, in a column that was declared to hold a `noun`.

    Also returns the other values' cells, and the texts that were emptied.
    """
    strays = np.isnan(cells)
    if strays.all():
        raise ColumnError(f"holds no {noun}, but {distinct.first(strays)}", "category")
    if not strays.any():
        return distinct, cells, []
    distinct.note(
        f"has text that is not a {noun}, such as {distinct.first(strays)}; such cells count as "
        f"empty ({distinct.counts[strays].sum():,} of them)"
    )
    return distinct.only(~strays), cells[~strays], distinct.texts[strays].tolist()


def _rebuilt(cls: Any, about: Mapping[str, Any]) -> Any:
    """The reverse of `dataclasses.asdict`."""
    hints, values = get_type_hints(cls), {}
    for name in (field.name for field in fields(cls)):
        parts = [hint for hint in (hints[name], *get_args(hints[name])) if is_dataclass(hint)]
        values[name] = _rebuilt(parts[0], about[name]) if parts and about[name] else about[name]
    return cls(**values)
