"""A fitted field. It holds only arrays, so its pickles load on any machine."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from sklearn.utils import gen_batches
from torch import Tensor

from genfast import functional as F
from genfast._utils.tensors import viewed

from ..rows import Array
from .mixture import Mixture
from .neighbors import Observations, Shells, predicted

# Each batch needs a grid of its own.
_ROWS_AT_ONCE = 1 << 18
# In sides of the box. Nothing reaches so far, and squares stay finite.
_FARTHEST = 1e9
_SLACK = 1e-3


def in_box(X: Array, columns: Array, middle: Array, sides: Array) -> Tensor:
    with np.errstate(over="ignore"):
        points = (X[:, columns].astype(np.float64) - middle) / sides
    return torch.from_numpy(np.ascontiguousarray(points.clip(-_FARTHEST, _FARTHEST)))


def is_within(points: Tensor, reach: Tensor | float = _SLACK) -> Tensor:
    return (points.abs() <= 0.5 + reach).all(1)


@dataclass(frozen=True)
class Field:
    """The mean is exact, as a sum of waves. The deviation is that of a prediction from about sixty
    neighbours, which is slightly too large."""

    # The box about the training rows, in the columns that vary.
    columns: Array
    middle: Array
    sides: Array
    # The lattices, and the mean's weight for each cosine and each sine (2 × D).
    freq: Array
    weight: Array
    counts: Array
    reaches: Array
    # The mixture, and the rows on which it is conditioned.
    variances: Array
    precisions: Array
    noise: Array
    points: Array
    targets: Array
    point_weights: Array
    metric: Array
    # The target's mean and deviation.
    center: Array
    unit: Array
    # What calibrates a variance, and the largest variance among the rows that showed it.
    factor: Array
    most_judged: Array

    @property
    def noise_std(self) -> Array:
        return (self.noise * self.factor) ** 0.5 * self.unit

    def mean(self, X: Array, device: torch.device) -> Array:
        """N × 1. It runs on the CPU, where transforms have float64."""
        means = np.concatenate([self._means(at) for at in self._batches(X)])
        return means[:, None] * self.unit + self.center

    def std(self, X: Array, device: torch.device) -> Array:
        """N × 1, of a new observation."""
        found = np.concatenate([self._from_neighbors(at)[1] for at in self._batches(X)])
        # Small errors among close rows say little about a gap, or about what lies beyond the range.
        known = np.minimum(found, self.most_judged)
        calibrated = self.factor * known + max(self.factor, 1) * (found - known)
        unexplained = found / (self.variances.sum() + self.noise)
        return np.maximum(calibrated**0.5, unexplained.clip(max=1))[:, None] * self.unit

    def _batches(self, X: Array) -> Iterator[Tensor]:
        box = self.columns, self.middle, self.sides
        return (in_box(X[some], *box) for some in gen_batches(len(X), _ROWS_AT_ONCE))

    def _means(self, points: Tensor) -> Array:
        counts, means = self.counts.tolist(), points.new_zeros(len(points))
        parts = viewed(self.freq).split(counts), viewed(self.weight).split(counts, 1)
        for freq, weight, reach in zip(*parts, viewed(self.reaches), strict=True):
            is_reached = is_within(points, reach)
            if len(freq):
                found = F.feature_dot(points[is_reached], freq, 1.0, weight.flatten())
                means[is_reached] += found * len(freq) ** 0.5
        # The waves know nothing of rows beyond the box.
        if self._has_far_rows and (is_beyond := ~is_within(points)).any():
            means[is_beyond] = torch.from_numpy(self._from_neighbors(points[is_beyond])[0])
        return means.numpy()

    def _from_neighbors(self, at: Tensor) -> tuple[Array, Array]:
        mixture = Mixture(*map(viewed, (self.variances, self.precisions, self.noise)))
        rows = self.points, self.targets, self.point_weights, self.metric
        seen = Observations(*map(viewed, rows))
        return predicted(mixture, seen, self._shells.neighbors(seen.for_search(at)), at)

    @cached_property
    def _has_far_rows(self) -> bool:
        return not is_within(viewed(self.points)).all()

    @cached_property
    def _shells(self) -> Shells:
        return Shells(self.points @ self.metric)
