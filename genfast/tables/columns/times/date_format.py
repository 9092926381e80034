"""Dates and times written as text. pandas parses them; this finds the format and writes it."""

import datetime as dt
import itertools
import re
import warnings
import zoneinfo
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ..distinct import Cells, Distinct, sample_of
from ..errors import ColumnError
from ..storage import zone_name
from .calendar import from_clock, in_zone, to_clock
from .seconds import DAY, to_seconds

# pandas guesses neither times of day nor years of two digits.
_TIMES = ["%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p"]
_DAYS = [
    *(mark.join(order) for mark in "/-." for order in (("%m", "%d", "%y"), ("%d", "%m", "%y"))),
    *("%m/%d/%Y", "%d/%m/%Y", "%d-%b-%y", "%d %b %y", "%b %d, %Y", "%B %d, %Y", "%Y-%m-%d"),
    *("%b %Y", "%B %Y", "%b-%Y", "%b-%y", "%m/%Y", "%Y/%m"),
]
_UNGUESSED = [*_TIMES, *_DAYS, *map(" ".join, itertools.product(_DAYS, _TIMES))]
# Other ways to write a field: unpadded, in another case, or an offset as +01:00, +01 or Z.
_VARIANTS = {f"%{field}": [f"%-{field}"] for field in "dmHI"}
_VARIANTS |= {f"%{field}": [f"%^{field}", f"%_{field}"] for field in "bBp"}
_VARIANTS |= {"%z": ["%:z", "%2z", "Z"], "%f": [f"%{digits}f" for digits in (1, 2, 3, 4, 5, 7, 9)]}
_FIELD = re.compile(r"(%[-^_:\d]?.)")
# The attribute of a date that settles each field's text.
_DEPENDS = {"year": "Yy", "month": "mbB", "day": "d", "hour": "HIp", "minute": "M", "second": "S"}
_DEPENDS |= {"microsecond": "f", "day_of_week": "aA"}
# Many zones have the same rules, so the best known are tried first.
_LIKELY_ZONES = ["Europe/London", "Europe/Berlin", "America/New_York", "America/Chicago"]
_LIKELY_ZONES += ["America/Denver", "America/Los_Angeles", "Europe/Athens", "Australia/Sydney"]
# strptime reads two digits as a year from 1969 to 2068, and a pattern may name another first year.
_FIRST_YEAR, _FROM = 1969, re.compile(r" from (1[7-9]\d\d|20\d\d)$")
# A date further ahead than this may just as well lie in the last century. So may any date ahead
# among births, or among dates of that century.
_YEARS_AHEAD = 10
_BIRTH_NAME = re.compile(r"(?i)birth|born|gebur|naiss|nacim|nasci|(?<![a-z])(dob|bday)")


@dataclass
class DateFormat:
    # In strptime's notation, and the same with the variants that the column uses.
    pattern: str
    written: str

    @classmethod
    def of(cls, distinct: Distinct, pattern: str | None = None) -> tuple[Self, Cells] | None:
        """The format of most of the texts, and their seconds, with NaN for any that do not fit."""
        sample = sample_of(distinct.texts)
        patterns = [pattern] if pattern else _patterns(sample)
        formats = [cls(pattern, _FROM.sub("", pattern)) for pattern in patterns]
        fits = [np.isfinite(format.read(sample)).sum() for format in formats]
        if not any(fits):
            return None
        best, *rivals = (f for f, fit in zip(formats, fits, strict=True) if fit == max(fits))
        seconds = best.read(distinct.texts)
        for rival in (r for r in rivals if r.pattern == _swapped(best.pattern)):
            other = rival.read(distinct.texts)
            lead = np.isfinite(other).sum() - np.isfinite(seconds).sum()
            if lead > 0:
                return rival, other
            differ = np.abs(other - seconds) > 0
            if not lead and differ.any() and np.isfinite(other).mean() > 0.5:
                raise ColumnError(
                    f"holds dates such as {distinct.first(differ)}, and none shows whether the day "
                    "or the month comes first",
                    *(f"date:{format.pattern}" for format in (rival, best)),
                )
        return best, seconds

    @property
    def is_time_of_day(self) -> bool:
        return not re.search("%[YymbBdjxc]", self.pattern)

    @property
    def has_zone(self) -> bool:
        return "%z" in self.pattern.lower()

    @property
    def first_year(self) -> int:
        """Of the hundred that two digits can mean."""
        named = _FROM.search(self.pattern)
        return int(named[1]) if named else _FIRST_YEAR

    def require_century(self, distinct: Distinct, seconds: Cells) -> None:
        if "%y" not in self.pattern or _FROM.search(self.pattern):
            return
        year, years = dt.date.today().year, in_zone(seconds, None).year
        is_past = _BIRTH_NAME.search(str(distinct.name)) or (years < 2000).any()
        if (is_late := years > year + (0 if is_past else _YEARS_AHEAD)).any():
            raise ColumnError(
                f"holds {distinct.first(is_late)}, whose century is unclear. Name the earliest "
                "year that two digits can mean",
                *(f"date:{self.pattern} from {first}" for first in (year - 99, 2000)),
            )

    def read(self, texts: pd.Series) -> Cells:
        """Instants if the format has a zone, and else local times. NaN for other text."""
        seconds = parsed(texts, _FROM.sub("", self.pattern))
        if "%y" in self.pattern and self.first_year != _FIRST_YEAR:
            seconds = _from_year(seconds, self.first_year)
        # ISO 8601 leaves out a time or a fraction that is zero.
        if self.pattern.startswith("%Y-%m-%d") and (unread := np.isnan(seconds)).any():
            rest = texts[unread]
            is_alike = rest.str.match(r"\d{4}-\d\d-\d\d") & (has_offset(rest) == self.has_zone)
            is_alike &= "%H" in self.pattern
            seconds[unread] = np.where(is_alike.to_numpy(bool), parsed(rest, "ISO8601"), np.nan)
        return seconds % DAY if self.is_time_of_day else seconds

    def write(self, seconds: Cells, zone: str | None) -> pd.Series:
        dates = in_zone(seconds, zone)
        clock = dates.tz_localize(None)
        texts = np.full(len(dates), "", object)
        for part in filter(None, _FIELD.split(self.written)):
            if not _FIELD.fullmatch(part):
                texts += part
                continue
            attribute = next((a for a, fields in _DEPENDS.items() if part[-1] in fields), None)
            keys = getattr(clock, attribute) if attribute else clock.asi8
            keys = keys - dates.asi8 if part[-1] in "zZ" else keys
            _, firsts, codes = np.unique(keys, return_index=True, return_inverse=True)
            texts += np.array([_field(date, part) for date in dates[firsts]], object)[codes]
        return pd.Series(texts, dtype=object)

    def zone_of(self, distinct: Distinct, seconds: Cells, may_convert: bool) -> str | None:
        """A time zone that gives each text the offset that it has, or else the commonest offset."""
        if not self.has_zone:
            return None
        texts = distinct.texts
        suffixes = texts.str.replace(r"^.*?(Z|[-+]\d\d:?\d*|[A-Za-z/_]+)$", r"\1", regex=True)
        codes = pd.factorize(suffixes)[0]
        stamps = [self._stamp(text) for text in texts.iloc[np.unique(codes, True)[1]]]
        offsets = np.array([stamp.utcoffset().total_seconds() for stamp in stamps])[codes]
        usual = stamps[np.bincount(codes).argmax()]
        if np.ptp(offsets):
            for zone in [*_LIKELY_ZONES, *sorted(zoneinfo.available_timezones())]:
                # One date for each offset rules out nearly every zone.
                is_like = all(s.tz_convert(zone).utcoffset() == s.utcoffset() for s in stamps)
                if is_like and (np.rint(to_clock(seconds, zone) - seconds) == offsets).all():
                    return zone
            if not may_convert:
                raise ColumnError(
                    "has the offsets of several time zones, and samples can have only one. Move "
                    "the offsets to a column of their own, or declare the kind date, which "
                    f"converts every time to {usual:%z}",
                    "date",
                )
        return zone_name(dt.timezone(usual.utcoffset())) if usual.utcoffset() else "UTC"

    def _stamp(self, text: str) -> pd.Timestamp:
        stamp = pd.to_datetime(text, format=_FROM.sub("", self.pattern), errors="coerce")
        return pd.Timestamp(text) if stamp is pd.NaT else stamp

    def styled(self, texts: pd.Series, seconds: Cells, zone: str | None) -> Self:
        """With the variants of its fields that give back most of the texts."""
        sample = sample_of(texts.reset_index(drop=True), 100)
        fields = [field for field in _VARIANTS if field in self.pattern]

        def likeness(format: Self) -> int:
            pairs = zip(format.write(seconds[sample.index], zone), sample, strict=True)
            # By their runs of digits and letters, so that each field counts by itself.
            split = re.compile(r"\d+|[^\W\d]+|\W").findall
            return -sum(len(set(enumerate(split(a))) ^ set(enumerate(split(b)))) for a, b in pairs)

        best = self
        for field in fields:
            variants = [v for v in _VARIANTS[field] if v != "Z" or zone == "UTC"]
            others = (replace(best, written=best.written.replace(field, v)) for v in variants)
            best = max([best, *others], key=likeness)
        # Where no text shows whether the day is padded, it goes with the month, and the reverse.
        if re.search("%-[dm]", best.written):
            for field in "dm":
                other = replace(best, written=best.written.replace(f"%{field}", f"%-{field}"))
                best = max([other, best], key=likeness)
        return best


def parsed(texts: pd.Series, pattern: str) -> Cells:
    """Seconds since 1970, as if text without an offset were in UTC."""
    try:
        dates = pd.to_datetime(texts, format=pattern, errors="coerce", utc=True, cache=False)
    except (ValueError, re.error) as error:
        raise ColumnError(f"cannot be read with the format {pattern!r}: {error}", "date") from None
    # pandas reads "now" and "today" in any format.
    has_digit = texts.str.contains(r"\d").to_numpy(bool)
    return np.where(has_digit, to_seconds(dates.dt.tz_localize(None).to_numpy()), np.nan)


def _from_year(seconds: Cells, first: int) -> Cells:
    """The same dates, moved by whole centuries into the one that starts with the year `first`."""
    dates = pd.Series(in_zone(seconds, None))
    for centuries, own in dates.groupby((dates.dt.year - first) // 100):
        dates[own.index] = own - pd.DateOffset(years=100 * int(centuries))
    return to_seconds(dates.to_numpy())


def has_offset(texts: pd.Series) -> pd.Series:
    return texts.str.contains(r":\d\d(?:\.\d+)? ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)$")


def read_any(texts: pd.Series, zone: str | None) -> Cells:
    """Seconds of ISO 8601 dates, which are in `zone` unless they have an offset."""
    seconds = parsed(texts, "ISO8601")
    return np.where(has_offset(texts).to_numpy(bool), seconds, from_clock(seconds, zone))


def _patterns(sample: pd.Series) -> list[str]:
    """Those that some of the texts fit, the most detailed first."""
    dated = sample[
        sample.str.contains(r"\d[-/.: ]\w|[a-zA-Z][- ]\d|^\d{8}") & (sample.str.len() < 48)
    ]
    by_length = sorted(dated, key=len, reverse=True)
    found = (p for text in by_length[:: len(by_length) // 4 + 1] for p in _guesses(text))
    patterns = [q for p in found for q in (p, _swapped(p))]
    return [*dict.fromkeys(patterns)]


def _guesses(text: str) -> Iterator[str]:
    # An abbreviation such as EST names no one zone, so it is kept as text.
    if zoned := re.fullmatch(r"(.*)( (?!GMT)[A-Z]{2,3}T)", text):
        yield from (pattern + zoned[2] for pattern in _guesses(zoned[1]))
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        guess = guess_datetime_format(text) or ""
    is_date = "%Y" in guess and re.search("%[mbB]", guess) and not re.search(r"\d", guess)
    if is_date and not re.search("(?i)[ap]m", guess):
        yield guess
        # May is its own abbreviation.
        yield guess.replace("%B", "%b")
        return
    for pattern in _UNGUESSED:
        if pattern.count(":") == text.count(":"):
            try:
                dt.datetime.strptime(text, pattern)
            except ValueError:
                continue
            yield pattern


def _swapped(pattern: str) -> str:
    """With day and month exchanged. A date that starts with the year always has the month next."""
    return re.sub(r"^(%[dm])(.)(%[dm])", r"\3\2\1", pattern)


def _field(date: pd.Timestamp, field: str) -> str:
    text, flag = date.strftime(f"%{field[-1]}"), field[1:-1]
    if flag.isdigit():
        # An offset's sign is no digit.
        return text[: int(flag) + 1] if field[-1] == "z" else text.ljust(9, "0")[: int(flag)]
    variants = {"-": text.removeprefix("0"), "^": text.upper(), "_": text.lower()}
    variants[":"] = f"{text[:3]}:{text[3:]}"
    return variants.get(flag, text.zfill(4) if field == "%Y" else text)
