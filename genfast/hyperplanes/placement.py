"""Puts planes just past data points. A plane exactly through one would leave its sign to rounding,
which differs between back ends and batch sizes."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Integers = NDArray[np.integer]

# The share of the data's spread that a margin may take for the sake of a later cast to float32.
_MOST_SHARE_OF_SPREAD = 1e-3
_SAMPLE_ROWS = 256


def random_planes(
    x: Floats, count: int, through_origin: bool, rng: np.random.RandomState
) -> tuple[Floats, Floats]:
    """Unit normals in uniformly random directions, and offsets."""
    normals = unit(rng.standard_normal((count, x.shape[1])))
    if through_origin:
        return normals, np.zeros(count)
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
    magnitude[magnitude == 0] = np.abs(sample).mean() or 1
    # Several times what d roundings of random sign add up to.
    roundings = (4 + np.sqrt(x.shape[1])) * magnitude
    spread = np.sqrt(normals**2 @ sample.var(axis=0))
    for_float32 = np.minimum(roundings * np.finfo(np.float32).eps, _MOST_SHARE_OF_SPREAD * spread)
    margin = np.maximum(roundings * np.finfo(x.dtype).eps, for_float32)
    return -(normals * points).sum(axis=1) - margin
