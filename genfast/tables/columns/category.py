"""Columns with a limited set of values in no particular order."""

import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ..names import folded
from .column import Column
from .distinct import MARKERS, Cells, Distinct, as_text
from .errors import ColumnError
from .storage import Storage, jsonable
from .words import COMMON

MOST_CATEGORIES = 1000
_MOST_LISTED = 20
_SLIPS = 0.1  # of the rows with the usual spelling


@dataclass
class Category(Column):
    """A cell is the index in `values`, or -1 for a value that training never saw."""

    kind = "category"

    values: list[Any]

    @classmethod
    def of(cls, distinct: Distinct) -> Self:
        if len(distinct) > MOST_CATEGORIES:
            is_ordered = distinct.content in ("number", "date", "duration")
            raise ColumnError(
                f"has {len(distinct):,} different values, and the limit for a category is "
                f"{MOST_CATEGORIES:,}",
                distinct.content if is_ordered else "identifier",
            )
        storage = Storage.of(distinct, most_categories=np.inf)
        # Of the spellings of an accent, the most common stands for all.
        by_count = np.argsort(distinct.counts, kind="stable")
        values = [*{_composed(v): v for v in jsonable(distinct.values.iloc[by_count])}.values()]
        if storage.categories and (storage.ordered or distinct.content != "text"):
            values.sort(key={v: place for place, v in enumerate(storage.categories)}.__getitem__)
        else:
            values.sort(key=lambda value: (isinstance(value, str), value))
        return cls(distinct.name, storage, values)

    def merged(self, distinct: Distinct) -> Self:
        """With just the most common of the spellings that differ only in case or spacing."""
        counts = Counter(dict(zip(jsonable(distinct.values), distinct.counts, strict=True)))
        spellings = defaultdict(list)
        for value in self.values:
            if isinstance(value, str):
                spellings[folded(_composed(value))].append(value)
        dropped = set()
        for variants in spellings.values():
            usual, *others = sorted(variants, key=counts.__getitem__, reverse=True)
            # A stray m among many M is a slip, though a short code's case may matter.
            is_slip = all(each.islower() or each.isupper() for each in variants) and (
                sum(counts[each] for each in others) < _SLIPS * counts[usual]
            )
            if is_slip or not _case_matters(variants):
                dropped.update(others)
        return replace(self, values=[value for value in self.values if value not in dropped])

    def cells_of(self, distinct: Distinct) -> Cells:
        exact = {_composed(value): place for place, value in enumerate(self.values)}
        # A value read from a file may differ in type or case.
        loose: dict[object, float] = dict.fromkeys(MARKERS, np.nan)
        loose |= {key: p[0] if len(p) == 1 else -1 for key, p in _by_spelling(self.values).items()}
        if self.storage.plain == "bool":
            loose |= {str(int(value)): place for place, value in enumerate(self.values)}

        def cell(value: Any) -> float:
            place = exact.get(_composed(value))
            return loose.get(_spelling(value), -1) if place is None else place

        return distinct.spread(np.array([*map(cell, jsonable(distinct.values))], float))

    def decode(self, cells: Cells, rng: np.random.Generator) -> pd.Series:
        codes = np.nan_to_num(cells, nan=-1).astype(np.intp)
        return self.storage.build(self.storage.restored(self.values), codes).rename(self.name)

    def parse(self, value: object) -> float:
        if (cell := super().parse(value)) < 0:
            raise self._refusal(value)
        return cell

    def _refusal(self, value: object) -> ValueError:
        known = ", ".join(map(repr, self.values[:_MOST_LISTED])) or "only empty cells"
        if len(self.values) > _MOST_LISTED:
            known += f" and {len(self.values) - _MOST_LISTED} more"
        return ValueError(f"the column {self.name!r} has no value {value!r}; it has {known}")

    def show(self, cell: float) -> str:
        if np.isnan(cell):
            return ""
        return str(self.values[int(cell)]) if cell >= 0 else "a new value"

    def summary(self) -> str:
        count = len(self.values)
        noun = "value" if count == 1 else "values"
        return f"category with {count:,} {noun}" if count else "always empty"


def _composed(value: Any) -> Any:
    return unicodedata.normalize("NFC", value) if isinstance(value, str) else value


def _case_matters(variants: list[str]) -> bool:
    """Whether they differ only in short codes, such as a and A, mW and MW, or Mbps and MBps."""
    words = (re.findall(r"[^\W\d_]+", _composed(variant)) for variant in variants)
    differing = [set(forms) for forms in zip(*words, strict=False) if len(set(forms)) > 1]
    return bool(differing) and all(map(_are_codes, differing))


def _are_codes(forms: set[str]) -> bool:
    word = min(forms).lower()
    mixed = [form for form in forms if not (form.islower() or form.isupper())]
    return word not in COMMON and (len(word) <= 2 or (len(word) <= 4 and len(mixed) > 1))


def _spelling(value: Any) -> str:
    """The same for a value, its text and its other letter cases."""
    text = folded(_composed(as_text(value))).removesuffix(" 00:00:00")
    whole, point, places = text.partition(".")
    if point and whole.lstrip("-").isdecimal() and places.isdecimal():
        return text.rstrip("0").rstrip(".")
    return text


def _by_spelling(values: list[Any]) -> dict[str, list[int]]:
    places = defaultdict(list)
    for place, value in enumerate(values):
        places[_spelling(value)].append(place)
    return places
