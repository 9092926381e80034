"""Dates whose steps differ in length: months, weekdays, and days across daylight saving."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ..distinct import Cells
from ..grid import Grid
from .seconds import DAY, counted, from_seconds, in_words, to_seconds

_MONTH = 2_629_746
# With fewer dates, the same day of the month or the lack of weekends could be chance.
_LEAST_MONTHS, _LEAST_WEEKDAYS = 3, 21
# 1970 began on a Thursday.
_MONDAY = -3


@dataclass
class Calendar:
    """Each date is `shift` seconds after the start of a `unit` whose number lies on `grid`."""

    unit: str
    shift: float
    grid: Grid

    @classmethod
    def of(cls, clock: Cells, rows: int) -> Self | None:
        """`clock` holds distinct local times, as seconds since 1970."""
        if np.ptp(clock % DAY):
            return None
        months = from_seconds(clock, "M8[s]").astype("M8[M]")
        # Days count from the month's start, or back from its end.
        for numbers in months, months + 1:
            shifts = clock - to_seconds(numbers.astype("M8[s]"))
            is_telling = len(clock) >= _LEAST_MONTHS or shifts[0] in (0, -DAY)
            if is_telling and not np.ptp(shifts) and abs(shifts[0]) < 28 * DAY:
                grid = Grid.of(numbers.astype(float), rows, units=[12] if len(clock) > 1 else [])
                return cls("month", float(shifts[0]), grid)
        weekdays = np.unique((clock // DAY - _MONDAY) % 7)
        if len(clock) >= _LEAST_WEEKDAYS and weekdays.tolist() == [0, 1, 2, 3, 4]:
            return cls("weekday", float(clock[0] % DAY), Grid(stride=1))
        return None

    @property
    def step(self) -> float:
        return float(self.grid.stride * (_MONTH if self.unit == "month" else DAY))

    def snap(self, clock: Cells) -> Cells:
        if self.unit == "month":
            # No month starts more than three days from where months of even length would.
            numbers = self.grid.snap((clock - self.shift) / _MONTH).astype(np.int64)
            return to_seconds(numbers.astype("M8[M]").astype("M8[s]")) + self.shift
        weeks, days = np.divmod((clock - self.shift) / DAY - _MONDAY + 1, 7)
        return (7 * weeks + np.rint(days - 1).clip(0, 4) + _MONDAY) * DAY + self.shift


def step_in_words(calendar: Calendar | None, step: float) -> str:
    return counted(calendar.grid.stride, calendar.unit) if calendar else in_words(step)


def to_clock(instants: Cells, zone: str | None) -> Cells:
    """What the clocks of a zone show at these instants."""
    return to_seconds(in_zone(instants, zone).tz_localize(None).to_numpy()) if zone else instants


def from_clock(clock: Cells, zone: str | None) -> Cells:
    """A time that happens twice is the first, and one that is skipped is the next that happens."""
    if not zone:
        return clock
    first = np.ones(len(clock), bool)
    local = in_zone(clock, None).tz_localize(zone, ambiguous=first, nonexistent="shift_forward")
    return to_seconds(local.tz_convert(None).to_numpy())


def in_zone(instants: Cells, zone: str | None) -> pd.DatetimeIndex:
    index = pd.DatetimeIndex(from_seconds(instants, "M8[us]"))
    return index.tz_localize("UTC").tz_convert(zone) if zone else index
