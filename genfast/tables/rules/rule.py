"""A rule says of each row whether it holds, and may compute one column from others."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..bins import ranges_of
from ..columns import Cells, Flags
from ..schema import Schema
from .expressions import TRUTHS, Expression, parse, sortable, split

MOST_ENTRIES = 10_000  # of a lookup


@dataclass
class Rule(ABC):
    text: str
    target: int | None  # the place of the column that it can compute
    sources: frozenset[int]  # those of its other columns

    def __str__(self) -> str:
        return self.text

    @property
    def places(self) -> frozenset[int]:
        return self.sources if self.target is None else self.sources | {self.target}

    @abstractmethod
    def holds(self, cells: Cells) -> Flags:
        """For each row. A rule that says nothing about a row holds."""

    @abstractmethod
    def computed(self, cells: Cells) -> tuple[Cells, Flags]:
        """The target's cells, and the rows for which the rule gives one."""

    def describe(self) -> dict[str, Any]:
        return {"text": self.text}


@dataclass
class Formula(Rule):
    """A comparison, which may have a condition."""

    statement: Expression
    condition: Expression | None

    @classmethod
    def of(cls, text: str, schema: Schema) -> Self:
        body = re.sub(r"^if\b", "", text) if len(split(text, "then")) > 1 else text
        *conditions, statement = parts = [e for p in split(body, "then") for e in parse(p, schema)]
        places = frozenset().union(*(part.places for part in parts))
        is_whole = len(parts) == len(split(text, "then")) and places
        if not is_whole or any(part.operation not in TRUTHS for part in parts):
            raise ValueError("it must compare columns, as `a <= b` or `total == a + b` does")
        target = None
        if statement.operation == "Eq" and statement.parts[0].operation == "column":
            place, value = statement.parts[0].value, statement.parts[1]
            others = value.places.union(*(condition.places for condition in conditions))
            target = place if value.places and place not in others else None
        return cls(text, target, places - {target}, statement, next(iter(conditions), None))

    def holds(self, cells: Cells) -> Flags:
        return (self.statement(cells) != 0) | ~self._applies(cells)

    def computed(self, cells: Cells) -> tuple[Cells, Flags]:
        values = self.statement.parts[1](cells)
        return values, self._applies(cells) & np.isfinite(values)

    def _applies(self, cells: Cells) -> Flags:
        return np.ones(len(cells), bool) if self.condition is None else self.condition(cells) == 1


@dataclass
class Lookup(Rule):
    """One or two keys fix a column.

    An entry is the first key (0 if there is only one), the least and the greatest value of the last
    key, and the target's cell. Empty cells are infinite here.
    """

    keys: list[Expression]
    entries: Cells

    @classmethod
    def of(cls, text: str, schema: Schema, cells: Cells | None, entries: Any = None) -> Self:
        keys, (target, *more) = (parse(part, schema) for part in split(text, "fixes"))
        sources = frozenset().union(*(key.places for key in keys))
        if more or target.operation != "column" or target.value in sources or len(keys) > 2:
            raise ValueError("one or two columns can fix another one")
        if any(schema.columns[place].is_invented for place in sources | target.places):
            raise ValueError("samples have made-up values in one of its columns")
        if cells is not None:
            entries = _entries(_points(keys, cells), sortable(target(cells)))
        if len(entries) > MOST_ENTRIES:
            raise ValueError(f"it has {len(entries):,} keys, and the limit is {MOST_ENTRIES:,}")
        return cls(text, target.value, sources, keys, sortable(np.array(entries, float)))

    def holds(self, cells: Cells) -> Flags:
        values, is_known = self.computed(cells)
        return (sortable(values) == sortable(cells[:, self.target])) | ~is_known

    def computed(self, cells: Cells) -> tuple[Cells, Flags]:
        points, (first, least, greatest, values) = _points(self.keys, cells), self.entries.T
        entry = _paired(first, least).searchsorted(points, "right") - 1
        is_known = (entry >= 0) & (points.real == first[entry]) & (points.imag <= greatest[entry])
        return np.where(np.isinf(values), np.nan, values)[entry], is_known

    def without_lone_keys(self, schema: Schema, cells: Cells) -> Self:
        """It forgets what only one of these rows says, and no sample gets that row's key."""
        cells, last = cells[self.holds(cells)], self.keys[-1]
        points, values = _points(self.keys, cells), sortable(cells[:, self.target])
        if last.operation == "column" and not schema.columns[last.value].is_ordered:
            _, keys, counts = np.unique(points, return_inverse=True, return_counts=True)
            entries = _entries(points, np.where(counts[keys] > 1, values, -np.inf))
            return replace(self, entries=entries[entries[:, 3] > -np.inf])
        points, kept = np.sort(points), []
        parts = np.split(points.imag, points.searchsorted(_paired(*self.entries[1:, :2].T)))
        for (first, least, greatest, value), own in zip(self.entries, parts, strict=True):
            if len(own) > 1 and least == greatest:
                kept.append([first, least, greatest, value])
            elif len(ends := np.concatenate(ranges_of(own[np.isfinite(own)]))):
                kept.append([first, ends.min(), ends.max(), value])
        return replace(self, entries=np.reshape(kept, (-1, 4)))

    def describe(self) -> dict[str, Any]:
        entries = np.where(np.isinf(self.entries), np.array(None), self.entries)
        return super().describe() | {"entries": entries.tolist()}


def parse_rule(text: str, schema: Schema, cells: Cells | None, entries: Any = None) -> Rule:
    """A lookup learns its entries from `cells`, or takes saved ones."""
    if not isinstance(text, str):
        raise TypeError(f"a rule must be text, not {type(text).__name__}")
    try:
        if len(split(text := text.strip(), "fixes")) > 1:
            return Lookup.of(text, schema, cells, entries)
        return Formula.of(text, schema)
    except ValueError as error:
        raise ValueError(f"cannot use the rule {text!r}: {error}") from None


def _paired(first: Cells, last: Cells) -> NDArray[np.complex128]:
    """NumPy sorts complex numbers as pairs."""
    return np.column_stack([first, last]).view(complex)[:, 0]


def _points(keys: list[Expression], cells: Cells) -> NDArray[np.complex128]:
    values = [np.zeros(len(cells)), *(sortable(key(cells)) for key in keys)]
    return _paired(*values[-2:])


def _entries(points: NDArray[np.complex128], values: Cells) -> Cells:
    """Each key gets its most common value. Neighbours with the same one share an entry."""
    keys, key_of_row = np.unique(points, return_inverse=True)
    pairs, counts = np.unique(_paired(key_of_row.astype(float), values), return_counts=True)
    pairs = pairs[np.lexsort([counts, pairs.real])]
    values = pairs.imag[np.diff(pairs.real, append=np.inf) > 0]
    differs = (values[1:] != values[:-1]) | (keys.real[1:] != keys.real[:-1])
    differs |= np.isinf(keys.imag[1:])
    starts, ends = np.r_[True, differs], np.r_[differs, True]
    return np.column_stack([keys.real[starts], keys.imag[starts], keys.imag[ends], values[starts]])
