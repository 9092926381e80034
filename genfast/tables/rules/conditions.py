"""Candidates for rules in which a value of one column limits another column."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter
from scipy.special import gammaln

from ..columns import Cells, Codes, Column, Flags, Ordered
from ..schema import Schema
from .expressions import literal, name_of

_MOST_AMOUNTS = 20  # that an ordered column may have, to be treated like a category
_COMMON, _LEAST_ROWS = 0.03, 10
# An edge is sharp if a value is at least this common there, relative to everywhere within it.
_SHARP, _DENSE, _NEAR_ROWS = 0.7, 0.6, 25
_MOST_PAIRS, _MOST_COMPARED = 30_000, 30


class _States(NamedTuple):
    """A column's common values and its empty cell. Where there are others, they are one more."""

    column: Column
    values: list[float]
    codes: Codes
    counts: Codes

    @classmethod
    def of(cls, column: Column, cells: Cells, is_lone: Flags) -> "_States":
        values, codes, counts = np.unique(cells, return_inverse=True, return_counts=True)
        is_listed = np.full(len(values), not column.is_invented)
        if column.is_ordered and len(values) > _MOST_AMOUNTS:
            usual = median_filter(counts, 7, mode="mirror")
            is_peak = counts > np.maximum(_COMMON * len(cells), 4 * usual)
            is_listed = is_peak & ((values == 0) | (counts == counts.max()))
        is_listed[codes[is_lone]] = False
        is_listed |= np.isnan(values)
        codes = np.where(is_listed, is_listed.cumsum() - 1, is_listed.sum())[codes]
        return cls(column, values[is_listed].tolist(), codes, np.bincount(codes))

    def among(self, states: Sequence[int]) -> str:
        """The comparison that says that a cell is in one of these states."""
        others = [state for state in range(len(self.counts)) if state not in states]
        negated = len(self.values) in states or (
            len(others) < len(states) and len(self.values) not in others
        )
        listed = [literal(self.column, self.values[s]) for s in (others if negated else states)]
        name, no = name_of(self.column), "not " if negated else ""
        if listed == ["empty"]:
            return f"{name} is {no}empty"
        # With an empty cell, `==` would say nothing about an amount.
        if len(listed) > 1 or (self.column.is_ordered and np.isnan(self.values).any()):
            return f"{name} {no}in ({', '.join(listed)})"
        return f"{name} {'!=' if negated else '=='} {listed[0]}"


class _Sides(NamedTuple):
    """The states of a comparison of two amounts: below, equal and above."""

    names: tuple[str, str]
    codes: Codes
    counts: Codes

    def among(self, states: Sequence[int]) -> str:
        signs = {(0,): "<", (1,): "==", (2,): ">", (0, 1): "<=", (1, 2): ">=", (0, 2): "!="}
        return f" {signs[tuple(states)]} ".join(self.names)


def candidates(schema: Schema, cells: Cells, is_lone: Flags, evidence: float) -> Iterator[str]:
    """The best supported first. None names the value of a cell that `is_lone`.

    In a very wide table, only columns near each other are paired.
    """
    columns, found = schema.columns, list[tuple[float, str]]()
    states = [*map(_States.of, columns, cells.T, is_lone.T)]
    keys = [(place, each) for place, each in enumerate(states) if len(each.counts) > 1]
    for place, (own, amounts) in enumerate(zip(states, cells.T, strict=True)):
        order = amounts.argsort(kind="stable")[: np.count_nonzero(~np.isnan(amounts))]
        for at, key in keys:
            if 0 < abs(at - place) <= _MOST_PAIRS // len(columns):
                if len(own.counts) > 1:
                    found += _limits(key, own, evidence)
                if own.column.is_ordered and len(own.values) < len(own.counts):
                    found += _edges(key, own.column, amounts, is_lone[:, place], order, evidence)
    full = [p for p, c in enumerate(columns) if c.is_ordered and not np.isnan(cells[:, p]).any()]
    flags = [key for _, key in keys if len(key.counts) <= 3 and len(full) <= _MOST_COMPARED]
    for a, b in itertools.combinations(full if flags else (), 2):
        codes = np.sign(cells[:, a] - cells[:, b]).astype(np.intp) + 1
        sides = _Sides((name_of(columns[a]), name_of(columns[b])), codes, np.bincount(codes))
        for key in flags:
            # Only a flag that the comparison decides, since any two amounts can be compared.
            is_decided = ((_counts(sides, key) > 0).sum(1) <= 1).all()
            if is_decided and key.column not in (columns[a], columns[b]):
                found += _limits(key, sides, evidence)
    return (text for _, text in sorted(found, key=lambda rule: -rule[0]))


def _counts(key: _States | _Sides, other: _States | _Sides) -> Codes:
    shape = len(key.counts), len(other.counts)
    pairs = key.codes * shape[1] + other.codes
    return np.bincount(pairs, minlength=shape[0] * shape[1]).reshape(shape)


def _limits(key: _States, other: _States | _Sides, needed: float) -> Iterator[tuple[float, str]]:
    """Where the key has some value, the other column has only some of its own."""
    width = len(other.counts)
    seen = (counts := _counts(key, other)) > 0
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
    key: _States,
    column: Column,
    amounts: Cells,
    is_lone: Flags,
    order: Codes,
    needed: float,
) -> Iterator[tuple[float, str]]:
    """Where the key has some value, an amount stops abruptly, as age does for a licence.

    `order` sorts the amounts that are not empty.
    """
    for sign, way in (">=", 1), ("<=", -1):
        values, codes = way * amounts[order[::way]], key.codes[order[::way]]
        states, firsts, counts = np.unique(codes, return_index=True, return_counts=True)
        starts = values.searchsorted(values[firsts])
        for at in np.flatnonzero((starts >= needed) & (counts >= 2 * _LEAST_ROWS)):
            start, is_own = starts[at], codes[starts[at] :] == states[at]
            # Only rows next to the edge tell an abrupt stop from a slow decline.
            near = max(_NEAR_ROWS, values.searchsorted(values[start], "right") - start)
            rate = is_own[:near].mean()
            evidence = rate * min(start, 3 * near)
            is_dense = rate >= _DENSE or is_own[values[start:] == values[start]].sum() >= _NEAR_ROWS
            is_sharp = is_dense and rate >= _SHARP * is_own.mean()
            if evidence >= needed and is_sharp and is_own[near:].any():
                edge = values[start]
                if is_lone[order[::way][start]]:
                    edge = _round_between(column, way * values[start - 1], way * edge) * way
                limit = f"{name_of(column)} {sign} {literal(column, way * edge)}"
                yield evidence, f"if {key.among([states[at]])} then {limit}"


def _round_between(column: Column, outside: float, inside: float) -> float:
    """The roundest of the column's possible values between two, or else the one `inside`."""
    assert isinstance(column, Ordered)
    middle = outside / 2 + inside / 2
    choices = column.snap(np.array([float(f"{middle:.{digits}g}") for digits in range(1, 18)]))
    is_between = (choices > min(outside, inside)) & (choices < max(outside, inside))
    return next(iter(choices[is_between]), inside)
