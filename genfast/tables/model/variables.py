"""What the generator draws for a row: its columns, less what other columns already say."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from ..bins import Bins, repeats_values
from ..clusters import boxes_of, variance_within
from ..columns import Cells, Column, Flags, Ordered
from ..linear import Relation, complete_parts, relations, rounded
from ..rules import RuleSet

# Shares of a column's variance. The generator learns looser relations by itself.
_MOST_UNEXPLAINED_BY_A_SUM, _MOST_UNEXPLAINED = 0.1, 0.01
_MOST_WITHIN_CLUSTERS = 0.5
_LEAST_VALUES, _PEAK, _ROWS_SEARCHED = 20, 0.03, 20_000
_DAY, _WEEK = 86_400, 7
_MOST_BINS, _LEAST_BINS, _BINS_OF_A_TABLE = 128, 32, 8192
_CELLS_CLUSTERED = 1 << 18


@dataclass
class Trend:
    """A column that nearly follows from others, such as a total or the end of a trip.

    Bins would be too coarse for that, so the generator draws only the rest.
    """

    target: int
    sources: list[int]
    weights: list[float]
    values: list[float] | None  # the only ones that the column takes, if it has no step to keep

    def expected(self, cells: Cells) -> Cells:
        return np.nan_to_num(cells[:, self.sources]) @ self.weights

    def completed(self, cells: Cells) -> Cells:
        """From cells that hold the rest in the target's place."""
        found = cells[:, self.target] + self.expected(cells)
        if self.values is None:
            return found
        values = np.array(self.values)
        nearest = values[np.searchsorted((values[1:] + values[:-1]) / 2, found)]
        return np.where(np.isnan(found), np.nan, nearest)


@dataclass
class Variable:
    """A column, or a part of one. The parts add up to it."""

    place: int
    part: Literal["whole", "day", "time"]
    # Days are numbered without the weekdays that never occur. 0 is a Thursday, as 1970 began.
    weekdays: Sequence[int] = tuple(range(_WEEK))
    bins: Bins = field(init=False)

    def of_column(self, cells: Cells) -> Cells:
        if self.part == "whole":
            return cells
        if self.part == "time":
            return np.nan_to_num(cells % _DAY)
        weeks, days = np.divmod(np.floor(cells / _DAY), _WEEK)
        return weeks * len(self.weekdays) + np.searchsorted(self.weekdays, days)

    def to_column(self, values: Cells) -> Cells:
        if self.part != "day":
            return values
        weeks, days = np.divmod(values.round(), len(self.weekdays))
        return (weeks * _WEEK + np.take(self.weekdays, np.nan_to_num(days).astype(int))) * _DAY

    @classmethod
    def from_description(cls, about: dict[str, Any]) -> Self:
        variable = cls(about["place"], about["part"], about["weekdays"])
        variable.bins = Bins(**about["bins"])
        return variable


def find_trends(columns: list[Column], cells: Cells, rules: RuleSet) -> list[Trend]:
    """In the order in which they can be completed. They list only values that repeat."""
    some = cells[:: 1 + len(cells) // _ROWS_SEARCHED]
    free = [p for p, column in enumerate(columns) if column.is_ordered and p not in rules.computing]
    rows, places = next(complete_parts(some, free))
    found = relations(some := some[rows], places, _MOST_UNEXPLAINED_BY_A_SUM)
    trends = [_trend(r, columns[r.target], cells[:, r.target], some) for r in found]
    return [trend for trend in reversed(trends) if trend]


def _trend(relation: Relation, column: Column, own: Cells, some: Cells) -> Trend | None:
    """None if the column is better drawn as it is. `some` rows have all of its sources."""
    values, counts = np.unique(own[~np.isnan(own)], return_counts=True)
    unexplained, whole = relation.residuals(some).var(), relation.weights.round()
    is_sum = relation._replace(weights=whole).residuals(some).var() <= 2 * unexplained + 1e-20
    weights = whole if is_sum else rounded(relation.weights, 9)
    keeps_step = is_sum and isinstance(column, Ordered) and column.step > 0
    is_listed = repeats_values(counts, 1024) and not keeps_step
    listed = values[counts > 1].tolist() if is_listed else None
    sources = np.array(relation.sources)[weights != 0].tolist()
    trend = Trend(relation.target, sources, weights[weights != 0].tolist(), listed)
    # A common value, such as a flat fare or a usual surcharge, survives only where it is drawn.
    rests = np.unique(rest_of(trend.target, some, [trend]), return_counts=True)[1]
    peak, peak_of_rest = counts.max() / counts.sum(), rests.max() / rests.sum()
    is_tight = unexplained < _MOST_UNEXPLAINED * np.nanvar(own) and peak <= max(_PEAK, peak_of_rest)
    # With few values, each has a bin of its own.
    is_tight &= is_sum or len(values) > 2 * _MOST_BINS
    is_simpler = is_sum and peak_of_rest > 2 * max(_PEAK, peak)
    return trend if len(values) >= _LEAST_VALUES and (is_tight or is_simpler) else None


def usual_trends(
    columns: list[Column], cells: Cells, rules: RuleSet, lows: Cells, highs: Cells
) -> list[Trend]:
    """Without those that come only from far rows, or from clusters that lie along a line."""
    with np.errstate(over="ignore"):
        cells = cells[~((cells < 2 * lows - highs) | (cells > 2 * highs - lows)).any(1)]
    return [
        trend
        for trend in (find_trends(columns, cells, rules) if len(cells) else ())
        if np.nanvar(rest_of(trend.target, cells, [trend]))
        < _MOST_WITHIN_CLUSTERS * variance_within(cells[:, trend.target])
    ]


def rest_of(place: int, cells: Cells, trends: list[Trend]) -> Cells:
    """A column, less its trend if it has one."""
    for trend in trends:
        if trend.target == place:
            # Equal differences of decimals must stay equal.
            size = np.nanmax(np.abs(cells[:, place]), initial=1e-280)
            return (cells[:, place] - trend.expected(cells)).round(12 - int(np.log10(size)))
    return cells[:, place]


def variables_of(
    columns: list[Column],
    cells: Cells,
    trends: list[Trend],
    determined: list[int],
    counted: Flags,
) -> list[Variable]:
    """In the order in which they are drawn: the simplest first, and a rest after its sources."""
    most = int(np.clip(_BINS_OF_A_TABLE // len(columns), _LEAST_BINS, _MOST_BINS))
    rests = {trend.target: 1 + turn for turn, trend in enumerate(trends)}
    variables = []
    for place, column in enumerate(columns):
        if place in determined:
            continue
        own = rest_of(place, cells, trends)
        for variable in parts_of(place, column, own, place in rests):
            if variable.part == "day":
                days = own[~np.isnan(own)] // _DAY
                variable.weekdays = np.unique(days % _WEEK).astype(int).tolist()
            values = variable.of_column(own)
            variable.bins = Bins.of(values, column.is_ordered, most, counted[:, place])
            variables.append(variable)
    return sorted(variables, key=lambda each: (rests.get(each.place, 0), len(each.bins)))


def mark_clusters(variables: list[Variable], cells: Cells, trends: list[Trend]) -> None:
    """Tells the amounts' bins which of them occur together, if the rows lie in clusters."""
    amounts = [variable for variable in variables if variable.bins.is_ordered]
    if len(amounts) < 2 or not any(variable.bins.gaps for variable in amounts):
        return
    some = cells[:: 1 + len(cells) * len(amounts) // _CELLS_CLUSTERED]
    values = np.column_stack([v.of_column(rest_of(v.place, some, trends)) for v in amounts])
    for variable, ends in zip(amounts, boxes_of(values).swapaxes(0, 1), strict=True):
        variable.bins.clusters = variable.bins.between(*ends.T).tolist()


def parts_of(place: int, column: Column, cells: Cells, is_rest: bool) -> Iterator[Variable]:
    """Over many days, bins of whole instants would lose the time of day."""
    is_timed = column.kind == "date" and not is_rest and np.nanstd(cells % _DAY) > 0
    if is_timed and np.nanmax(cells) - np.nanmin(cells) > _WEEK * _DAY:
        yield from (Variable(place, "day"), Variable(place, "time"))
    else:
        yield Variable(place, "whole")
