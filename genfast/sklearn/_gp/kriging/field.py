"""A fitted field. It holds only arrays, so its pickles load on any machine."""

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
from .neighbors import Observations, Shells, conditioned

# Each batch needs a grid of its own.
_ROWS_AT_ONCE = 1 << 18
# In sides of the box. Nothing reaches so far, and squares stay finite.
_FARTHEST = 1e9


def in_box(X: Array, columns: Array, middle: Array, sides: Array) -> Tensor:
    with np.errstate(over="ignore"):
        points = (X[:, columns].astype(np.float64) - middle) / sides
    return torch.from_numpy(np.ascontiguousarray(points.clip(-_FARTHEST, _FARTHEST)))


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
    # The target's mean and deviation, and the unit of a calibrated deviation.
    center: Array
    unit: Array
    std_unit: Array

    @property
    def noise_std(self) -> Array:
        return self.noise**0.5 * self.std_unit

    def mean(self, X: Array, device: torch.device) -> Array:
        """N × 1. It runs on the CPU, where transforms have float64."""
        counts, out = self.counts.tolist(), np.zeros((len(X), 1))
        parts = viewed(self.freq).split(counts), viewed(self.weight).split(counts, 1)
        for some in gen_batches(len(X), _ROWS_AT_ONCE):
            points = in_box(X[some], self.columns, self.middle, self.sides)
            for freq, weight, reach in zip(*parts, viewed(self.reaches), strict=True):
                is_reached = (points.abs() <= 0.5 + reach).all(1)
                if len(freq):
                    found = F.feature_dot(points[is_reached], freq, 1.0, weight.flatten())
                    out[some, 0][is_reached.numpy()] += found.numpy() * len(freq) ** 0.5
        return out * self.unit + self.center

    def std(self, X: Array, device: torch.device) -> Array:
        """N × 1, of a new observation."""
        mixture = Mixture(*map(viewed, (self.variances, self.precisions, self.noise)))
        rows = self.points, self.targets, self.point_weights, self.metric
        seen, out = Observations(*map(viewed, rows)), np.empty((len(X), 1))
        for some in gen_batches(len(X), _ROWS_AT_ONCE):
            at = in_box(X[some], self.columns, self.middle, self.sides)
            near = self._shells.neighbors(seen.for_search(at))
            for part, found in conditioned(mixture, seen, near, at, at.new_ones(len(at))):
                out[some][part, 0] = found.variances.sqrt().numpy()
        return out * self.std_unit

    @cached_property
    def _shells(self) -> Shells:
        return Shells(self.points @ self.metric)
