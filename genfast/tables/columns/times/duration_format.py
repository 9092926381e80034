"""Durations written as text: 1:02:03, 2 days 03:04:05, 1h 30m, PT1H30M."""

import itertools
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from ..distinct import Cells, sample_of
from .seconds import DAY, to_seconds

_CLOCK = r"\d+:[0-5]\d(?::[0-5]\d)?(?:\.\d+)?"
_AMOUNT = r"\d+(?:\.\d+)? ?(?:d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)"
_ISO = r"P(?:\d+D)?T?(?:\d+H)?(?:\d+M)?(?:\d+(?:\.\d+)?S)?"
_DURATION = rf"-?(?:(?:\d+ days?,? \+?)?{_CLOCK}|(?:{_AMOUNT},? ?)+|{_ISO})"
_SIZES = {"d": DAY, "h": 3600, "m": 60, "s": 1}
_LIBRARIES: dict[str, Callable[[pd.Timedelta], str]] = {
    "pandas": str,
    "python": lambda duration: str(duration.to_pytimedelta()),
    "iso": pd.Timedelta.isoformat,
}


@dataclass
class DurationFormat:
    """As a library writes it, or else `prefix` and then an amount and a label for each size."""

    library: str | None = None
    prefix: str = ""
    sizes: list[int] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    widths: list[int] = field(default_factory=list)
    places: int = 0
    skips_zeros: bool = False

    @classmethod
    def of(cls, texts: pd.Series) -> tuple[Self, Cells] | None:
        """The format of most of the texts, and their seconds, with NaN for any that do not fit."""
        sample = sample_of(texts)
        seconds = read_durations(sample)
        if np.isnan(seconds).all():
            return None
        sample, seconds = sample[~np.isnan(seconds)].tolist(), seconds[~np.isnan(seconds)]
        formats = [*cls._like(sample), *map(cls, _LIBRARIES)]
        best = max(formats, key=lambda f: sum(map(str.__eq__, f.write(seconds), sample)))
        return best, read_durations(texts)

    @classmethod
    def _like(cls, sample: list[str]) -> Iterator[Self]:
        """The formats with the fields that these texts have."""
        parts = [re.split(r"(\d[\d.]*)", text.lstrip("-")) for text in sample]
        fields: dict[int, str] = {}
        for part in parts:
            clock = [3600, 60, 1]
            for label in part[:0:-2]:
                size = _SIZES.get(label.strip().lower()[:1]) or clock.pop()
                fields[size] = max(label, fields.get(size, ""), key=len)
        prefix, sizes = max(parts, key=len)[0], sorted(fields, reverse=True)
        labels = [fields[size] for size in sizes]
        places = max(len(amount.partition(".")[2]) for part in parts for amount in part[1::2])
        for first, rest, skips in itertools.product((1, 2), (2, 1), (False, True)):
            widths = [first] + [rest] * (len(sizes) - 1)
            yield cls(None, prefix, sizes, labels, widths, places, skips)

    @property
    def resolution(self) -> float:
        return self.sizes[-1] / 10**self.places if self.sizes else 0.0

    def write(self, seconds: Cells) -> list[str]:
        if self.library:
            durations = pd.to_timedelta(np.rint(seconds * 1e6).astype("m8[us]"))
            return [*map(_LIBRARIES[self.library], durations)]
        return [*map(self._written, seconds.tolist())]

    def _written(self, seconds: float) -> str:
        ticks, fields = round(abs(seconds) / self.resolution), list[str]()
        for size, label, width in zip(self.sizes, self.labels, self.widths, strict=True):
            amount, ticks = divmod(ticks, round(size / self.resolution))
            fraction = f".{ticks:0{self.places}}" if self.places and size == self.sizes[-1] else ""
            is_zero = not amount and not (fraction and ticks)
            if not (self.skips_zeros and is_zero) or (size == self.sizes[-1] and not fields):
                fields.append(f"{amount:0{width}}{fraction}{label}")
            elif label.endswith("T"):
                fields.append("T")
        return ("-" if seconds < 0 else "") + self.prefix + "".join(fields).rstrip(" ,T")


def read_durations(texts: pd.Series) -> Cells:
    """NaN for text that is none. 12:30 is minutes and seconds."""
    fits = (texts.str.fullmatch(_DURATION) & texts.str.contains(r"\d")).to_numpy(bool)
    # pandas reads neither mm:ss, nor ISO 8601 with long fields, nor every plural.
    plain = texts[fits].str.replace("[PT]", "", regex=True).str.lower()
    is_short = plain.str.fullmatch(r"-?\d+:\d\d(?:\.\d+)?").to_numpy(bool)
    plain = plain.mask(is_short, plain.str.replace(":", "m ", regex=False) + "s")
    plain = plain.str.replace(r"(min|sec|hr)s", r"\1", regex=True)
    seconds = np.full(len(texts), np.nan)
    with warnings.catch_warnings():
        # pandas would rather see days as "D".
        warnings.simplefilter("ignore")
        seconds[fits] = to_seconds(
            pd.to_timedelta(plain.to_numpy(object), errors="coerce").to_numpy()
        )
    return seconds
