"""Columns of numbers, typed or written as text."""

from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from .column import Ordered, without_strays
from .distinct import Cells, Distinct
from .errors import ColumnError
from .grid import EXACT_INTEGERS, Grid
from .number_format import NumberFormat, matches
from .storage import Storage


@dataclass
class Number(Ordered):
    """A cell is the number itself: 12% is 12, and $0.50 is 0.5."""

    kind = "number"

    # How text or Decimal values are written.
    format: NumberFormat | None

    @classmethod
    def of(cls, distinct: Distinct, read: tuple[NumberFormat, Cells] | None = None) -> Self:
        """`read` is the format of its texts and their numbers, if they are known already."""
        format, markers = None, list[str]()
        if distinct.content == "number" and len(distinct):
            numbers = distinct.values.to_numpy(float)
            if isinstance(distinct.values.iloc[0], Decimal):
                places = min(
                    -value.as_tuple().exponent for value in distinct.values[np.isfinite(numbers)]
                )
                format = NumberFormat(least_places=max(0, places))
        else:
            format, numbers = read or NumberFormat.of(distinct.texts)
            distinct, numbers, markers = without_strays(distinct, numbers, "number")
        if np.isinf(numbers).any():
            raise ColumnError(
                f"holds infinity: {distinct.first(np.isinf(numbers))}; empty those cells"
            )
        storage = Storage.of(distinct)
        if distinct.content not in ("number", "text", "mixed"):
            storage = storage.as_type("object")
        grid = _grid(numbers, distinct.rows, storage)
        return cls(distinct.name, storage, grid, markers, format)

    @property
    def is_whole(self) -> bool:
        return self.grid.decimals == 0

    @property
    def decimals(self) -> int | None:
        """The fixed decimal places of a column of floats."""
        return None if self.format else self.grid.decimals

    def _read(self, distinct: Distinct) -> Cells:
        if distinct.content in ("number", "boolean"):
            values = distinct.values.to_numpy()
            # A float32 0.1 stands for 0.1, which its text keeps and a wider float does not.
            is_narrow = values.dtype == np.float32 and self.grid.precision == "float64"
            return self.grid.cleaned((values.astype(str) if is_narrow else values).astype(float))
        return self.grid.cleaned((self.format or NumberFormat()).read(distinct.texts))

    def _write(self, cells: Cells) -> pd.Series:
        if self.format:
            return self.storage.restored(self.format.write(cells))
        if self.storage.plain == "object":
            return pd.Series([*map(int, cells)], dtype=object)
        return pd.Series(cells.astype(self.storage.plain))

    def _show(self, cell: Cells) -> str:
        return (self.format or NumberFormat()).write(cell)[0]

    def summary(self) -> str:
        phrase = self.kind
        if self.step not in (0, 1) or (self.step and self.kind == "number"):
            step = np.format_float_positional(self.step, trim="-")
            is_fraction = self.grid.decimals is None
            phrase += (
                f" in steps of {f'{self.grid.stride}/{self.grid.scale}' if is_fraction else step}"
            )
        if self.format and self.format != NumberFormat() and not self.storage.objects:
            example = round(1200.5 if self.format.group else 12.5, self.grid.decimals)
            phrase += f", written like {self.show(example)}"
        return phrase


@dataclass
class Count(Number):
    """Whole numbers."""

    kind = "count"

    @classmethod
    def like(cls, number: Number) -> Self:
        if not number.is_whole:
            raise ColumnError("has numbers that are not whole", "number")
        return cls(**vars(number))


def rounded_values(distinct: Distinct, number: Number, numbers: Cells) -> NDArray[np.bool_]:
    """Which values are whole numbers whose last digits their floats, `numbers`, may lack."""
    is_large = np.abs(numbers) >= EXACT_INTEGERS
    if distinct.values.dtype.kind == "f" or not is_large.any():
        return np.zeros(len(numbers), bool)
    if distinct.content == "number" or not number.format:
        return is_large
    return is_large & ~matches(distinct.texts, rf"[{number.format.mark}]\d|\d[eE][-+]?\d")


def _grid(numbers: Cells, rows: int, storage: Storage) -> Grid:
    """Within what the dtype can hold."""
    precision = storage.plain if storage.plain in ("float16", "float32") else "float64"
    grid = Grid.of(numbers, rows, precision)
    if "int" in storage.plain:
        limits = np.iinfo(storage.plain)
        # The largest 64-bit integer rounds up to a float that is out of range.
        high = float(limits.max if limits.max < EXACT_INTEGERS else np.nextafter(limits.max, 0))
        return replace(grid, stride=grid.stride or 1, low=float(limits.min), high=high)
    if (arrow := storage.arrow_type) is not None and pa.types.is_decimal(arrow):
        high = (10 ** min(arrow.precision, 15) - 1) / 10**arrow.scale
        high = max(high, 0.999 * 10.0 ** (arrow.precision - arrow.scale))
        if not grid.stride:
            grid = Grid(scale=10 ** max(0, arrow.scale), stride=1)
        return replace(grid, low=-high, high=high)
    return grid
