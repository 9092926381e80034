"""The few dimensions in which a class's shape is built: its own span, or shadows of it."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from .facets import MOST_DIMS, TooManyFacets
from .placement import Floats, Integers

SubspaceDims = int | Literal["auto"] | None

# "auto" builds exact shapes up to the first, and shadows with the second.
_MOST_EXACT_DIMS, SHADOW_DIMS = 3, 2
# Shadows are cast this many at a time, in one pass over the class's rows.
_SHADOWS_AT_ONCE = 16
# An axis is real if a point lies this many roundings along it.
_LEAST_EXTENT = 16
# The error of the float64 arithmetic here, over the class's size.
_OWN_ROUNDING = 1e-13


class View(NamedTuple):
    basis: Floats  # orthonormal rows
    points: Floats  # the class's centred coordinates
    noise: Floats  # a bound on the rounding error of each


def views(
    x: Floats, rows: Integers, others: Integers, dims: SubspaceDims, rng: np.random.RandomState
) -> Iterator[View]:
    """One view if the class lies in few dimensions, none if it is a point, and otherwise an endless
    run of shadows."""
    points = x[rows].astype(np.float64)
    noise = (np.abs(points) + np.abs(points).mean(axis=0)) * np.finfo(x.dtype).eps
    mean = points.mean(axis=0)
    points -= mean
    # The mean's own rounding error would otherwise pass for one more dimension.
    points -= points.mean(axis=0)
    most = MOST_DIMS if dims is None else _MOST_EXACT_DIMS if dims == "auto" else dims

    if x.shape[1] > most + 1:
        # Mixtures of the rows span them if they lie in so few dimensions, and cost no large SVD.
        probes = np.linalg.qr((rng.standard_normal((most + 8, len(rows))) @ points).T)[0].T
    else:
        probes = np.eye(x.shape[1])
    own = _real_views(probes[None], points, noise)
    if not own or len(own[0].basis) <= most:
        yield from own
        return
    if dims is None:
        raise TooManyFacets(f"spans more than {most} dimensions, too many for an exact one")

    # Directions towards other classes' rows give facets that separate the class from them. In a
    # random direction, nearly all rows of every class would be inside.
    width, targets = SHADOW_DIMS if dims == "auto" else dims, others if len(others) else rows
    spread = own[0].points.std(axis=0)[:, None] * own[0].basis
    while True:
        directions = x[rng.choice(targets, (_SHADOWS_AT_ONCE, width))] - mean
        # A step within the class keeps each direction new, however few the other rows are.
        directions += 0.1 * rng.standard_normal((_SHADOWS_AT_ONCE, width, len(spread))) @ spread
        bases = np.linalg.qr(directions.swapaxes(1, 2))[0].swapaxes(1, 2)
        shadows = _real_views(bases, points, noise)
        if not shadows:
            return
        yield from shadows


def _real_views(bases: Floats, points: Floats, noise: Floats) -> list[View]:
    """The points in each basis's principal axes, less those along which they differ by rounding."""
    count = len(bases)
    shadows = np.stack(np.split(points @ np.concatenate(bases).T, count, axis=1))
    axes = np.linalg.svd(shadows, full_matrices=False)[2]
    bases, shadows = axes @ bases, shadows @ axes.swapaxes(1, 2)
    errors = np.split(noise @ np.abs(np.concatenate(bases)).T, count, axis=1)
    found = []
    for basis, shadow, error in zip(bases, shadows, errors, strict=True):
        error = error + _OWN_ROUNDING * np.abs(shadow).max()
        real = (np.abs(shadow) > _LEAST_EXTENT * error).any(axis=0)
        if real.any():
            found.append(View(basis[real], shadow[:, real], error[:, real]))
    return found
