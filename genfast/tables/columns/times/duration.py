"""Columns of lengths of time."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ..column import Ordered, without_strays
from ..distinct import Cells, Distinct
from ..storage import Storage
from .duration_format import DurationFormat, read_durations
from .seconds import from_seconds, grid_of, in_words, to_seconds

# About 290 years, which nanoseconds can count.
_LONGEST = 9.2e9
_EXAMPLE = 5400.0


@dataclass
class Duration(Ordered):
    """A cell is the number of seconds."""

    kind = "duration"

    format: DurationFormat | None

    @classmethod
    def of(cls, distinct: Distinct, read: tuple[DurationFormat, Cells] | None = None) -> Self:
        """`read` is the format of its texts and their seconds, unless its values are durations."""
        format, markers = None, list[str]()
        if distinct.content == "duration":
            seconds = to_seconds(distinct.values.to_numpy())
        else:
            format, seconds = read or (None, np.full(len(distinct), np.nan))
            distinct, seconds, markers = without_strays(distinct, seconds, "duration")
        grid = grid_of(seconds, distinct.rows, -_LONGEST, _LONGEST)
        if format and format.resolution > grid.step:
            format = DurationFormat("pandas")
        return cls(distinct.name, Storage.of(distinct), grid, markers, format)

    def _read(self, distinct: Distinct) -> Cells:
        if distinct.content == "duration":
            return to_seconds(distinct.values.to_numpy())
        return read_durations(distinct.texts)

    def _write(self, cells: Cells) -> pd.Series:
        if self.format:
            return self.storage.restored(self.format.write(cells))
        return pd.Series(from_seconds(cells, self.storage.plain))

    def summary(self) -> str:
        written = f", written like {self.show(_EXAMPLE)}" if self.format else ""
        return f"duration in steps of {in_words(self.step)}{written}"
