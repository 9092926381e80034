"""Candidates for rules in which one or two keys fix a column."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..columns import Cells, Codes, Flags
from ..schema import Schema
from .expressions import CALENDAR, name_of, parse, sortable
from .rule_set import RuleSet

# With fewer rows for a key on average, a target that is as varied would make samples copies.
_ROWS_FOR_A_KEY, _ROWS_FOR_A_RANGE = 5, 10
_MOST_FIRST_VALUES, _MOST_PAIRS, _ROWS_SCREENED = 32, 2000, 2000


class _Key(NamedTuple):
    text: str
    place: int
    codes: Codes  # the ranks of its values
    size: int
    is_ordered: bool


def candidates(
    schema: Schema, cells: Cells, is_new: Flags, rules: RuleSet, evidence: float
) -> Iterator[str]:
    """Single keys first, and of those the coarsest.

    `is_new` leaves out rows that were entered twice, and `rules` are those found so far.
    """
    keys = sorted(_keys(schema, cells), key=lambda key: (key.size, key.is_ordered))
    columns = [key for key in keys if key.text == name_of(schema.columns[key.place])]
    if not columns:
        return
    targets = np.column_stack([key.codes[:_ROWS_SCREENED] for key in columns])
    firsts = [key for key in keys if key.size <= _MOST_FIRST_VALUES]
    pairs = (
        (first, last)
        for (at, first), (after, last) in itertools.product(enumerate(firsts), enumerate(keys))
        if first.place != last.place and (after > at or last.is_ordered)
    )
    for used in itertools.chain(((key,) for key in keys), itertools.islice(pairs, _MOST_PAIRS)):
        groups = used[0].codes if len(used) == 2 else np.zeros(len(cells), np.intp)
        joint = groups * used[-1].size + used[-1].codes
        order = joint[:_ROWS_SCREENED].argsort()
        changes = np.diff(targets[order], axis=0) != 0
        conflicts = changes[np.diff(joint[order]) == 0].any(0)
        for target in itertools.compress(columns, ~conflicts):
            is_settled = target.place in rules.computing and (
                len(used) > 1 or used[0].place in rules.computing
            )
            if is_settled or any(key.place == target.place for key in used):
                continue
            if _evidence(used, groups, joint, target, is_new) >= evidence:
                yield f"{', '.join(key.text for key in used)} fixes {target.text}"


def _keys(schema: Schema, cells: Cells) -> Iterator[_Key]:
    for place, column in enumerate(schema.columns):
        name = name_of(column)
        found = {name: cells[:, place]}
        for text in (f"{part}({name})" for part in CALENDAR if column.kind == "date"):
            found[text] = parse(text, schema)[0](cells)
        for text, values in found.items():
            distinct, codes = np.unique(sortable(values), return_inverse=True)
            if len(distinct) > 1 and not column.is_invented:
                yield _Key(text, place, codes, len(distinct), column.is_ordered)


def _evidence(
    used: tuple[_Key, ...], groups: Codes, joint: Codes, target: _Key, is_new: Flags
) -> float:
    """How unlikely it is, in nats, that the keys seem to fix the target and do not."""
    # A category may fix all other columns, and then its rows are rightly the same.
    if len(used) > 1 or (used[0].is_ordered and used[0].size > _MOST_FIRST_VALUES):
        used = tuple(key._replace(codes=key.codes[is_new]) for key in used)
        groups, joint = groups[is_new], joint[is_new]
        target = target._replace(codes=target.codes[is_new])
    order, rows = joint.argsort(kind="stable"), len(joint)
    repeats = order[1:][np.diff(joint[order]) == 0]
    keys = rows - len(repeats)
    is_grouping = len(used) == 1 and 2 * target.size <= keys <= 3 * len(repeats)
    if is_grouping or rows >= _ROWS_FOR_A_KEY * keys:
        # Two keys must do better than either does alone.
        rivals = [key.codes for key in used] if len(used) > 1 else [groups]
        return min(_surprise(target.codes, rival)[repeats].sum() for rival in rivals)
    # Otherwise each of the target's values must have one range of the last key, and one for empty.
    outcomes = groups * target.size + target.codes
    runs, least = 1 + np.count_nonzero(np.diff(outcomes[order])), len(np.unique(outcomes))
    is_ranges = used[-1].is_ordered and runs <= least + groups.max() + 1
    is_ranges &= rows >= _ROWS_FOR_A_RANGE * runs
    return _surprise(target.codes, groups).sum() - runs * np.log(rows) if is_ranges else 0.0


def _surprise(codes: Codes, given: Codes) -> Cells:
    """For each row, minus the logarithm of its code's share among rows with the same `given`."""
    _, pairs, counts = np.unique(
        given * (codes.max() + 1) + codes, return_inverse=True, return_counts=True
    )
    return np.log(np.bincount(given)[given] / counts[pairs])
