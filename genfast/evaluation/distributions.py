"""Compares the distributions of single columns, and the relations between pairs of them."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import rankdata

from .row_sets import Array

# With fewer rows in each cell of a pair, noise would hide the relation.
_ROWS_A_CELL, _LEAST_BINS, _MOST_BINS = 30, 3, 16


def column_error(ours: Array, theirs: Array, is_category: bool) -> float:
    """The total variation distance for categories, and the Kolmogorov-Smirnov one for the rest.

    An empty cell counts as one more value, above all the others.
    """
    values, codes = np.unique(np.concatenate([ours, theirs]), return_inverse=True)
    shares = [np.bincount(c, minlength=len(values)) / len(c) for c in np.split(codes, [len(ours)])]
    gaps = shares[0] - shares[1]
    return float(np.abs(gaps).sum() / 2 if is_category else np.abs(gaps.cumsum()).max())


def frequency_ranks(cells: Array) -> Array:
    """0 for the commonest value, 1 for the next, and so on."""
    _, codes, counts = np.unique(cells, return_inverse=True, return_counts=True)
    return np.argsort(np.argsort(-counts, kind="stable"))[codes]


def binned(cells: Array, is_category: bool, bins: int) -> Array:
    """Bins of about equal shares, or the commonest categories. Empty cells are in bin `bins`."""
    codes, is_filled = np.full(len(cells), bins), ~np.isnan(cells)
    filled = cells[is_filled]
    if is_category:
        codes[is_filled] = np.minimum(frequency_ranks(filled), bins - 1)
    else:
        # Tied cells share their middle rank, so a very common value gets a bin to itself.
        codes[is_filled] = bins * (rankdata(filled) - 0.5) // max(1, len(filled))
    return codes


def pair_errors(sets: Sequence[Array], held_out: Array, is_category: Array) -> list[Array]:
    """For each set, how differently each pair of columns is related there and in `held_out`.

    All have equally many rows. The pairs are in the order of `itertools.combinations`.
    """
    bins = int(np.clip(np.sqrt(len(held_out) / _ROWS_A_CELL), _LEAST_BINS, _MOST_BINS))
    pooled = np.concatenate([*sets, held_out]).T
    codes = np.stack([binned(*column, bins) for column in zip(pooled, is_category, strict=True)])
    parts, errors = np.split(codes, len(sets) + 1, axis=1), [np.empty((len(sets), 0))]
    for first in range(len(codes) - 1):
        *ours, theirs = (_dependence(part[first], part[first + 1 :], bins + 1) for part in parts)
        errors.append(np.abs(np.stack(ours) - theirs).sum((2, 3)) / 2)
    return list(np.concatenate(errors, axis=1))


def _dependence(first: Array, others: Array, bins: int) -> Array:
    """The joint shares of one column with each other one, less those of independent columns.

    The subtraction keeps a column that fits badly by itself from spoiling all its pairs.
    """
    places = others + bins * first + bins**2 * np.arange(len(others))[:, None]
    counts = np.bincount(places.ravel(), minlength=len(others) * bins**2)
    joint = counts.reshape(-1, bins, bins) / len(first)
    return joint - joint.sum(1, keepdims=True) * joint.sum(2, keepdims=True)
