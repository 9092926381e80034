"""How rules are kept: a column that a rule gives is computed, and then every rule is checked."""

import contextlib
import graphlib
from collections.abc import Collection, Iterable, Iterator

import numpy as np

from ..columns import Cells, Flags, Ordered
from ..schema import Schema
from .rule import Lookup, Rule


class RuleSet:
    def __init__(self, schema: Schema, rules: Iterable[Rule] = ()) -> None:
        self._columns = schema.columns
        self._rules: list[Rule] = []
        # For each computed column its rule, in an order in which they can be applied.
        self.computing: dict[int, Rule] = {}
        for rule in rules:
            self.add(rule)

    def __iter__(self) -> Iterator[Rule]:
        return iter(self._rules)

    def __len__(self) -> int:
        return len(self._rules)

    def add(self, rule: Rule) -> None:
        """A rule whose column is computed already, or is needed to compute it, is only checked."""
        self._rules.append(rule)
        if rule.target is None or rule.target in self.computing:
            return
        rules = self.computing | {rule.target: rule}
        sorter = graphlib.TopologicalSorter({p: sorted(r.sources) for p, r in rules.items()})
        with contextlib.suppress(graphlib.CycleError):
            self.computing = {p: rules[p] for p in sorter.static_order() if p in rules}

    def determined(self, cells: Cells) -> list[int]:
        """The columns of which the rules alone give every cell."""
        places = []
        for place, rule in self.computing.items():
            is_given, is_empty = rule.computed(cells)[1], np.isnan(cells[:, place])
            if isinstance(rule, Lookup) or (is_given != is_empty).all():
                places.append(place)
        return places

    def compute(self, cells: Cells, determined: Collection[int]) -> Flags:
        """Fills in the computed columns. Returns the rows whose keys all lookups know."""
        is_known = np.ones(len(cells), bool)
        for place, rule in self.computing.items():
            values, is_given = rule.computed(cells)
            if isinstance(rule, Lookup):
                is_known &= is_given
            elif place in determined:
                cells[:, place] = np.nan
            else:
                is_given &= ~np.isnan(cells[:, place])
            column, values = self._columns[place], values[is_given]
            cells[is_given, place] = column.snap(values) if isinstance(column, Ordered) else values
        return is_known

    def hold(self, cells: Cells) -> Flags:
        is_kept = np.ones(len(cells), bool)
        for rule in self:
            is_kept &= rule.holds(cells)
        return is_kept
