"""Between NumPy's times and float64 seconds."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..distinct import Cells
from ..grid import EXACT_INTEGERS, Grid

DAY = 86_400
UNITS = {"day": DAY, "hour": 3600, "minute": 60, "second": 1}
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def to_seconds(times: NDArray[Any]) -> Cells:
    """Nanoseconds are rounded to microseconds where a float cannot hold them. NaT is NaN."""
    ticks, per_second = times.view(np.int64), _PER_SECOND[np.datetime_data(times.dtype)[0]]
    seconds = ticks / per_second
    if per_second == 10**9:
        seconds = np.where(np.abs(ticks) < EXACT_INTEGERS / 8, seconds, (ticks + 500) // 1000 / 1e6)
    return np.where(np.isnat(times), np.nan, seconds)


def from_seconds(seconds: Cells, dtype: str) -> NDArray[Any]:
    """The reverse of `to_seconds`, as datetime64 or timedelta64."""
    per_second = _PER_SECOND[np.datetime_data(dtype)[0]]
    finest = np.where(np.abs(seconds) < EXACT_INTEGERS / 8e9, per_second, min(per_second, 10**6))
    whole = np.floor(np.nan_to_num(seconds))
    parts = np.rint(np.nan_to_num(seconds - whole) * finest).astype(np.int64)
    ticks = whole.astype(np.int64) * per_second + parts * (per_second // finest)
    return np.where(np.isnan(seconds), np.iinfo(np.int64).min, ticks).view(dtype)


def grid_of(seconds: Cells, rows: int, low: float, high: float) -> Grid:
    grid = Grid.of(seconds, rows, units=[*UNITS.values()])
    if not grid.stride or grid.noise or grid.decimals is None:
        grid = Grid(scale=10**6 if np.abs(seconds).max() > 1e6 else 10**9, stride=1)
    grid.low, grid.high = min(low, float(seconds.min())), max(high, float(seconds.max()))
    return grid


def in_words(step: float) -> str:
    units = {"week": 7 * DAY, **UNITS}
    unit = next((unit for unit, size in units.items() if step % size == 0), "second")
    return counted(step / units[unit], unit)


def counted(count: float, unit: str) -> str:
    return f"{np.format_float_positional(count, trim='-')} {unit}{'' if count == 1 else 's'}"
