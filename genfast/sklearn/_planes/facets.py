"""The boundary facets of a convex hull or an α-shape, for points that span their few dimensions.

`noise` has the points' shape, and bounds the rounding error of each coordinate.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import ConvexHull, Delaunay

from .placement import Floats, Integers, unit

MOST_DIMS = 10
# The most that Qhull may build above three dimensions, as facets × d², which its time follows.
_MOST_WORK = 6_400_000
# A mesh of scattered points in three dimensions has about 7 simplices for each.
_MOST_PER_POINT_IN_3D = 20
# A corner lies in a plane if it is this many roundings from it, or fewer.
_COPLANAR = 8
_DISTANCES_AT_ONCE = 1 << 20
# The automatic 1/α is a multiple of the radius at which most points are part of the shape.
_COVERED_SHARE, _RADIUS_FACTOR = 0.99, 2.0


class TooManyFacets(ValueError):
    pass


class EmptyShape(ValueError):
    def __init__(self, most_alpha: float) -> None:
        self.most_alpha = most_alpha


class Facets(NamedTuple):
    """Largest first."""

    normals: Floats  # unit, and outward
    corners: list[Integers]  # the points that each passes through


def hull(points: Floats, noise: Floats) -> Facets:
    # A hull is the same in any axes, and Qhull's tolerances suit those in which it is round.
    sizes = np.abs(points).max(axis=0)
    rounded = points / sizes
    if points.shape[1] == 1:
        return Facets(np.array([[-1.0], [1.0]]), [points.argmin(0), points.argmax(0)])
    found = _within_limit(ConvexHull, rounded, points.shape[1])
    normals, noise = found.equations[:, :-1], noise / sizes
    # In a convex shape, a face that shares its plane does so with a neighbour.
    neighbors = found.simplices[found.neighbors]
    is_own = (neighbors[..., None] == found.simplices[:, None, None]).any(axis=3)
    far = neighbors[~is_own].reshape(found.simplices.shape)
    heights = np.einsum("fd,fnd->fn", normals, rounded[far] - rounded[found.simplices[:, :1]])
    slack = _COPLANAR * np.einsum("fd,fnd->fn", np.abs(normals), noise[far])
    may_lead = (np.abs(heights) <= 2 * slack).any(axis=1)
    normals, corners = _merged(rounded, noise, normals, found.simplices, may_lead)
    return Facets(unit(normals / sizes), corners)


def alpha_shape(points: Floats, noise: Floats, alpha: float | None) -> tuple[Facets, float]:
    """The union of the Delaunay simplices of circumradius at most 1/α, and α: chosen, if None."""
    size = np.abs(points).max()
    points = points / size
    simplices, neighbors, radii, insides = _delaunay(points)
    if alpha is None:
        smallest = np.full(len(points), np.inf)
        np.minimum.at(smallest, simplices, radii[:, None])
        covering = np.quantile(smallest[np.isfinite(smallest)], _COVERED_SHARE)
        alpha = float(1 / (_RADIUS_FACTOR * covering * size))
    # With slack, so that the simplices of a regular grid are kept or dropped alike.
    kept = radii * (size * alpha) <= 1 + 1e-6
    if not kept.any():
        raise EmptyShape(1 / (radii.min() * size))
    simplex, opposite = np.nonzero(kept[:, None] & ((neighbors < 0) | ~kept[neighbors]))
    faces = simplices[simplex][np.arange(simplices.shape[1]) != opposite[:, None]]
    faces = faces.reshape(len(simplex), -1)
    normals = np.linalg.svd(_edges(points, faces))[2][:, -1]
    inward = ((insides[simplex] - points[faces[:, 0]]) * normals).sum(axis=1) > 0
    normals[inward] *= -1
    return _merged(points, noise / size, normals, faces, np.ones(len(faces), dtype=bool)), alpha


def _delaunay(points: Floats) -> tuple[Integers, Integers, Floats, Floats]:
    """The simplices; each one's neighbour opposite each corner, or -1; their circumradii; and a
    point strictly inside the cell that each is part of."""
    if points.shape[1] == 1:
        order = np.unique(points[:, 0], return_index=True)[1]
        simplices = np.stack([order[:-1], order[1:]], axis=1)
        neighbors = np.arange(len(simplices))[:, None] + np.array([1, -1], dtype=np.intp)
        neighbors[-1, 0] = -1
        return simplices, neighbors, np.diff(points[order, 0]) / 2, points[simplices].mean(axis=1)
    mesh = _within_limit(Delaunay, points, points.shape[1] + 1)
    # Qhull's lifted planes give a sphere even for a simplex with no volume.
    tilt = mesh.equations[:, -2:-1] * mesh.paraboloid_scale
    with np.errstate(divide="ignore", invalid="ignore"):
        centers = mesh.equations[:, :-2] / (-2 * tilt)
        radii = np.linalg.norm(centers - points[mesh.simplices[:, 0]], axis=1)
    # As bytes, because a sort of rows is slow.
    spheres = np.ascontiguousarray(mesh.equations + 0.0)
    cells = np.unique(spheres.view((np.void, spheres.strides[0])).ravel(), return_inverse=True)[1]
    sums = np.zeros((cells.max() + 1, points.shape[1]))
    np.add.at(sums, cells, points[mesh.simplices].mean(axis=1))
    insides = (sums / np.bincount(cells)[:, None])[cells]
    return mesh.simplices, mesh.neighbors, np.where(np.isnan(radii), np.inf, radii), insides


def _edges(points: Floats, faces: Integers) -> Floats:
    return points[faces[:, 1:]] - points[faces[:, :1]]


def _merged(
    points: Floats, noise: Floats, normals: Floats, faces: Integers, may_lead: NDArray[np.bool_]
) -> Facets:
    """Each face, from the largest down, takes in those whose corners lie in its plane.

    Comparing normals would not do: a thin face's normal is mostly rounding error.
    """
    lengths = np.linalg.svd(_edges(points, faces), compute_uv=False)
    areas = lengths.prod(axis=1)
    slivers = (lengths <= _COPLANAR * noise[faces].max(axis=(1, 2))[:, None]).any(axis=1)
    used, places = np.unique(faces, return_inverse=True)
    places, points, noise = places.reshape(faces.shape), points[used], noise[used]

    leaders, free = np.arange(len(faces)), np.ones(len(faces), dtype=bool)
    by_area = np.argsort(-areas, kind="stable")
    by_area = by_area[may_lead[by_area]]
    for some in np.array_split(by_area, len(by_area) * len(used) // _DISTANCES_AT_ONCE + 1):
        heights = normals[some] @ points.T
        distances = np.abs(heights - np.take_along_axis(heights, places[some, :1], axis=1))
        in_plane = distances <= _COPLANAR * np.abs(normals[some]) @ noise.T
        for face, flags in zip(some, in_plane, strict=True):
            if free[face] and np.count_nonzero(flags) > faces.shape[1]:
                alike = slivers | (normals @ normals[face] > 0)
                followers = free & alike & flags[places].all(axis=1)
                leaders[followers], free[followers] = face, False
            free[face] = False

    kept, groups = np.unique(leaders, return_inverse=True)
    corners = np.split(faces[groups.argsort()], np.bincount(groups).cumsum()[:-1])
    order = np.argsort(-np.bincount(groups, areas), kind="stable")
    return Facets(normals[kept[order]], [corners[i].ravel() for i in order])


def _within_limit(build: Callable[[Floats], Any], points: Floats, hull_dims: int) -> Any:
    """build(points), unless builds on fewer of the points foretell too many facets."""
    count, dims = points.shape
    limit = _MOST_WORK // dims**2
    if dims == 3:
        limit = max(limit // 4, _MOST_PER_POINT_IN_3D * count)
    if hull_dims <= 3 or _most_facets(count, hull_dims) <= limit:
        return build(points)
    # Spanning points first, so that no subset is flat.
    rest = np.random.default_rng(0).permutation(count)
    order = np.concatenate([spanning := _spanning(points), rest[~np.isin(rest, spanning)]])
    # Small steps in many dimensions, where the count climbs steeply.
    size, step, before = dims + 2, 2 ** (4 / dims), math.inf
    while size < count:
        found = len(build(points[order[:size]]).simplices)
        # The next build, if growth keeps its pace; and the last, at the slow pace of Gaussian data.
        following = found * (found / before) ** min(1, math.log(count / size, step))
        last = found * math.log(count, size) ** ((dims - 1) / 2)
        if max(following, last) > limit:
            raise TooManyFacets(f"would take more than about {limit:,} facets to build")
        size, before = math.ceil(size * step), found
    return build(points)


def _spanning(points: Floats) -> Integers:
    """d + 1 points that span the space, each the farthest from the span of those before it."""
    chosen, left = [0], points - points[0]
    for _ in range(points.shape[1]):
        chosen.append(int(np.linalg.norm(left, axis=1).argmax()))
        axis = unit(left[chosen[-1:]])
        left = left - left @ axis.T @ axis
    return np.array(chosen)


def _most_facets(count: int, dims: int) -> int:
    """McMullen's upper bound."""
    low, high = dims // 2, (dims + 1) // 2
    return math.comb(count - high, low) + math.comb(count - low - 1, high - 1)
