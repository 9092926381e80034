"""Numbers written as text: $1,200.50, (35.00), 12%, 1.200,5 kg."""

import re
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .distinct import Cells

_CODES = "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|BRL|MXN|ZAR|Rs\\.?|kr\\.?"
_SPACES = " \u00a0\u202f"
_GROUPS = f"'’{_SPACES}"
_CURRENCY = rf"(?:[A-Z]{{0,2}}\p{{Sc}}|{_CODES})"
# A unit may be any short word but the ending of 1st or 4th. A word in front makes a code: Room 5.
_UNIT = rf"(?:[%‰]|{_CURRENCY}|[\pL°][\pL°/²³]{{0,11}}\.?)"
_ORDINALS = ("st", "nd", "rd", "th")
_SIGN = "[-+−]?"
_MOST_PLACES = 17


def _pattern(mark: str) -> str:
    group = f"[{',' if mark == '.' else '.'}{_GROUPS}]"
    whole = rf"[1-9]\d{{0,2}}(?:{group}\d{{2,3}})*{group}\d{{3}}|\d*"
    return (
        rf"^(?P<before>\(?{_SIGN}(?:{_CURRENCY}[{_SPACES}]*)?\(?{_SIGN})(?P<whole>{whole})"
        rf"(?:[{mark}](?P<places>\d+))?(?P<exponent>(?:[eE][-+]?\d+)?)"
        rf"(?P<after>\)?(?:[{_SPACES}]?{_UNIT})?\)?)$"
    )


@dataclass
class NumberFormat:
    mark: str = "."
    group: str = ""
    # What surrounds the digits of a number below, at and above zero.
    templates: list[str] = field(default_factory=lambda: ["-{}", "{}", "{}"])
    least_places: int = 0

    @classmethod
    def of(cls, texts: pd.Series) -> tuple[Self, Cells]:
        """The format of most of the texts, and their numbers, with NaN for the others."""
        parts, mark = _split(texts, "."), "."
        # 1,200 has a thousands separator, unless other values prove that the comma is decimal.
        if parts.number.isna().any():
            other = _split(texts, ",")
            if other.number.count() > parts.number.count():
                parts, mark = other, ","
        units = parts.unit[parts.number.notna()].value_counts()
        unit = next((unit for unit in units.index if unit), "")
        # A currency or percent sign may be left off. A rare word is no unit, but a fault.
        if re.search(r"[^\W\d]", unit) and units.get("", 0) >= units[unit]:
            unit = ""
        numbers = parts.number.where(parts.unit.isin(["", unit]) & (unit not in _ORDINALS))
        parts = parts[numbers.notna()]
        if parts.empty:
            return cls(), numbers.to_numpy(float)
        groups = parts.whole.str.replace(r"\d+", "", regex=True).str[:1].value_counts().index
        found = cls(mark, next((group for group in groups if group), ""))
        found.least_places = min(int(parts.places.str.len().min()), _MOST_PLACES)
        parts = parts[parts.unit == unit]
        around = parts.before + "{}" + parts.after
        usual = [around[np.sign(parts.number) == sign].mode().tolist() for sign in (-1, 0, 1)]
        bare = re.sub(r"[-+−()]", "", around.iloc[0])
        defaults = f"-{bare}", bare, bare
        found.templates = [(own or [d])[0] for own, d in zip(usual, defaults, strict=True)]
        return found, numbers.to_numpy(float)

    def read(self, texts: pd.Series) -> Cells:
        """NaN for text that is no number, or has another unit."""
        own = re.sub(rf"[-+−(){{}}{_SPACES}]", "", self.templates[2]).lower()
        numbers = np.full(len(texts), np.nan)
        # A user may type a point where the column has commas.
        for mark in dict.fromkeys((self.mark, ".")):
            parts = _split(texts[unread := np.isnan(numbers)], mark)
            numbers[unread] = parts.number.where(parts.unit.str.lower().isin(["", own]))
        return numbers

    def write(self, numbers: Cells) -> list[str]:
        marks = str.maketrans({",": self.group, ".": self.mark})

        def written(number: float) -> str:
            digits = repr(abs(number))
            if "e" in digits:
                digits = np.format_float_positional(abs(number))
            whole, _, places = digits.partition(".")
            places = places.rstrip("0").ljust(self.least_places, "0")
            digits = f"{int(whole):,}.{places}".rstrip(".").translate(marks)
            return self.templates[(number > 0) + (number >= 0)].format(digits)

        return [*map(written, numbers.tolist())]


def _split(texts: pd.Series, mark: str) -> pd.DataFrame:
    """The parts of each text, with its `unit` and its `number`, which is NaN if it has none."""
    found = pc.extract_regex(pa.array(texts), _pattern(mark))
    columns = {f.name: pc.struct_field(found, f.name).fill_null("") for f in found.type}
    parts = pd.DataFrame({name: pd.arrays.ArrowStringArray(c) for name, c in columns.items()})
    is_number = ((parts.whole != "") | (parts.places != "")).to_numpy(bool)
    whole = parts.whole.str.replace(r"\D", "", regex=True)
    sizes = pa.array("0" + whole + "." + parts.places + parts.exponent).cast(pa.float64())
    signs = np.where(parts.before.str.contains("[-−(]").to_numpy(bool), -1, 1)
    unit = (parts.before + parts.after).str.replace(f"[-+−(){_SPACES}]", "", regex=True)
    return parts.assign(unit=unit, number=np.where(is_number, signs * np.asarray(sizes), np.nan))
