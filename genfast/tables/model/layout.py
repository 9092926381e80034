"""Takes a table's cells to the bins that the generator draws, and back."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from genfast.data import Labels

from ..bins import Bins, ranges_of
from ..columns import Cells, Codes, Flags, Ordered, options
from ..lone import Counted
from ..rules import Rule, RuleSet, parse_rule
from ..schema import Schema
from .variables import Trend, Variable, mark_clusters, rest_of, usual_trends, variables_of

MOST_VALUES = 40_000  # of all categories together
_LEAST_ROWS = 3


@dataclass
class Layout:
    schema: Schema
    rules: RuleSet
    determined: list[int]  # the columns that rules give, which are not drawn
    trends: list[Trend]
    variables: list[Variable]
    # For each column: the least and the greatest cell of a sample, and whether it may be empty.
    limits: list[tuple[float, float, bool]]

    @classmethod
    def of(cls, schema: Schema, cells: Cells, found: list[Rule], counted: Counted) -> Self:
        rules, columns = RuleSet(schema, found), schema.columns
        different = cells[counted.rows()]
        by_column = zip(columns, cells.T, counted.cells.T, strict=True)
        limits = [limits_of(own[flags], column.is_ordered) for column, own, flags in by_column]
        lows, highs, _ = np.array(limits).T
        trends = usual_trends(columns, different, rules, lows, highs)
        for trend in trends:
            own = cells[counted.cells[:, trend.target], trend.target]
            values, counts = np.unique(own, return_counts=True)
            trend.values = np.intersect1d(trend.values or [], values[counts > 1]).tolist() or None
        determined = rules.determined(cells)
        variables = variables_of(columns, cells, trends, determined, counted.cells)
        if len(different) < _LEAST_ROWS or all(len(variable.bins) == 1 for variable in variables):
            has_invented = any(column.is_invented for column in columns)
            aside = ", apart from identifiers and text" if has_invented else ""
            raise ValueError(
                f"the data needs at least two different rows{aside}, and six if they differ only "
                "in amounts, which samples must not copy"
            )
        for column in columns:
            if isinstance(column, Ordered) and column.grid.noise:
                # It is a fixed share of the column's largest value, which it would give away.
                column.grid.noise = 2.0 ** math.ceil(math.log2(column.grid.noise))
        mark_clusters(variables, different, trends)
        return cls(schema, rules, determined, trends, variables, limits)

    def bins_with(self, labels: Labels | None) -> list[Bins]:
        """Of all that the generator draws. A label comes first."""
        bins = [variable.bins for variable in self.variables]
        if labels is None:
            return bins
        places = np.repeat(np.arange(len(labels), dtype=float), labels.counts)
        return [Bins.of(places, is_ordered=False), *bins]

    def encode(self, cells: Cells) -> NDArray[np.int16]:
        """Each row's bins."""
        codes = np.empty((len(cells), len(self.variables)), np.int16)
        for variable, out in zip(self.variables, codes.T, strict=True):
            out[:] = variable.bins.encode(self._values(variable, cells))
        return codes

    def outlyingness(self, cells: Cells) -> Cells:
        """How far each row is from what training has seen."""
        total = (~self.rules.hold(cells)).astype(float)
        for variable in self.variables:
            total += variable.bins.outlyingness(self._values(variable, cells))
        for place in self.determined:
            total += ~self.is_within_limits(cells, place)
        return total

    def _values(self, variable: Variable, cells: Cells) -> Cells:
        return variable.of_column(rest_of(variable.place, cells, self.trends))

    def drawn(self, codes: Codes, rng: np.random.Generator) -> Cells:
        """Cells that `completed` has yet to add trends and computed columns to."""
        cells = np.zeros((len(codes), len(self.schema.columns)), order="F")
        cells[:, self.determined] = np.nan
        for variable, own in zip(self.variables, codes.T, strict=True):
            cells[:, variable.place] += variable.to_column(variable.bins.decode(own, rng))
        return cells

    def completed(self, drawn: Cells) -> tuple[Cells, Flags]:
        """Whole rows, and which of them lie within the columns' limits and the lookups' keys."""
        cells, trends = drawn.copy("F"), {trend.target: trend for trend in self.trends}
        for place in [*(p for p in range(cells.shape[1]) if p not in trends), *trends]:
            if isinstance(column := self.schema.columns[place], Ordered):
                own = trends[place].completed(cells) if place in trends else cells[:, place]
                cells[:, place] = column.snap(own)
        is_valid = self.rules.compute(cells, self.determined)
        for place in range(cells.shape[1]):
            is_valid &= self.is_within_limits(cells, place)
        return cells, is_valid

    def is_within_limits(self, cells: Cells, place: int) -> Flags:
        (low, high, may_be_empty), own = self.limits[place], cells[:, place]
        return ((own >= low) & (own <= high)) | (np.isnan(own) & may_be_empty)

    def describe(self) -> dict[str, Any]:
        return {
            "schema": self.schema.describe(),
            "rules": [rule.describe() for rule in self.rules],
            "determined": self.determined,
            "trends": [*map(asdict, self.trends)],
            "variables": [*map(asdict, self.variables)],
            "limits": self.limits,
        }

    @classmethod
    def from_description(cls, about: dict[str, Any]) -> Self:
        schema = Schema.from_description(about["schema"])
        rules = (parse_rule(r["text"], schema, None, r.get("entries")) for r in about["rules"])
        trends = [Trend(**trend) for trend in about["trends"]]
        variables = [*map(Variable.from_description, about["variables"])]
        limits = [*map(tuple, about["limits"])]
        return cls(schema, RuleSet(schema, rules), about["determined"], trends, variables, limits)


def require_few_values(schema: Schema) -> None:
    counts = {column.name: len(getattr(column, "values", ())) for column in schema.columns}
    if (total := sum(counts.values())) > MOST_VALUES:
        largest = max(counts, key=counts.__getitem__)
        raise ValueError(
            f"the table's categories have {total:,} values in all, and the limit is "
            f"{MOST_VALUES:,}; {largest!r} has the most. {options(largest, 'identifier')}"
        )


def limits_of(cells: Cells, is_trimmed: bool) -> tuple[float, float, bool]:
    filled = cells[~np.isnan(cells)]
    ends = np.concatenate(ranges_of(filled)) if is_trimmed else filled
    low, high = (float(ends.min()), float(ends.max())) if len(ends) else (1.0, 0.0)
    return low, high, len(filled) < len(cells)
