"""Learns the mixture from the likelihood of rows given their earlier neighbours.

The rows are in random order, so an early row's neighbours lie far from it, and a late row's close.
"""

import math

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from genfast._utils.progress import Progress

from .lattices import finest_width, log_cells
from .mixture import LearnedMixture, Mixture
from .neighbors import MISSING, Observations, conditionals, covariances, earlier_neighbors

_NEIGHBORS, _BATCH, _STEPS, _RATE = 30, 160, 240, 0.25
# The neighbours are found anew at these shares of the steps, as the distances change.
_SEARCHES = 0, 0.15, 0.4
# All of the first rows are used, and about as many of each further e-fold.
_ROWS_PER_SCALE = 4000
# The finest Gaussian's width, over the usual distance to the nearest point.
_FINEST_SHARE, _ROWS_FOR_SPACING = 0.5, 2000
# Nats for each row, for each e-fold by which the kernel needs too many frequencies.
_PRICE_OF_CELLS, _ROOM_TO_GROW = 1.0, 0.5


def learn_mixture(
    seen: Observations, most_cells: float, rng: torch.Generator, progress: Progress
) -> tuple[Mixture, Tensor]:
    """With a better metric than the diagonal one that `seen` starts from."""
    (points, targets, votes, _), stretch = seen, seen.metric.diagonal()
    finest = max(finest_width(stretch, most_cells), _FINEST_SHARE * _spacing(points * stretch))
    model = LearnedMixture(stretch, finest)
    # Frequencies far beyond the rows' spacing would only stand for noise.
    most = min(math.log(most_cells), log_cells(model().precisions).item() + _ROOM_TO_GROW)
    adam = torch.optim.Adam(model.parameters(), betas=(0.8, 0.9), fused=True)
    places = torch.arange(len(points))
    rows = places[torch.rand(len(points), generator=rng) * places < _ROWS_PER_SCALE]
    for step in progress(range(_STEPS), "roughness"):
        if step in (int(share * _STEPS) for share in _SEARCHES):
            near = earlier_neighbors((points @ model.metric()).numpy(), rows.numpy(), _NEIGHBORS)
            sets = torch.cat([near, rows[:, None]], 1)
        batch, mixture = sets[torch.randperm(len(sets), generator=rng)[:_BATCH]], model()
        matrices = covariances(mixture, points[batch], votes[batch], batch != MISSING)
        pull = _gradients(matrices.detach(), targets[batch])
        excess = (log_cells(mixture.precisions) - most).relu()
        prior = model.penalty() / len(sets) + _PRICE_OF_CELLS * excess.square()
        adam.zero_grad()
        ((matrices * pull).sum() / len(batch) + prior).backward()
        adam.param_groups[0]["lr"] = _RATE * min(1, 1.5 * (1 - step / _STEPS)) ** 2
        adam.step()
    with torch.no_grad():
        return model(), model.metric()


def _spacing(points: Tensor) -> float:
    """The median distance between a place and the nearest other one."""
    distinct = np.unique(points.numpy(), axis=0)
    some = distinct[:: len(distinct) // _ROWS_FOR_SPACING + 1]
    return float(np.median(KDTree(distinct, balanced_tree=False).query(some, [2])[0]))


def _gradients(matrices: Tensor, targets: Tensor) -> Tensor:
    """Of minus the log likelihood of each set's last target, for the set's covariances."""
    root = torch.linalg.cholesky(matrices)
    coefficients, variances = conditionals(root)
    # The error is Σ contrast · target, and its variance is that of the same sum.
    contrast = torch.nn.functional.pad(-coefficients, (0, 1), value=1)
    duals = torch.cholesky_solve(targets[:, :-1, None], root[:, :-1, :-1])[..., 0]
    scaled = (contrast * targets).sum(1, keepdim=True) / variances[:, None]
    left = (1 / variances[:, None] - scaled.square()) / 2 * contrast
    left[:, :-1] -= scaled * duals
    return left[:, :, None] * contrast[:, None]
