"""Candidates for rules in which a value of one column limits another column."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter
from scipy.special import gammaln

from ..kinds import Cells, Column
from ..schema import Schema
from .expressions import literal, name_of, sortable

_MOST_AMOUNTS = 20  # that an ordered column may have, to be treated like a category
_COMMON, _LEAST_ROWS = 0.02, 10
# An edge is sharp if a value is at least this common there, relative to everywhere within it.
_SHARP = 0.5


class _States(NamedTuple):
    """A column's common values and its empty cell. Where there are others, they are one more."""

    column: Column
    values: list[float]
    codes: NDArray[np.intp]
    counts: NDArray[np.intp]

    @classmethod
    def of(cls, column: Column, cells: Cells) -> "_States":
        values, codes, counts = np.unique(cells, return_inverse=True, return_counts=True)
        is_listed = np.isnan(values) | (not column.is_invented)
        if column.is_ordered and len(values) > _MOST_AMOUNTS:
            usual = median_filter(counts, 7, mode="mirror")
            is_listed = np.isnan(values) | (counts > np.maximum(_COMMON * len(cells), 4 * usual))
        codes = np.where(is_listed, is_listed.cumsum() - 1, is_listed.sum())[codes]
        return cls(column, values[is_listed].tolist(), codes, np.bincount(codes))

    def among(self, states: Sequence[int]) -> str:
        """The comparison that says that a cell is in one of these states."""
        others = [state for state in range(len(self.counts)) if state not in states]
        negated = len(self.values) in states or (
            len(others) < len(states) and len(self.values) not in others
        )
        listed = [literal(self.column, self.values[s]) for s in (others if negated else states)]
        name = name_of(self.column)
        if listed == ["empty"]:
            return f"{name} is {'not ' * negated}empty"
        # With an empty cell, `==` would say nothing about an amount.
        if len(listed) > 1 or (self.column.is_ordered and np.isnan(self.values).any()):
            return f"{name} {'not ' * negated}in ({', '.join(listed)})"
        return f"{name} {'!=' if negated else '=='} {listed[0]}"


def candidates(schema: Schema, cells: Cells, evidence: float) -> Iterator[str]:
    """The best supported first."""
    states = [*map(_States.of, schema.columns, cells.T)]
    states = [each for each in states if len(each.counts) > 1]
    found = [
        rule for pair in itertools.permutations(states, 2) for rule in _limits(*pair, evidence)
    ]
    for column, amounts in zip(schema.columns, cells.T, strict=True):
        if column.is_ordered:
            values, codes = np.unique(sortable(amounts), return_inverse=True)
            if _MOST_AMOUNTS < len(values) <= len(amounts) / _LEAST_ROWS:
                keys = (key for key in states if key.column is not column)
                found += [r for key in keys for r in _edges(key, column, values, codes, evidence)]
    return (text for _, text in sorted(found, key=lambda rule: -rule[0]))


def _counts(key: _States, codes: NDArray[np.intp], width: int) -> NDArray[np.intp]:
    return np.bincount(key.codes * width + codes, minlength=len(key.counts) * width).reshape(
        -1, width
    )


def _limits(key: _States, other: _States, needed: float) -> Iterator[tuple[float, str]]:
    """Where the key has some value, the other column has only some of its own."""
    width = len(other.counts)
    seen = (counts := _counts(key, other.codes, width)) > 0
    kinds = seen.sum(1)
    evidence = -key.counts * np.log(seen @ other.counts / len(key.codes))
    # The values were chosen after seeing them, as one of so many choices.
    evidence -= gammaln(width + 1) - gammaln(kinds + 1) - gammaln(width - kinds + 1)
    evidence -= np.log(len(key.counts))
    # Where some were seen only once or twice, more rows would show others.
    is_closed = ~(seen & (counts <= 2)).any(1) & (key.counts >= _LEAST_ROWS)
    alike = defaultdict(list)
    for state in np.flatnonzero(is_closed & (evidence >= needed)).tolist():
        # Where the others are merely rare for the key's other values, this one was lucky.
        shares = counts @ seen[state] / key.counts
        luck = np.average(shares[shares < 1] ** key.counts[state], weights=key.counts[shares < 1])
        if luck < np.exp(-needed / 2):
            alike[tuple(np.flatnonzero(seen[state]).tolist())].append(state)
    for allowed, states in alike.items():
        yield evidence[states].sum(), f"if {key.among(states)} then {other.among(allowed)}"


def _edges(
    key: _States, column: Column, values: Cells, codes: NDArray[np.intp], needed: float
) -> Iterator[tuple[float, str]]:
    """Where the key has some value, an amount stops abruptly, as age does for a licence."""
    is_filled = np.isfinite(values)
    filled = _counts(key, codes, len(values))[:, is_filled]
    for sign, way in (">=", 1), ("<=", -1):
        counts, edges = filled[:, ::way], values[is_filled][::way]
        totals, first = counts.sum(0), (counts > 0).argmax(1)
        beyond, at_edge = (totals.cumsum() - totals)[first], counts[np.arange(len(first)), first]
        rate, usual = at_edge / totals[first], counts.sum(1) / (totals.sum() - beyond)
        # Only rows next to the edge tell an abrupt stop from a slow decline.
        evidence = rate * np.minimum(beyond, 3 * totals[first])
        is_sharp = (at_edge >= _LEAST_ROWS) & (rate >= _SHARP * usual) & (evidence >= needed)
        for state in np.flatnonzero(is_sharp & (counts.sum(1) > at_edge)).tolist():
            limit = f"{name_of(column)} {sign} {literal(column, edges[first[state]])}"
            yield evidence[state], f"if {key.among([state])} then {limit}"
