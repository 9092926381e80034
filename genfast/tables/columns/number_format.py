"""Numbers written as text: $1,200.50, (35.00), 12%, 1.200,5 kg."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .distinct import Cells
from .errors import ColumnError

# How a user names each decimal mark.
EXAMPLES = {".": "1,234.5", ",": "1.234,5"}

_CODES = "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|BRL|MXN|ZAR|Rs\\.?|kr\\.?"
_SPACES = " \u00a0\u202f"
_GROUPS = f"'’{_SPACES}"
_CURRENCY = rf"(?:[A-Z]{{0,2}}\p{{Sc}}|{_CODES})"
# A unit may be any short word but the ending of 1st or 4th. A word in front makes a code: Room 5.
_UNIT = rf"(?:[%‰]|{_CURRENCY}|[\pL°][\pL°/²³]{{0,11}}\.?)"
_ORDINALS = ("st", "nd", "rd", "th")
# A number without one of these is on another scale, and not just short of its unit.
_SCALES = ("%", "‰", "¢", "k", "K", "M", "mn", "B", "bn", "T")
_SIGN = "[-+−]?"
_SHAPE = str.maketrans("23456789", "1" * 8)


def _pattern(mark: str) -> str:
    group = f"[{',' if mark == '.' else '.'}{_GROUPS}]"
    whole = rf"[1-9]\d{{0,2}}(?:{group}\d{{2,3}})*{group}\d{{3}}|\d*"
    return (
        rf"^(?P<before>\(?{_SIGN}(?:{_CURRENCY}[{_SPACES}]*)?\(?{_SIGN})(?P<whole>{whole})"
        rf"(?:[{mark}](?P<places>\d*))?(?:[eE][-+]?\d+)?"
        rf"(?P<after>\)?(?:[{_SPACES}]?{_UNIT})?\)?)$"
    )


def matches(texts: pd.Series, pattern: str) -> NDArray[np.bool_]:
    """Whether each text holds the pattern, in the notation of Arrow's RE2."""
    found = pc.match_substring_regex(
        pa.array(texts, from_pandas=True).cast(pa.large_string()), pattern
    )
    return np.asarray(found.fill_null(False))


def decimal_marks(texts: pd.Series) -> str:
    """The decimal marks that a column's own values allow: both for 1,500 alone, and none for 15."""
    is_marked = matches(texts, r"\d[.,]|[.,]\d")
    if not is_marked.any():
        return ""
    has_digit = matches(texts, r"\d")
    point, comma = (matches(texts, _pattern(mark)) & has_digit for mark in ".,")
    if 2 * (point | comma).sum() < len(texts):
        return ""
    if point.sum() != comma.sum():
        return "." if point.sum() > comma.sum() else ","
    return ".," if (point & comma & is_marked).any() else ""


class _Spelling(NamedTuple):
    """What texts of one shape share. The sign is 0 if they are not numbers."""

    sign: int = 0
    # How many characters come before the digits, and after.
    start: int = 0
    tail: int = 0
    template: str = ""
    unit: str = ""
    group: str = ""
    places: int = 0

    @classmethod
    def of(cls, before: str, whole: str, places: str, after: str) -> Self:
        sign = -1 if re.search("[-−(]", before) else 1
        sign = sign if whole or places else 0
        template, group = f"{before}{{}}{after}", whole.strip("01")[:1]
        return cls(sign, len(before), len(after), template, _unit(template), group, len(places))


def _unit(template: str) -> str:
    return re.sub(rf"[-+−(){{}}{_SPACES}]", "", template)


@dataclass
class NumberFormat:
    mark: str = "."
    group: str = ""
    # What surrounds the digits of a number below, at and above zero.
    templates: list[str] = field(default_factory=lambda: ["-{}", "{}", "{}"])
    least_places: int = 0

    @classmethod
    def of(cls, texts: pd.Series, mark: str | None = None) -> tuple[Self, Cells]:
        """The format of most of the texts, and their numbers, with NaN for the others."""
        mark = mark or decimal_marks(texts)[:1] or "."
        parts = _split(texts, mark)
        units = parts.unit[parts.number.notna()].value_counts()
        unit = next((unit for unit in units.index if unit), "")
        # A currency may be left off. A rare word is no unit, but a fault.
        if re.search(r"[^\W\d]", unit) and units.get("", 0) >= units[unit]:
            unit = ""
        numbers = parts.number.where(parts.unit.isin(["", unit]) & (unit not in _ORDINALS))
        parts = parts[numbers.notna()]
        if parts.empty:
            return cls(), numbers.to_numpy(float)
        group = next((group for group in parts.group.value_counts().index if group), "")
        found = cls(mark, group, least_places=int(parts.places.min()))
        parts = parts[parts.unit == unit]
        usual = [parts.template[np.sign(parts.number) == s].mode().tolist() for s in (-1, 0, 1)]
        bare = re.sub(r"[-+−()]", "", parts.template.iloc[0])
        defaults = f"-{bare}", bare, bare
        found.templates = [(own or [d])[0] for own, d in zip(usual, defaults, strict=True)]
        return found, numbers.to_numpy(float)

    def read(self, texts: pd.Series) -> Cells:
        """NaN for text that is no number, or has another unit."""
        own = _unit(self.templates[2]).lower()
        numbers = np.full(len(texts), np.nan)
        # A user may type a point where the column has commas.
        for mark in dict.fromkeys((self.mark, ".")):
            parts = _split(texts[unread := np.isnan(numbers)], mark)
            units = [unit for unit in parts.unit.unique() if unit.lower() in ("", own)]
            numbers[unread] = parts.number.where(parts.unit.isin(units))
            _require_one_scale(texts[unread], parts, _unit(self.templates[2]))
        return numbers

    def write(self, numbers: Cells) -> list[str]:
        marks = str.maketrans({",": self.group, ".": self.mark})
        below, zero, above = self.templates

        def written(number: float) -> str:
            digits = repr(abs(number))
            if "e" in digits:
                digits = np.format_float_positional(abs(number))
            whole, _, places = digits.partition(".")
            places = places.rstrip("0").ljust(self.least_places, "0")
            digits = f"{int(whole):,}.{places}".rstrip(".").translate(marks)
            return (above if number > 0 else zero if number == 0 else below).format(digits)

        return [*map(written, numbers.tolist())]


def _require_one_scale(texts: pd.Series, parts: pd.DataFrame, unit: str) -> None:
    """Beside 10%, 0.84 could be 84% or 0.84%."""
    if unit not in _SCALES:
        return
    scaled, bare = parts.index[parts.unit == unit], parts.index[parts.unit == ""]
    bare = bare[parts.number[bare].abs() > 0]
    if len(scaled) and len(bare):
        raise ColumnError(
            f"holds both {texts.iloc[scaled[0]]!r} and {texts.iloc[bare[0]]!r}, whose scale is "
            f"unclear. Write all of its numbers with {unit!r}, or all without",
            "category",
        )


def _split(texts: pd.Series, mark: str) -> pd.DataFrame:
    """Each text's number, or NaN if it has none, and how that is written."""
    # Matching is slow, and a million numbers have only a few shapes.
    strings = texts.tolist()
    codes, shapes = pd.factorize(np.array([text.translate(_SHAPE) for text in strings], object))
    found = pc.extract_regex(pa.array(shapes, pa.string()), _pattern(mark)).to_pylist()
    forms = [_Spelling.of(**parts) if parts else _Spelling() for parts in found]
    digits = str.maketrans(dict.fromkeys(f".,{_GROUPS}", "") | {mark: "."})

    def number(text: str, form: _Spelling) -> float:
        core = text[form.start : len(text) - form.tail]
        return form.sign * float(core.translate(digits)) if form.sign else np.nan

    numbers = np.fromiter(map(number, strings, map(forms.__getitem__, codes)), float, len(codes))
    parts = pd.DataFrame(forms, columns=_Spelling._fields)[["template", "unit", "group", "places"]]
    return parts.astype(object).take(codes).reset_index(drop=True).assign(number=numbers)
