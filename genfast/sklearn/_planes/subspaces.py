"""The few dimensions in which a class's shape is built: its own span, or shadows of it."""

import warnings
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .facets import MOST_DIMS, TooManyFacets
from .placement import Floats, Integers

SubspaceDims = int | Literal["auto"] | None

# "auto" builds exact shapes up to the first, and shadows with the second.
_MOST_EXACT_DIMS, SHADOW_DIMS = 3, 2
# Shadows are cast this many at a time, in one pass over the class's rows.
_SHADOWS_AT_ONCE = 16
_SHORT_ROW = 16
# An axis is real if a point lies this many roundings along it.
_LEAST_EXTENT = 16
# The error of the float64 arithmetic here, over the class's size.
_OWN_ROUNDING = 1e-13
# Columns whose extents differ by more than the first are evened out. Beyond the second, float64
# cannot hold the entries of a unit normal.
_MOST_RATIO, _MOST_EVENED_RATIO = 1e6, 1e290
# In a longer and thinner view than this, distinct facets begin to pass for one.
_MOST_ASPECT = 1e8


class TooThin(ValueError):
    """Distances along one column are lost in the rounding of those along another."""


class Subspace(NamedTuple):
    basis: Floats  # a row of the data's columns for each axis; orthonormal unless `is_evened`
    points: Floats  # the class's centred coordinates
    noise: Floats  # a bound on the rounding error of each
    is_shadow: bool
    is_evened: bool = False


def views(
    x: Floats,
    rows: Integers,
    others: Integers,
    dims: SubspaceDims,
    keep_distances: bool,
    rng: np.random.RandomState,
) -> Iterator[Subspace]:
    """One view if the class lies in few dimensions, none if it is a point, and otherwise an endless
    run of shadows. Columns of very different sizes are evened out, unless `keep_distances`."""
    points, epsilon = x[rows].astype(np.float64, copy=False), float(np.finfo(x.dtype).eps)
    noise = np.abs(points)
    noise += noise.mean(axis=0)
    noise *= epsilon
    mean = points.mean(axis=0)
    points -= mean
    # The mean's own rounding error would otherwise pass for one more dimension.
    points -= points.mean(axis=0)

    def directions(shape: tuple[int, int]) -> Floats:
        # Directions towards other classes' rows give facets that separate the class from them. In a
        # random direction, nearly all rows of every class would be inside.
        return x[rng.choice(others if len(others) else rows, shape)] - mean

    # NumPy is slow to reduce down rows that are short.
    extents = np.abs(points, order="F" if len(mean) < _SHORT_ROW else "C").max(axis=0)
    roundings = 2 * epsilon * np.abs(mean)
    varies = _varying(extents, roundings)
    if not varies.any():
        return
    smallest, largest = float(extents[varies].min()), float(extents[varies].max())
    swamped = _LEAST_EXTENT * roundings[~varies].max(initial=0) > smallest / 10
    if largest <= _MOST_RATIO * smallest and not swamped:
        yield from _views(points, noise, directions, dims, rng)
        return
    if largest > _MOST_EVENED_RATIO * smallest:
        raise ValueError(
            "the sizes of X's columns differ by more than float64's range; rescale them"
        )

    def in_units(units: Floats) -> Iterator[Subspace]:
        """Without the constant columns, whose rounding would hide what the others do."""
        scaled = points[:, varies] / units, noise[:, varies] / units
        for view in _views(
            *scaled, lambda shape: directions(shape)[..., varies] / units, dims, rng
        ):
            basis = np.zeros((len(view.basis), len(varies)))
            basis[:, varies] = view.basis * (units.min() / units)
            yield view._replace(basis=basis, is_evened=not keep_distances)

    evened = in_units(extents[varies])
    if not keep_distances:
        yield from evened
    elif whole := next(evened, None):
        for view in in_units(np.ones(1)):
            sizes = np.abs(view.points).max(axis=0)
            has_fewer_axes = len(sizes) < len(whole.basis) or view.is_shadow != whole.is_shadow
            if has_fewer_axes or sizes.max() > _MOST_ASPECT * sizes.min():
                raise TooThin
            yield view


def _varying(extents: Floats, roundings: Floats) -> NDArray[np.bool_]:
    """Which columns differ by more than their rounding."""
    varies = extents > _LEAST_EXTENT * roundings
    if len(doubtful := np.flatnonzero(~varies & (extents > 2 * roundings))):
        warnings.warn(
            f"column {doubtful[0]} of X varies only in its last digits within a class, whose shape "
            "therefore ignores it. Subtract the column's mean, or use float64.",
            stacklevel=1,
        )
    return varies


def _views(
    points: Floats,
    noise: Floats,
    directions: Callable[[tuple[int, int]], Floats],
    dims: SubspaceDims,
    rng: np.random.RandomState,
) -> Iterator[Subspace]:
    count, columns = points.shape
    most = MOST_DIMS if dims is None else _MOST_EXACT_DIMS if dims == "auto" else dims

    if columns > most + 1:
        # Mixtures of the rows span them if they lie in so few dimensions, and cost no large SVD.
        probes = np.linalg.qr((rng.standard_normal((most + 8, count)) @ points).T)[0].T
    else:
        probes = np.eye(columns)
    own = _real_views(probes[None], points, noise, are_shadows=False)
    if not own or len(own[0].basis) <= most:
        yield from own
        return
    if dims is None:
        raise TooManyFacets(f"spans more than {most} dimensions, too many for an exact one")

    width = SHADOW_DIMS if dims == "auto" else dims
    spread = own[0].points.std(axis=0)[:, None] * own[0].basis
    while True:
        axes = directions((_SHADOWS_AT_ONCE, width))
        # A step within the class keeps each direction new, however few the other rows are.
        axes += 0.1 * rng.standard_normal((_SHADOWS_AT_ONCE, width, len(spread))) @ spread
        bases = np.linalg.qr(axes.swapaxes(1, 2))[0].swapaxes(1, 2)
        shadows = _real_views(bases, points, noise, are_shadows=True)
        if not shadows:
            return
        yield from shadows


def _real_views(bases: Floats, points: Floats, noise: Floats, are_shadows: bool) -> list[Subspace]:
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
            found.append(Subspace(basis[real], shadow[:, real], error[:, real], are_shadows))
    return found
