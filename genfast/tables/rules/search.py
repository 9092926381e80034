"""Finds a table's rules, and keeps those that neither chance nor other rules explain."""

import itertools
import math
import warnings
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from ..columns import Cells, Flags
from ..lone import Counted, lone_cells
from ..schema import Schema
from . import conditions, formulas, lookups
from .rule import Lookup, Rule, parse_rule
from .rule_set import RuleSet

LEAST_ROWS = 30
# Chance would give a table one false rule less often than this.
_BY_CHANCE = 1e-3
_EQUAL_BY_CHANCE, _MANY_EQUAL = 0.05, 0.3  # shares of the rows
# Candidates come from so many rows, and are then checked on all.
_MOST_ROWS, _ROWS_OF_A_WIDE_TABLE, _MOST_COMPARISONS = 50_000, 2000, 200_000_000
_SHUFFLED_ROWS, _MOST_CANDIDATES = 8192, 3000


class RowSample:
    """The rows that candidates come from."""

    def __init__(self, cells: Cells) -> None:
        (count, width), self.rng = cells.shape, np.random.default_rng(0)
        most = min(_MOST_ROWS, max(_ROWS_OF_A_WIDE_TABLE, _MOST_COMPARISONS // width**2))
        self.places = self.rng.permutation(count)[:most]
        self.rows = np.asfortranarray(cells[self.places])
        self.is_new = _are_new(self.rows, self.rng)
        self.distinct = np.asfortranarray(self.rows[self.is_new])


def find_rules(
    schema: Schema, cells: Cells, declared: Iterable[Rule] = (), counted: Counted | None = None
) -> list[Rule]:
    """The declared rules, and then those that are found, which name no lone values."""
    if len(cells) < LEAST_ROWS:
        return list(declared)
    sample, counted = RowSample(cells), counted or Counted.of(schema.columns, cells)
    different = sample.rows[counted.rows(sample.places)]
    # A value may be lone among the sample's distinct rows, or in the whole table.
    is_lone = lone_cells(sample.distinct, np.ones(len(sample.distinct), bool))
    is_lone |= lone_cells(cells, counted.cells)[sample.places[sample.is_new]]
    return rules_in(sample, schema, cells, declared, different, is_lone)


def rules_in(
    sample: RowSample,
    schema: Schema,
    cells: Cells,
    declared: Iterable[Rule],
    different: Cells,
    is_lone: Flags,
) -> list[Rule]:
    """Only the sample's `different` rows count as evidence. `is_lone` is of its distinct ones."""
    rules, some, distinct = RuleSet(schema, declared), sample.rows, sample.distinct
    count = len(cells) * len(different) // len(some)
    # In nats. A rule needs more of it where there are more pairs of columns to try.
    evidence = math.log(cells.shape[1] ** 2 / _BY_CHANCE)
    candidates = itertools.chain(
        formulas.equations(schema, distinct, rules),
        lookups.candidates(schema, some, sample.is_new, rules, evidence),
        formulas.comparisons(schema, distinct),
        conditions.candidates(schema, distinct, is_lone, evidence),
    )
    shuffled = _Shuffled(different, rules, sample.rng)
    for text in itertools.islice(candidates, _MOST_CANDIDATES):
        try:
            rule = parse_rule(text, schema, some)
            if not rule.holds(some).all() or shuffled.share_breaking(rule) * count < evidence:
                continue
            rule = parse_rule(text, schema, cells)
        except ValueError:  # a lookup that is too large, or a name that two columns print as
            continue
        if rule.holds(cells).all():
            rules.add(rule)
    return list(rules)


def _are_new(cells: Cells, rng: np.random.Generator) -> Flags:
    """Many equal rows were entered several times, unless chance would make equal rows too."""
    is_repeated = pd.DataFrame(cells).duplicated().to_numpy()
    by_chance = pd.DataFrame(rng.permuted(cells, axis=0)).duplicated().mean()
    return ~is_repeated | (by_chance > _EQUAL_BY_CHANCE or is_repeated.mean() < _MANY_EQUAL)


class _Shuffled:
    """Rows of unrelated columns that keep the rules so far. A new rule must tell us more."""

    def __init__(self, cells: Cells, rules: RuleSet, rng: np.random.Generator) -> None:
        self._cells = np.array([rng.choice(column, _SHUFFLED_ROWS) for column in cells.T]).T
        self._rules, self._computed = rules, 0
        self._holds: dict[str, Flags] = {}

    def share_breaking(self, rule: Rule) -> float:
        if self._computed != len(computing := self._rules.computing):
            self._rules.compute(self._cells, computing)
            self._computed, self._holds = len(computing), {}
        is_kept = np.ones(_SHUFFLED_ROWS, bool)
        for known in self._rules:
            if known.places & rule.places:
                if known.text not in self._holds:
                    self._holds[known.text] = known.holds(self._cells)
                is_kept &= self._holds[known.text]
        return 1 - rule.holds(self._cells)[is_kept].mean() if is_kept.any() else 1.0


def choose_rules(
    schema: Schema,
    cells: Cells,
    declared: Iterable[str],
    ignored: Iterable[str],
    counted: Counted | None = None,
) -> list[Rule]:
    """The rules for a fit. `ignored` names found rules, or is "all" of them."""
    own, problems = [], []
    for text in declared:
        try:
            own.append(declared_rule(text, schema, cells))
        except ValueError as error:
            problems.append(str(error))
    unwanted = {bare(text): text for text in ignored}
    counted = counted or Counted.of(schema.columns, cells)
    every = own if "all" in unwanted else find_rules(schema, cells, own, counted)
    found = every[len(own) :]
    known = {"all", *(bare(rule.text) for rule in found)}
    if unknown := [text for key, text in unwanted.items() if key not in known]:
        listed = "; ".join(map(str, found)) or "none"
        problems.append(f"there is no rule {unknown[0]!r} to turn off; those found are: {listed}")
    if problems:
        raise ValueError("\n".join(problems))
    rules = own + [rule for rule in found if bare(rule.text) not in unwanted]
    return [*_without_lone_keys(rules, len(own), schema, cells, counted.cells)]


def _without_lone_keys(
    rules: list[Rule], declared: int, schema: Schema, cells: Cells, counted: Flags
) -> Iterator[Rule]:
    """A lookup that then knows under half of the rows is left out, or refused if it is declared."""
    for turn, rule in enumerate(rules):
        if not isinstance(rule, Lookup):
            yield rule
            continue
        rule = rule.without_lone_keys(schema, cells[counted[:, [*rule.places]].all(1)])
        if len(rule.entries) and rule.computed(cells)[1].mean() >= 0.5:
            yield rule
        elif turn < declared:
            raise _too_rare(rule)


def _too_rare(rule: Rule) -> ValueError:
    return ValueError(
        f"cannot use the rule {rule.text!r}: its keys repeat too rarely to be learned; write it as "
        "a formula, or leave it out"
    )


def declared_rule(text: str, schema: Schema, cells: Cells) -> Rule:
    rule = parse_rule(text, schema, cells)
    if isinstance(rule, Lookup) and 4 * len(rule.entries) > len(cells) > 20:
        raise _too_rare(rule)
    broken = int((~rule.holds(cells)).sum())
    fault = f"{broken:,} of the {len(cells):,} rows break the rule {rule.text!r}"
    if 2 * broken > len(cells):
        raise ValueError(f"{fault}; correct it, or leave it out")
    if broken:
        warnings.warn(f"{fault}; samples will keep it", stacklevel=2)
    return rule


def bare(text: str) -> str:
    """A shell makes blanks and quotation marks hard to get right."""
    return "".join(char for char in text if not char.isspace() and char not in "`'\"")
