"""The evenly spaced values that a column keeps to."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np

from .distinct import Cells

EXACT_INTEGERS = 2.0**53
_MOST_DECIMALS, _MOST_PARTS = 12, 3600
# Sums and products of decimals are off by about this share of the largest value, as 0.1 + 0.2 is.
_NOISE = 2e-15
# With more steps than this, any value might lie on one by chance.
_MOST_TICKS = {"float16": 2.0**11, "float32": 2.0**24, "float64": 2.0**50, "noisy": 1e11}
_LEAST_VALUES, _LEAST_ODDS, _ROWS_THAT_WOULD_SHOW = 4, 100, 10


@dataclass
class Grid:
    """The values (offset + i × stride) / scale from `low` to `high`; all of them if stride is 0."""

    scale: int = 1
    stride: int = 0
    offset: int = 0
    low: float = -np.finfo(float).max.item()
    high: float = np.finfo(float).max.item()
    # The float type that holds the values, and how far off the grid their rounding errors go.
    precision: str = "float64"
    noise: float = 0.0

    @classmethod
    def of(
        cls, values: Cells, rows: int, precision: str = "float64", units: Sequence[int] = ()
    ) -> Self:
        """The coarsest grid that `rows` rows with these values give evidence for.

        `units` are steps that need no evidence, such as a day, from the coarsest down.
        """
        values, most = np.unique(values), float(np.finfo(precision).max)
        largest = np.abs(values).max()
        for scale in _scales(values):
            if largest >= (_MOST_TICKS[precision] / scale if scale > 1 else EXACT_INTEGERS):
                continue
            ticks = np.rint(values * scale)
            error = np.abs((ticks / scale).astype(precision) - values).max()
            noise = float(_NOISE * largest) if largest * scale < _MOST_TICKS["noisy"] else 0.0
            if error <= noise:
                whole = np.unique(ticks).astype(np.int64)
                unit = next((u * scale for u in units if not (whole % (u * scale)).any()), 1)
                stride = unit * _common_stride(whole // unit, rows)
                offset = int(whole[0] % stride)
                return cls(scale, stride, offset, -most, most, precision, noise if error else 0.0)
        return cls(low=-most, high=most, precision=precision)

    @property
    def step(self) -> float:
        return self.stride / self.scale

    @property
    def decimals(self) -> int | None:
        """The decimal places that its values need, if they end."""
        places = (d for d in range(_MOST_DECIMALS + 1) if 10**d % self.scale == 0)
        return next(places, None) if self.stride else None

    def snap(self, cells: Cells) -> Cells:
        cells = self._nearest(np.clip(cells, self.low, self.high))
        if self.stride:
            beyond = (cells > self.high).astype(float) - (cells < self.low)
            cells = self._nearest(cells - beyond * self.step) if beyond.any() else cells
        if self.precision == "float64":
            return cells
        return self._nearest(cells.astype(self.precision).astype(float))

    def cleaned(self, values: Cells) -> Cells:
        """Without the error of their float type or of arithmetic, but otherwise where they were."""
        with np.errstate(over="ignore", invalid="ignore"):
            held, near = values.astype(self.precision), self._nearest(values)
            is_near = np.abs(near.astype(self.precision) - held) <= self.noise
        return np.where(is_near, near if self.stride else held, values)

    def _nearest(self, cells: Cells) -> Cells:
        if not self.stride:
            return cells
        with np.errstate(over="ignore"):
            ticks = np.rint((cells * self.scale - self.offset) / self.stride) * self.stride
        # Floats so large are further apart than the grid's values.
        return np.where(np.abs(ticks) < EXACT_INTEGERS, (ticks + self.offset) / self.scale, cells)


def _scales(values: Cells) -> list[int]:
    """Powers of ten, and the denominator of a step such as 1/3."""
    scales = [10**places for places in range(_MOST_DECIMALS + 1)]
    if len(values) >= _LEAST_VALUES and np.abs(values).max() < EXACT_INTEGERS:
        parts = Fraction(np.diff(values).min()).limit_denominator(_MOST_PARTS).denominator
        if scales[-1] % parts:
            scales.append(parts)
    return sorted(scales)


def _common_stride(ticks: np.ndarray, rows: int) -> int:
    if len(ticks) < _LEAST_VALUES:
        return 1
    stride = int(np.gcd.reduce(np.diff(ticks)))
    # Any two values have a stride. Each further one keeps to it by chance once in `stride` times.
    is_unlikely = (len(ticks) - 2) * np.log(stride) >= np.log(_LEAST_ODDS)
    return stride if is_unlikely or rows >= _ROWS_THAT_WOULD_SHOW * len(ticks) else 1
