"""Planes around each class: the facets of its shape, or of its shadows in small subspaces."""

import itertools
import sys
from collections.abc import Iterator
from decimal import ROUND_DOWN, Context
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import QhullError

from .._guards import require_directions
from . import facets
from .placement import Floats, Integers, offsets_past, unit
from .subspaces import SHADOW_DIMS, SubspaceDims, TooThin, views

# So many shadows in a row must be empty before α counts as too large.
_MOST_EMPTY_SHADOWS = 64
# Once the other shadows outnumber the empty ones by this, no such run will come.
_SAFE_LEAD = 16


class _Plane(NamedTuple):
    normal: Floats
    corners: Integers  # rows of the data
    alpha: float


def shape_planes(
    x: Floats,
    classes: NDArray[Any],
    indices: Integers,
    budget: int,
    alpha: float | None,
    subspace_dims: SubspaceDims,
    rng: np.random.RandomState,
) -> tuple[Floats, Floats, NDArray[Any], Floats]:
    """The normals, offsets, classes and α of at most `budget` planes, which the classes take in
    turn. α = 0 gives convex hulls, and None chooses an α for each shape. `indices` has each
    row's place in `classes`."""
    if budget < len(classes):
        raise ValueError(f"n_planes={budget} is fewer than the {len(classes)} classes")
    sources = [
        _planes_of(x, indices == i, name, budget, alpha, subspace_dims, rng)
        for i, name in enumerate(classes.tolist())
    ]
    turns = (
        (i, plane)
        for turn in itertools.zip_longest(*sources)
        for i, plane in enumerate(turn)
        if plane is not None
    )
    taken = sorted(itertools.islice(turns, min(budget, sys.maxsize)), key=lambda pair: pair[0])
    if not taken:
        raise ValueError("no class has a shape: each is 1 sample, or copies of one")
    owners, planes = zip(*taken, strict=True)
    normals, alphas = np.array([p.normal for p in planes]), np.array([p.alpha for p in planes])
    counts, corners = [len(p.corners) for p in planes], np.concatenate([p.corners for p in planes])
    past_each = offsets_past(x, normals.repeat(counts, axis=0), x[corners])
    offsets = np.minimum.reduceat(past_each, np.cumsum(counts) - counts)
    return normals, offsets, classes[list(owners)], alphas


def _planes_of(
    x: Floats,
    members: NDArray[np.bool_],
    name: object,
    budget: int,
    alpha: float | None,
    subspace_dims: SubspaceDims,
    rng: np.random.RandomState,
) -> Iterator[_Plane]:
    rows, limits, any_found = np.flatnonzero(members), [], False
    lead = 0 if alpha else _SAFE_LEAD
    try:
        for view in views(x, rows, np.flatnonzero(~members), subspace_dims, alpha != 0, rng):
            if view.is_shadow and lead >= _SAFE_LEAD:
                # Shadows never run out, so the budget is no mere ceiling.
                require_directions(f"n_planes={budget}", budget, x.shape[1])
            try:
                if alpha == 0:
                    found, used = facets.hull(view.points, view.noise), 0.0
                else:
                    found, used = facets.alpha_shape(view.points, view.noise, alpha)
            except facets.EmptyShape as empty:
                limits.append(empty.most_alpha)
                lead -= 1
                if len(limits) == _MOST_EMPTY_SHADOWS:
                    break
                continue
            limits, any_found, lead = [], True, lead + 1
            for normal, corners in zip(found.normals @ view.basis, found.corners, strict=True):
                if view.is_evened:
                    normal = unit(normal[None])[0]
                    # One huge entry can shrink the rest of its column to rounding error.
                    corners = np.append(corners, (x[rows] @ normal).argmax())
                yield _Plane(normal, rows[np.unique(corners)], used)
    except facets.TooManyFacets as excess:
        if subspace_dims != "auto":
            raise ValueError(
                f"the shape of class {name!r} {excess}; build it in smaller subspaces, with "
                f"subspace_dim='auto' or {SHADOW_DIMS}"
            ) from None
        yield from _planes_of(x, members, name, budget, alpha, SHADOW_DIMS, rng)
    except TooThin:
        raise ValueError(
            f"the columns of class {name!r} differ too much in size for an α-shape, which depends "
            "on distances; standardise the columns, or pass method='hull'"
        ) from None
    except QhullError as error:
        raise ValueError(
            f"Qhull cannot build the shape of class {name!r}, which is nearly flat or has columns "
            "of very different sizes; standardise the columns, or pass subspace_dim=1"
        ) from error
    if limits and not any_found:
        # Rounded down, so that the printed limit works.
        limit = Context(6, ROUND_DOWN).create_decimal(max(limits))
        raise ValueError(
            f"alpha={alpha} leaves nothing of class {name!r}, whose limit is {limit}; "
            "lower it, or pass alpha='auto'"
        )
