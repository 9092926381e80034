"""Each row's distribution given a few neighbours. The product of those is the approximation in
*Estimation and Model Identification for Continuous Spatial Processes* (Vecchia, 1988)."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.spatial import KDTree
from sklearn.utils import gen_batches
from torch import Tensor

from ..rows import Array
from .mixture import Mixture

MISSING = -1
# A tree holds this many times the rows that precede those for which it is searched.
_GROWTH = 1.3
_JITTER = 1e-11
_ROWS_SEARCHED_AT_ONCE, _PAIRS_AT_ONCE = 1 << 16, 1 << 16
# From the last three quarters of the rows, from the last three quarters of the others, and so on.
# The sparser sets reach farther, which matters within a gap.
_FROM_EACH_SHELL = 24, 12, 8, 8, 8
# A column is shrunk in such steps, each of which must lower the error by more than chance does.
_STRETCH_STEP, _MOST_STRETCH_STEPS, _PRICE_OF_STEP = 0.2, 4, 1.03
_ROWS_FOR_STRETCH, _ROWS_JUDGING = 100_000, 4000


class Observations(NamedTuple):
    """In random order. A weight divides its row's noise."""

    points: Tensor
    targets: Tensor
    weights: Tensor
    metric: Tensor  # Points times this have the distances by which neighbours are found.

    def only(self, rows: Tensor) -> Self:
        points, targets, weights = (each[rows] for each in self[:3])
        return self._replace(points=points, targets=targets, weights=weights)

    def for_search(self, points: Tensor) -> Array:
        return (points @ self.metric).numpy()


def _tree(points: Array) -> KDTree:
    """A tree cannot divide equal points, and would search them all."""
    jitter = np.random.default_rng(0).uniform(-_JITTER, _JITTER, points.shape)
    return KDTree(points + jitter, balanced_tree=False)


def _nearest(tree: KDTree, queries: Array, count: int) -> Array:
    """In order of distance. A tree that has too few points gives its size for the rest."""
    return tree.query(queries, range(1, count + 1), workers=torch.get_num_threads())[1]


def best_stretch(points: Array, targets: Array) -> Tensor:
    """Factors for the columns, with which each row's nearest neighbours predict it best."""
    points, targets = points[:_ROWS_FOR_STRETCH], targets[:_ROWS_FOR_STRETCH]

    def error(steps: tuple[int, ...]) -> float:
        stretched = points * _STRETCH_STEP ** np.array(steps)
        near = _nearest(_tree(stretched), stretched[:_ROWS_JUDGING], 5)
        is_other = near != np.arange(len(near))[:, None]
        means = (targets[near] * is_other).sum(1) / is_other.sum(1)
        return np.mean((means - targets[: len(near)]) ** 2) * _PRICE_OF_STEP ** sum(steps)

    every = itertools.product(range(_MOST_STRETCH_STEPS + 1), repeat=points.shape[1])
    return torch.from_numpy(_STRETCH_STEP ** np.array(min((s for s in every if 0 in s), key=error)))


def earlier_neighbors(points: Array, rows: Array, count: int) -> Tensor:
    """For each of the ascending `rows`, the nearest among the points before it."""
    found, start = np.empty((len(rows), count), np.int32), 0
    while start < len(rows):
        end = int(_GROWTH * rows[start]) + count
        tree, stop = _tree(points[:end]), int(np.searchsorted(rows, end))
        for some in gen_batches(stop - start, _ROWS_SEARCHED_AT_ONCE):
            own = rows[start:stop][some]
            near = _nearest(tree, points[own], int(_GROWTH * count) + 4)
            near[near >= own[:, None]] = MISSING
            order = np.argsort(near == MISSING, 1, kind="stable")[:, :count]
            found[start:stop][some] = np.take_along_axis(near, order, 1)
        start = stop
    return torch.from_numpy(found)


class Shells:
    """Finds neighbours at several distances, among points that are in random order."""

    def __init__(self, points: Array) -> None:
        ends = [len(points) >> 2 * k for k in range(len(_FROM_EACH_SHELL))]
        shells = zip([*ends[1:], 0], ends, _FROM_EACH_SHELL, strict=True)
        self._shells = [(a, _tree(points[a:b]), count) for a, b, count in shells if a < b]

    def neighbors(self, queries: Array) -> Tensor:
        found = [a + _nearest(tree, queries, min(count, tree.n)) for a, tree, count in self._shells]
        return torch.from_numpy(np.hstack(found))


class Conditionals(NamedTuple):
    """An observation is normal about Σ coefficient · its neighbour's, with this variance."""

    coefficients: Tensor
    variances: Tensor


def covariances(mixture: Mixture, points: Tensor, weights: Tensor, is_there: Tensor) -> Tensor:
    """Within each set of points. One that is not there is independent of the others."""
    sets, size, _ = points.shape
    i, j = torch.tril_indices(size, size, -1, device=points.device)
    below = mixture.at(points[:, i] - points[:, j]) * (is_there[:, i] & is_there[:, j])
    diagonal = mixture.variances.sum() + mixture.noises(weights)
    places = torch.empty(size, size, dtype=torch.long, device=points.device)
    places[i, j] = places[j, i] = torch.arange(len(i), device=points.device)
    places.diagonal().copy_(len(i) + torch.arange(size, device=points.device))
    return torch.cat([below, diagonal], 1).index_select(1, places.flatten()).view(sets, size, size)


def conditionals(root: Tensor) -> Conditionals:
    """Of each set's last point, from the Cholesky factor of the set's covariances."""
    across = root[:, -1, :-1, None]
    solved = torch.linalg.solve_triangular(root[:, :-1, :-1].mT, across, upper=True)
    return Conditionals(solved[..., 0], root[:, -1, -1].square())


def conditioned(
    mixture: Mixture, seen: Observations, near: Tensor, at: Tensor, own: Tensor
) -> Iterator[tuple[slice, Conditionals]]:
    """For observations `at` those places and of weights `own`, on the points that are `near`."""
    for some in gen_batches(len(near), max(1, 2 * _PAIRS_AT_ONCE // near.shape[1] ** 2)):
        chosen = near[some]
        sets = torch.cat([seen.points[chosen], at[some, None]], 1)
        set_weights = torch.cat([seen.weights[chosen], own[some, None]], 1)
        is_there = torch.nn.functional.pad(chosen != MISSING, (0, 1), value=True)
        root = torch.linalg.cholesky(covariances(mixture, sets, set_weights, is_there))
        yield some, conditionals(root)


def predicted(
    mixture: Mixture, seen: Observations, near: Tensor, at: Tensor
) -> tuple[Array, Array]:
    """The means and the variances of new observations of weight 1."""
    means, variances = at.new_empty(2, len(at))
    for some, found in conditioned(mixture, seen, near, at, at.new_ones(len(at))):
        means[some] = (found.coefficients * seen.targets[near[some]]).sum(1)
        variances[some] = found.variances
    return means.numpy(), variances.numpy()
