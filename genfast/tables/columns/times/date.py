"""Columns of dates, of times of day, or of both."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from ..column import Ordered, without_strays
from ..distinct import Cells, Distinct
from ..storage import Storage, zone_name
from .calendar import Calendar, from_clock, in_zone, step_in_words, to_clock
from .date_format import DateFormat, read_any
from .seconds import DAY, grid_of, to_seconds

# The years 1679 to 2261 fit in nanoseconds, and 1 to 9999 in Python.
_NANOSECOND_RANGE, _PYTHON_RANGE = (-9.18e9, 9.21e9), (-62_135_000_000.0, 253_402_000_000.0)
# Before 1938, some zones had offsets with seconds, which pandas cannot read.
_ZONED_RANGE = -1e9, _NANOSECOND_RANGE[1]
_EXAMPLE = 1_553_372_469.0


@dataclass
class Date(Ordered):
    """A cell is the seconds since 1970 (in UTC if there is a zone), or since midnight."""

    kind = "date"

    format: DateFormat | None
    zone: str | None
    # Whether the grid is on the zone's clocks, as midnights are, and not on UTC.
    is_local: bool = False
    calendar: Calendar | None = None

    @classmethod
    def of(
        cls,
        distinct: Distinct,
        read: tuple[DateFormat, Cells] | None = None,
        is_declared: bool = False,
    ) -> Self:
        """`read` is the format of its texts and their seconds, unless its values are dates."""
        format, markers = None, list[str]()
        if read is None and distinct.content == "date":
            seconds, zone = _typed_seconds(distinct)
        else:
            format, seconds = read or (DateFormat("", ""), np.full(len(distinct), np.nan))
            distinct, seconds, markers = without_strays(distinct, seconds, "date")
            format.require_century(distinct, seconds)
            zone = format.zone_of(distinct, seconds, may_convert=is_declared)
            format = format.styled(distinct.texts, seconds, zone)
        storage = Storage.of(distinct)
        limits = _limits(storage, format)
        column = cls(
            distinct.name, storage, grid_of(seconds, distinct.rows, *limits), markers, format, zone
        )
        if column.is_time_of_day:
            return column
        clock = np.unique(to_clock(seconds, zone))
        grid, calendar = grid_of(clock, distinct.rows, *limits), Calendar.of(clock, distinct.rows)
        local = replace(column, grid=grid, is_local=True, calendar=calendar)
        is_coarser = calendar or local.step > column.step or local.step >= DAY
        return local if is_coarser and (local.snap(seconds) == seconds).all() else column

    @property
    def is_time_of_day(self) -> bool:
        return self.format.is_time_of_day if self.format else self.storage.objects == "time"

    @property
    def step(self) -> float:
        return (self.calendar or self.grid).step

    def snap(self, cells: Cells) -> Cells:
        filled, zone = ~np.isnan(cells), self.zone if self.is_local else None
        low, high = self.grid.low, self.grid.high
        clock = to_clock(cells[filled].clip(low, high), zone)
        if self.calendar:
            clock = self.calendar.snap(clock)
            # A step back from either end of the range lies within it.
            inward = (clock < low).astype(float) - (clock > high)
            clock = self.calendar.snap(clock + inward * (self.step + 2 * DAY))
        else:
            clock = self.grid.snap(clock)
        if self.storage.plain.startswith("period"):
            clock = to_seconds(self._write(clock).dt.start_time.to_numpy())
        snapped = np.full(len(cells), np.nan)
        snapped[filled] = from_clock(clock, zone)
        return snapped

    def _read(self, distinct: Distinct) -> Cells:
        if distinct.content == "date":
            seconds, zone = _typed_seconds(distinct)
            if _are_times(distinct) != self.is_time_of_day:
                return np.full(len(distinct), np.nan)
            # Where either side has no zone, the clocks are compared.
            return seconds if zone and self.zone else from_clock(to_clock(seconds, zone), self.zone)
        texts = distinct.texts
        seconds = self.format.read(texts) if self.format else np.full(len(texts), np.nan)
        if (unread := np.isnan(seconds)).any():
            rest = "1970-01-01 " + texts[unread] if self.is_time_of_day else texts[unread]
            seconds[unread] = read_any(rest, self.zone)
        if not self.format and np.isnan(seconds).any() and (read := DateFormat.of(distinct)):
            format, found = read
            format.require_century(distinct, found)
            if format.is_time_of_day == self.is_time_of_day:
                return found if format.has_zone else from_clock(found, self.zone)
        return seconds

    def _write(self, cells: Cells) -> pd.Series:
        if self.format:
            return self.storage.restored(self.format.write(cells, self.zone).tolist())
        dates = in_zone(cells, self.zone)
        if self.storage.objects in ("date", "time"):
            return pd.Series(getattr(dates, self.storage.objects), dtype=object)
        return pd.Series(dates).astype(self.storage.plain)

    def _show(self, cell: Cells) -> str:
        if self.format:
            return self.format.write(cell, self.zone).iloc[0]
        return super()._show(cell).removesuffix(" 00:00:00")

    def summary(self) -> str:
        phrase = "time of day" if self.is_time_of_day else "date"
        phrase += f" in steps of {step_in_words(self.calendar, self.step)}"
        if self.zone:
            phrase += f", time zone {self.zone}"
        if self.format:
            example = _EXAMPLE % DAY if self.is_time_of_day else _EXAMPLE
            phrase += f", written like {self.show(example)}"
        return phrase


def _are_times(distinct: Distinct) -> bool:
    return pd.api.types.infer_dtype(distinct.values) == "time"


def _typed_seconds(distinct: Distinct) -> tuple[Cells, str | None]:
    """And their time zone."""
    values = distinct.values
    if _are_times(distinct):
        micros = [
            ((t.hour * 60 + t.minute) * 60 + t.second) * 10**6 + t.microsecond for t in values
        ]
        return np.array(micros) / 1e6, None
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.start_time
    elif values.dtype == object:
        is_zoned = getattr(values.iloc[0], "tzinfo", None) is not None
        values = (
            pd.to_datetime(values, utc=True) if is_zoned else pd.Series(np.array(values, "M8[us]"))
        )
    if values.dt.tz is None:
        return to_seconds(values.to_numpy()), None
    return to_seconds(values.dt.tz_convert(None).to_numpy()), zone_name(values.dt.tz)


def _limits(storage: Storage, format: DateFormat | None) -> tuple[float, float]:
    if format.is_time_of_day if format else storage.objects == "time":
        return 0.0, DAY - 1e-6
    if format and "%y" in format.pattern:
        years = np.array([format.first_year, format.first_year + 100]) - 1970
        start, end = to_seconds(years.astype("M8[Y]").astype("M8[s]")).tolist()
        return start, end - 1
    if format and format.has_zone:
        return _ZONED_RANGE
    # Before version 3, pandas parses text and converts periods to nanoseconds.
    is_narrow = format or "[ns" in storage.plain or storage.plain.startswith("period")
    return _NANOSECOND_RANGE if is_narrow else _PYTHON_RANGE
