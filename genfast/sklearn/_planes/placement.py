"""Puts planes just past data points. A plane exactly through one would leave its sign to rounding,
which differs between back ends and batch sizes."""

import numpy as np
from numpy.typing import NDArray

from genfast.stats.deviations import deviation_quantile, middle_and_rounding

from .._guards import require_directions

Floats = NDArray[np.floating]
Integers = NDArray[np.integer]

# The share of the data's spread that a margin may take for the sake of a later cast to float32.
_MOST_SHARE_OF_SPREAD = 1e-3
_SAMPLE_ROWS = 256
# The share of the data's range that a constant column may add to a margin.
_MOST_SWAMPED = 1e-2
# Spreads within this factor count as alike. They cover this share of the rows, and so no outlier.
_ALIKE, _BULK = 4.0, 0.9


def random_planes(
    x: Floats, count: int, through_origin: bool, rng: np.random.RandomState
) -> tuple[Floats, Floats]:
    """Unit normals in random directions, and offsets."""
    require_directions(f"n_planes={count}", count, dims := x.shape[1])
    normals: Floats = rng.standard_normal((count, dims))
    if through_origin:
        return unit(normals), np.zeros(count)
    normals[:, _swamping(x)] = 0
    normals *= _evening(x)
    normals = unit(normals)
    return normals, offsets_past(x, normals, x[rng.randint(len(x), size=count)])


def unit(vectors: Floats) -> Floats:
    # Squares of very large or very small entries would leave the floating-point range.
    vectors = vectors / np.abs(vectors).max(axis=1, keepdims=True)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def offsets_past(x: Floats, normals: Floats, points: Floats) -> Floats:
    """Offsets that leave each point just on the negative side of its plane. `x` is the data."""
    sample = x[:: -(-len(x) // _SAMPLE_ROWS)].astype(np.float64)
    typical = np.median(np.abs(sample), axis=0)
    magnitude = (np.abs(normals) * (np.abs(points) + typical)).sum(axis=1)
    # A point at the origin is computed exactly, but still has to be off its plane.
    if (exact := magnitude == 0).any():
        # A large column that the plane ignores must not push it away.
        own = np.abs(normals[exact]) @ _sizes(x)
        magnitude[exact] = np.minimum(np.where(own > 0, own, 1), np.abs(sample).mean() or 1)
    roundings = _roundings(x) * magnitude
    # A spread whose square is out of range sets no limit.
    with np.errstate(over="ignore", invalid="ignore"):
        spread = np.sqrt(normals**2 @ sample.var(axis=0))
    for_float32 = np.fmin(roundings * np.finfo(np.float32).eps, _MOST_SHARE_OF_SPREAD * spread)
    margin = np.maximum(roundings * np.finfo(x.dtype).eps, for_float32)
    return -(normals * points).sum(axis=1) - margin


def in_type_of(x: Floats, normals: Floats, offsets: Floats) -> tuple[Floats, Floats]:
    """The planes in x's type, unless its range is too narrow for entries that matter."""
    limits = np.finfo(x.dtype)
    if x.dtype == normals.dtype or np.abs(offsets).max() > limits.max:
        return normals, offsets
    lost = (normals < limits.tiny) & (normals > -limits.tiny) & (normals != 0)
    if lost.any():
        terms = np.abs(normals) * _sizes(x)
        if (lost & (terms > limits.eps * terms.max(axis=1, keepdims=True))).any():
            return normals, offsets
    return normals.astype(x.dtype), offsets.astype(x.dtype)


def _evening(x: Floats) -> Floats:
    """A factor for each column, so that those in small units also decide signs."""
    sample = x[:: -(-len(x) // _SAMPLE_ROWS)].astype(np.float64) / 2
    middle, rounding = middle_and_rounding(sample, is_single=True)
    spreads = deviation_quantile(sample - middle, rounding, _BULK)
    steps = np.zeros(x.shape[1])
    if (varies := spreads > 0).any():
        logs = np.emath.logn(_ALIKE, spreads[varies])
        steps[varies] = np.floor(logs.max() - logs)
    return _ALIKE ** (steps - steps.max())


def _swamping(x: Floats) -> NDArray[np.bool_]:
    """Columns so far from 0 that their share of a margin would push planes off the data, and which
    vary by less than that share."""
    epsilon = 2 * _roundings(x) * np.finfo(x.dtype).eps
    margins = epsilon * np.abs(x[0])
    # Two rows are enough to clear ordinary data.
    if margins.max() <= _MOST_SWAMPED * np.abs(x[0].astype(np.float64) - x[-1]).max():
        return np.zeros(x.shape[1], dtype=bool)
    ranges = x.max(axis=0).astype(np.float64) - x.min(axis=0)
    constant = ranges <= margins
    return constant & (margins > _MOST_SWAMPED * ranges[~constant].max(initial=0)) & ~constant.all()


def _roundings(x: Floats) -> float:
    """Several times what d roundings of random sign add up to."""
    return 4 + np.sqrt(x.shape[1])


def _sizes(x: Floats) -> Floats:
    return np.maximum(x.max(axis=0), -x.min(axis=0))
