"""The layout that format 6 gave a table, which a checkpoint's weights belong to.

It keeps lone values and all spellings, and knows no clusters. The checkpoint has a checksum of the
columns, rules and bins, so a fit is refused if today's code no longer gives them.
"""

from typing import Any

import numpy as np

from genfast.data import TableOptions, as_pandas
from genfast.tables import bins
from genfast.tables.columns import Category, Cells, Distinct, infer
from genfast.tables.columns.identifiers.keys import without_declared_keys
from genfast.tables.model import layout, variables
from genfast.tables.rules import Rule, RuleSet, search
from genfast.tables.schema import Schema
from genfast.tables.smoothing import smoothed_counts

_MOST_RULES = 500
_MOST_BINS, _LEAST_BINS, _BINS_OF_A_TABLE = 128, 32, 8192
_RANGES_OF_A_BIN, _VALUES_OF_A_BIN = 8, 32


def layout_of(table: Any, options: TableOptions) -> tuple[layout.Layout, Cells]:
    schema, cells = _schema(table, options)
    rules = RuleSet(schema, _rules(schema, cells, options))
    determined = rules.determined(cells)
    trends = variables.find_trends(schema.columns, cells, rules)
    for trend in trends:
        if trend.values is not None:
            own = cells[:, trend.target]
            trend.values = np.unique(own[~np.isnan(own)]).tolist()
    drawn = _variables(schema, cells, trends, determined)
    limits = [layout.limits_of(own, is_trimmed=False) for own in cells.T]
    return layout.Layout(schema, rules, determined, trends, drawn, limits), cells


def _schema(table: Any, options: TableOptions) -> tuple[Schema, Cells]:
    (schema, cells), frame = Schema.of(table, options.kinds), as_pandas(table)
    declared = {*map(schema.place_of, options.kinds or ())}
    for place, column in enumerate(schema.columns):
        if isinstance(column, Category):
            distinct = Distinct.of(frame.iloc[:, place], column.name)
            unmerged = infer(distinct, "category" if place in declared else None)
            assert isinstance(unmerged, Category)
            schema.columns[place] = without_declared_keys(unmerged)
            cells[:, place] = unmerged.cells_of(distinct)
    return schema, cells


def _rules(schema: Schema, cells: Cells, options: TableOptions) -> list[Rule]:
    own = [search.declared_rule(text, schema, cells) for text in options.rules]
    unwanted = {*map(search.bare, options.ignore_rules)}
    if "all" in unwanted or len(cells) < search.LEAST_ROWS:
        return own
    sample = search.RowSample(cells)
    is_lone = np.zeros(sample.distinct.shape, bool)
    found = search.rules_in(sample, schema, cells, own, sample.rows, is_lone)
    return own + [r for r in found[len(own) : _MOST_RULES] if search.bare(r.text) not in unwanted]


def _variables(
    schema: Schema, cells: Cells, trends: list[variables.Trend], determined: list[int]
) -> list[variables.Variable]:
    most = int(np.clip(_BINS_OF_A_TABLE // len(schema.columns), _LEAST_BINS, _MOST_BINS))
    rests = {trend.target: 1 + turn for turn, trend in enumerate(trends)}
    found = []
    for place, column in enumerate(schema.columns):
        if place in determined:
            continue
        own = variables.rest_of(place, cells, trends)
        for each in variables.parts_of(place, column, own, place in rests):
            each.bins = _bins(each.of_column(own), column.is_ordered, most, each.part == "day")
            found.append(each)
    return sorted(found, key=lambda each: (rests.get(each.place, 0), len(each.bins)))


def _bins(cells: Cells, is_ordered: bool, most_bins: int, is_day: bool) -> bins.Bins:
    values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    if not is_ordered or len(values) < 3:
        return bins.Bins.of(cells, is_ordered=False)
    most_values, most = _VALUES_OF_A_BIN * most_bins, _RANGES_OF_A_BIN * most_bins
    if bins.repeats_values(counts, most_values) or (is_day and len(values) <= most_values):
        ranges = values, values, smoothed_counts(values, counts)
    else:
        reach = np.diff(values) / 2
        reach[(after_gaps := bins._after_gaps(values, values)) - 1] = 0
        is_common = counts > max(2, counts.sum() / most)
        lows = values - np.r_[0, reach] * ~is_common
        highs = values + np.r_[reach, 0] * ~is_common
        starts = np.union1d(bins._run_starts(counts, most, is_common), after_gaps)
        ends = np.r_[starts[1:], len(values)]
        ranges = lows[starts], highs[ends - 1], np.add.reduceat(counts, starts, dtype=float)
    return bins.Bins._ordered(*ranges, cells, most_bins, np.empty(0, int))
