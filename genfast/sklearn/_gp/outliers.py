"""Finds gross errors in the targets, which would spoil a fit that takes the noise to be Gaussian.

A row is one if the other rows predict it far worse than the tail of their own errors allows, and
its input does not explain that: it lies among the others, and its neighbours are ordinary.
"""

import math

import numpy as np
import torch
from torch import Tensor

from .clusters import adjacent, chances, nearest
from .rows import Array, TrainingRows, batches
from .sketch import ROWS_FOR_SPREAD, Sketch, middle_and_spread

# Few rows predict each other too poorly to show any error but a remote one.
_LEAST_ROWS, _FEW_ROWS = 10, 25
# A round settles the errors within this factor of its largest.
_ROUNDS, _RANGE_OF_ROUND = 4, 20.0
# Of a normal distribution's sizes: the 90th percentile over the median.
_NORMAL_TAIL = 2.44
# In 90th percentiles: an error that counts in a neighbour, and one that the sketch sets aside.
_NOTABLE, _LARGE = 2.0, 3.0
# Of the limit for gross errors.
_DOUBTFUL = 0.4
# A gross error is at least this share of the target's spread.
_LEAST_SHARE = 0.1
# Any more are a part of the data. Three are always possible.
_MOST_SHARE, _MOST_ROWS, _ALWAYS_POSSIBLE = 0.06, 1000, 3
# In spreads: an input so far out explains a target that is up to so many times as far out.
_REMOTE, _MOST_SLOPE = 2.0, 4.0
# Neighbours explain an error if theirs are not so many times smaller, and chance is this unlikely.
_MOST_RATIO, _CHANCE = 50.0, 0.02
# Where a row is plainly wrong, others of about its size probably are too.
_LONE, _LIKE_RATIO, _CHANCE_AMONG_ERRORS = 0.5, 5.0, 1e-4


def gross_errors(rows: TrainingRows) -> Array:
    """A mask of the rows."""
    aside = np.zeros(len(rows), bool)
    if len(rows) < _LEAST_ROWS or (len(rows) <= _FEW_ROWS and not _has_remote_target(rows)):
        return aside
    # Errors bend the sketch towards them, so one without the doubtful rows judges all rows again.
    for _ in range(_ROUNDS):
        gaps, is_gross = _unexplained(Sketch(rows[~aside]), rows)
        gaps[aside] = 0
        if not gaps.any():
            break
        aside |= gaps > gaps.max() / _RANGE_OF_ROUND
    return is_gross


def _has_remote_target(rows: TrainingRows) -> bool:
    middle, spread, _ = middle_and_spread(rows.y)
    return bool((np.abs(rows.y - middle) > _REMOTE * spread).any())


def _unexplained(sketch: Sketch, rows: TrainingRows) -> tuple[Array, Array]:
    """The size of each doubtful row's error, or else zero; and which errors are beyond doubt."""
    found, is_gross = np.zeros(len(rows)), np.zeros(len(rows), bool)
    most = int(max(_ALWAYS_POSSIBLE, min(_MOST_ROWS, _MOST_SHARE * len(rows))))
    for errors, gaps, sizes in zip(*_errors(sketch, rows), strict=True):
        # Among few rows, the sketch can find a way to predict one wrong row from another.
        excess = np.maximum(errors / _limit(errors), sizes / _limit(sizes) / _LARGE)
        gaps = np.where(excess > errors / _limit(errors), sizes, gaps)
        excess[gaps < _LEAST_SHARE] = 0
        suspects = np.argsort(-excess)[: min(most, (excess > _DOUBTFUL).sum())]
        if len(suspects) == 0 or (excess > 1).sum() > most:
            continue
        remote = np.maximum(_REMOTE, sizes[suspects] / _MOST_SLOPE)
        is_explained = _remoteness(rows, suspects) > remote
        is_explained |= _are_shared(sketch, rows, suspects, errors, sizes)
        lone = suspects[~is_explained]
        found[lone] = np.maximum(found[lone], gaps[lone])
        is_gross[lone] |= excess[lone] > 1
    return found, is_gross


def _errors(sketch: Sketch, rows: TrainingRows) -> tuple[Array, Array, Array]:
    """Targets × rows: errors over their expected sizes, errors in spreads, and targets in spreads.

    Targets that are nearly always the same have nothing to compare an error with, and are left out.
    """
    precision, chosen = sketch.precision(sketch.noise), np.flatnonzero(sketch.has_spread)
    duals, left_out = torch.zeros_like(sketch.targets), torch.zeros_like(sketch.targets)
    for target in chosen:
        duals[:, target], left_out[:, target] = _robust_fit(precision, sketch.targets[:, target])
    means, variances = np.empty((len(rows), duals.shape[1])), np.empty(len(rows))
    for some in batches(len(rows), rows.X.shape[1] + 8 * len(precision)):
        near = sketch.covariances(rows[some])
        means[some] = (near @ duals).numpy()
        unknown = (1 - (near @ precision * near).sum(1)).clamp(min=0).numpy()
        variances[some] = unknown + sketch.noise / rows[some].votes
    _, here, there = np.intersect1d(rows.places, sketch.rows.places, return_indices=True)
    means[here], variances[here] = left_out.numpy()[there], 1 / precision.diagonal().numpy()[there]
    scaled, means = sketch.scaled(rows.y).T[chosen], means.T[chosen]
    gaps = np.abs(scaled - np.sinh(means)) / np.cosh(means)
    return gaps / variances**0.5, gaps, np.abs(scaled)


def _robust_fit(precision: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The dual weights, and each row's prediction from the others.

    Rows with large errors are set aside one by one, or their neighbours would seem to err too.
    """
    left, is_kept = precision.clone(), torch.ones_like(target, dtype=torch.bool)
    for _ in range(len(target) // 5):
        errors = (left @ target).abs() / left.diagonal().sqrt()
        worst = errors.where(is_kept, 0).argmax()
        if errors[worst] <= _LARGE * _NORMAL_TAIL * errors[is_kept].quantile(0.5):
            break
        left -= left[worst].outer(left[worst] / left[worst, worst])
        is_kept[worst] = False
    dual = (left @ target).where(is_kept, 0)
    aside = torch.linalg.solve(precision, dual)
    return dual, (target - dual / left.diagonal()).where(is_kept, aside)


def _limit(errors: Array) -> float:
    """Higher if the errors have a heavy tail, and for many rows, among which one weighs less."""
    median, high = np.quantile(errors, [0.5, 0.9], method="lower")
    tail = max(_NORMAL_TAIL, high / (median + 1e-30))
    return float(high * max(tail**2, 0.3 * math.sqrt(len(errors))))


def _remoteness(rows: TrainingRows, suspects: Array) -> Array:
    """Each one's farthest cell from the median of the other rows, over their spread."""
    others = rows[np.delete(np.arange(len(rows)), suspects)]
    middle, spread, _ = middle_and_spread(others[:ROWS_FOR_SPREAD].x)
    gaps = np.abs(rows[suspects].x - middle)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.nan_to_num(gaps / spread).max(1)


def _are_shared(
    sketch: Sketch, rows: TrainingRows, suspects: Array, errors: Array, sizes: Array
) -> Array:
    """Whether each one's neighbours have large errors, or extreme targets, beyond chance."""
    tests = []
    for values in errors, sizes:
        notable = _NOTABLE * np.quantile(values, 0.9, method="lower")
        tests.append((values, np.maximum(notable, values[suspects] / _MOST_RATIO)))
    near, beside = nearest(rows, suspects, sketch.points), np.stack([*adjacent(rows, suspects)])
    in_space = np.min([chances(*test, near) for test in tests], 0)
    in_column = np.min([chances(*test, beside) for test in tests], (0, 1))
    # Every suspect and column is a try, and the sketch may have picked two columns to suit them.
    dims = rows.X.shape[1]
    chance = np.minimum(in_space * dims, in_column) * dims * len(suspects)
    logs = np.log(sizes[suspects] + 1e-30)
    is_like_lone = (abs(logs[:, None] - logs[chance >= _LONE]) < math.log(_LIKE_RATIO)).any(1)
    return chance < np.where(is_like_lone, _CHANCE_AMONG_ERRORS, _CHANCE)
