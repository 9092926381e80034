"""Steers draws towards the values that a user asks some columns to have."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..columns import Cells, Column, Flags, Ordered
from ..rules import Lookup
from ..rules.expressions import sortable
from .layout import Layout

# A computed amount is met by adjusting a source, in this share of the rows that come nearest.
_NEAREST = 0.05


class Given:
    def __init__(self, layout: Layout, values: Mapping[Any, Any]) -> None:
        self._layout, self._columns = layout, layout.schema.columns
        self._sources = {trend.target: set(trend.sources) for trend in layout.trends}
        self._sources |= {place: set(r.sources) for place, r in layout.rules.computing.items()}
        self._cells: dict[int, float] = {}
        for name, value in values.items():
            if (place := layout.schema.place_of(name)) in self._cells:
                raise ValueError(f"the column {self._columns[place].name!r} is given twice")
            self._cells[place] = self._cell(place, value)

    def __bool__(self) -> bool:
        return bool(self._cells)

    def __str__(self) -> str:
        pairs = ((self._columns[place], cell) for place, cell in self._cells.items())
        return " and ".join(
            f"{column.name}={column.show(cell) or 'empty'}" for column, cell in pairs
        )

    def _cell(self, place: int, value: Any) -> float:
        column, (low, high, _) = self._columns[place], self._layout.limits[place]
        if not (value is None or np.ndim(value) == 0):
            raise ValueError(f"give the column {column.name!r} one value, not {value!r}")
        row = np.full((1, len(self._columns)), cell := column.parse(value))
        if not self._layout.is_within_limits(row, place)[0]:
            if np.isnan(cell):
                raise ValueError(f"the column {column.name!r} is never empty in the data")
            span = _span(column, low, high)
            raise ValueError(f"the column {column.name!r} {span}, so it cannot be {value!r}")
        for rule in self._layout.rules.computing.values():
            is_its_key = isinstance(rule, Lookup) and rule.sources == {place}
            if is_its_key and not rule.computed(row)[1][0]:
                raise ValueError(
                    f"too few rows have {column.name}={value} for the rule {rule.text}, which "
                    "learns nothing from one row; turn it off with ignore_rules or --ignore-rule"
                )
        if not isinstance(column, Ordered):
            return cell
        if abs((nearest := float(column.snap(row[0])[0])) - cell) > 1e-6 * column.step > 0:
            raise ValueError(f"the column {column.name!r} cannot be {value!r} ({column.summary()})")
        return nearest

    def allowed_bins(self) -> dict[int, Flags]:
        """For the variables that the given values limit, by their turn."""
        rests, allowed = {trend.target for trend in self._layout.trends}, {}
        for turn, variable in enumerate(self._layout.variables):
            bins, place = variable.bins, variable.place
            is_allowed = np.ones(len(bins), bool)
            if place in self._cells and (place not in rests or np.isnan(self._cells[place])):
                own = bins.encode(variable.of_column(np.array([self._cells[place]])))
                is_allowed = np.arange(len(bins)) == own
            elif variable.part == "whole" and place not in rests:
                is_allowed = self._keys_allowed(turn)
            if not is_allowed.any():
                rules = "; ".join(r.text for r in self._layout.rules if r.sources == {place})
                raise ValueError(f"rows with {self} are impossible by the rules {rules}")
            if not is_allowed.all():
                allowed[turn] = is_allowed
        return allowed

    def _keys_allowed(self, turn: int) -> Flags:
        """The bins of a key that lead to the values given for the columns that it fixes."""
        variable = self._layout.variables[turn]
        values = np.r_[*variable.bins.ends, [np.nan] if variable.bins.empty_share else []]
        fits = np.ones(len(values), bool)
        for place, rule in self._layout.rules.computing.items():
            is_its_key = isinstance(rule, Lookup) and rule.sources == {variable.place}
            if is_its_key and place in self._cells:
                keys = np.broadcast_to(values[:, None], (len(values), len(self._columns)))
                fits &= sortable(rule.computed(keys)[0]) == sortable(np.array(self._cells[place]))
        return np.isin(np.arange(len(variable.bins)), variable.bins.encode(values[fits]))

    def completed(self, drawn: Cells) -> tuple[Cells, Flags]:
        """Whole rows, and which of them are valid and have the given values."""
        rests, is_near = {trend.target for trend in self._layout.trends}, True
        for place, cell in self._cells.items():
            drawn[:, place] = drawn[:, place] if place in rests else cell
        for place in self._cells.keys() & self._sources.keys():
            is_near &= self._adjust(drawn, place)
        cells, is_valid = self._layout.completed(drawn)
        for place, cell in self._cells.items():
            is_valid &= sortable(cells[:, place]) == sortable(np.array(cell))
            cells[:, place] = cell  # so that a rule that it contradicts is seen to break
        return cells, is_valid & is_near

    def _adjust(self, drawn: Cells, place: int) -> Any:
        """A computed amount rarely hits its value by chance, so one source makes up the rest."""
        found = self._layout.completed(drawn)[0][:, place]
        miss = self._cells[place] - found
        is_lookup = isinstance(self._layout.rules.computing.get(place), Lookup)
        if is_lookup or np.isnan(miss).all() or (miss == 0).mean() > _NEAREST / 5:
            return True
        for source in self._finest_sources(place):
            moved, shift = drawn.copy("F"), np.nanstd(drawn[:, source]) or 1.0
            shift = max(shift, getattr(self._columns[source], "step", 0))
            moved[:, source] += shift
            with np.errstate(all="ignore"):
                change = miss * shift / (self._layout.completed(moved)[0][:, place] - found)
            if np.isfinite(change).any():
                drawn[:, source] += np.where(np.isfinite(change), change, 0)
                return np.abs(miss) <= np.nanquantile(np.abs(miss), _NEAREST)
        return True

    def _finest_sources(self, place: int) -> list[int]:
        """The amounts that `place` follows from and that may change. Last comes its own rest."""
        roots, pending = set[int](), [place]
        while pending:
            pending += (new := self._sources.get(pending.pop(), set()) - roots)
            roots |= new
        free = [p for p in roots if p not in self._cells and self._columns[p].is_ordered]
        free = [p for p in free if p not in self._layout.rules.computing]

        def coarseness(source: int) -> float:
            low, high, _ = self._layout.limits[source]
            return getattr(self._columns[source], "step", 0) / (high - low or 1)

        free.sort(key=coarseness)
        return free if place in self._layout.rules.computing else [*free, place]


def _span(column: Column, low: float, high: float) -> str:
    if low > high:
        return "is empty in all samples"
    if isinstance(column, Ordered):
        # Limits may lie between two steps.
        nearest = column.snap(np.array([low, high]))
        inward = column.step * np.array([nearest[0] < low, nearest[1] > high]) * [1, -1]
        low, high = column.snap(nearest + inward)
    return f"runs from {column.show(low)} to {column.show(high)}"
