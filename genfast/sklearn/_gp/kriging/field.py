"""A fitted field. It holds only arrays, so its pickles load on any machine."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.utils import gen_batches
from torch import Tensor

from genfast import functional as F
from genfast._utils.progress import Progress
from genfast._utils.tensors import viewed

from ..learning import cholesky
from ..rows import Array
from ..space import Space
from .lattices import Lattices
from .mixture import Mixture
from .neighbors import Observations, Shells, predicted
from .solver import solve
from .trend import Trend

# Each batch needs a grid of its own.
_ROWS_AT_ONCE = 1 << 18
# In sides of the box. Nothing reaches so far, and squares stay finite.
_FARTHEST = 1e9
_SLACK = 1e-3
_MOST_CONDITIONED_ON, _ROWS_OF_A_BLOCK = 3000, 64


def in_box(X: Array | Tensor, columns: Array, middle: Array, sides: Array) -> Tensor:
    cells = X[:, columns] if isinstance(X, Tensor) else viewed(X[:, columns], np.float64)
    return ((cells - viewed(middle)) / viewed(sides)).clamp(-_FARTHEST, _FARTHEST)


def is_within(points: Tensor, reach: Tensor | float = _SLACK) -> Tensor:
    return (points.abs() <= 0.5 + reach).all(1)


@dataclass(frozen=True)
class Field:
    """The mean is exact, as a sum of waves. The deviation is that of a prediction from about sixty
    neighbours, which is slightly too large."""

    # The trend, whose space also says how the errors' sizes depend on the row.
    space: dict[str, Array]
    slopes: Array
    doubts: Array
    # The box about the training rows, in the columns that vary.
    columns: Array
    middle: Array
    sides: Array
    # The lattices, and the mean's weight for each cosine and each sine (2 × D).
    freq: Array
    weight: Array
    spectrum: Array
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
    # The variances of the waves that the lattices leave out, and of a usual prediction's error.
    left_out: Array
    usual: Array
    # The target's mean and deviation.
    center: Array
    unit: Array
    # What calibrates a variance, and the largest variance among the rows that showed it.
    factor: Array
    most_judged: Array

    @property
    def noise_std(self) -> Array:
        return (self.noise * self.factor) ** 0.5 * self.unit

    @property
    def feature_count(self) -> int:
        return 2 * len(self.freq)

    @property
    def _trend(self) -> Trend:
        return Trend(self.space, self.slopes, self.doubts)

    @property
    def _mixture(self) -> Mixture:
        return Mixture(*map(viewed, (self.variances, self.precisions, self.noise)))

    @property
    def _seen(self) -> Observations:
        return Observations(
            *map(viewed, (self.points, self.targets, self.point_weights, self.metric))
        )

    def _in_box(self, X: Array | Tensor) -> Tensor:
        return in_box(X, self.columns, self.middle, self.sides)

    def mean(self, X: Array, device: torch.device) -> Array:
        """It runs on the CPU, where transforms have float64."""
        means = torch.cat([self._means(X[some]) for some in gen_batches(len(X), _ROWS_AT_ONCE)])
        return means.numpy()[:, None] * self.unit + self.center

    def _means(self, X: Array | Tensor) -> Tensor:
        means = self._waves(points := self._in_box(X), viewed(self.weight)[..., None])[:, 0]
        # The waves know nothing of rows beyond the box.
        if self._has_far_rows and (is_beyond := ~is_within(points)).any():
            means[is_beyond] = torch.from_numpy(self._from_neighbors(points.detach()[is_beyond])[0])
        return means + self._trend.at(X)[0]

    def _waves(self, points: Tensor, weights: Tensor) -> Tensor:
        """For weights of shape (2, D, k). Each Gaussian's waves end before they repeat."""
        counts, sums = self.counts.tolist(), points.new_zeros(len(points), weights.shape[2])
        parts = viewed(self.freq).split(counts), weights.split(counts, 1)
        for freq, weight, reach in zip(*parts, viewed(self.reaches), strict=True):
            is_reached = is_within(points, reach)
            if len(freq):
                found = F.feature_dot(points[is_reached], freq, 1.0, weight.flatten(0, 1))
                sums[is_reached] += found * len(freq) ** 0.5
        return sums

    def deviations(self, X: Array, device: torch.device) -> tuple[Array, Array]:
        parts = [self._variances(X[some]) for some in gen_batches(len(X), _ROWS_AT_ONCE)]
        function, noise = np.hstack(parts)[..., None] ** 0.5 * self.unit
        return function, noise

    def _variances(self, X: Array) -> Array:
        found = self._from_neighbors(self._in_box(X))[1]
        space = Space.of(self.space, torch.device("cpu"))
        factors = self.factor * space.noise_factors(space.positions(X)).numpy()
        # Small errors among close rows say little about a gap, or about what lies beyond the range.
        known = np.minimum(found, self.most_judged)
        calibrated = factors * known + max(self.factor, 1) * (found - known)
        unexplained = (found / (self.variances.sum() + self.noise)).clip(max=1) ** 2
        total = np.maximum(calibrated, unexplained) + self._trend.at(X)[1].square().sum(1).numpy()
        noise = np.minimum(factors * self.noise, total)
        return np.stack([total - noise, noise])

    def covariance(self, X: Array, device: torch.device) -> Tensor:
        """Given the training rows that are nearest to any of X's."""
        at, seen, mixture = self._in_box(X), self._seen, self._mixture
        near = self._shells.neighbors(seen.for_search(at))
        distances = ((seen.points[near] - at[:, None]) @ seen.metric).norm(dim=2)
        in_turn = near.gather(1, distances.argsort(1)).T.flatten().numpy()
        chosen = seen.only(torch.from_numpy(pd.unique(in_turn)[:_MOST_CONDITIONED_ON]))

        def between(a: Tensor, b: Tensor) -> Tensor:
            return torch.cat([mixture.at(part[:, None] - b) for part in a.split(_ROWS_OF_A_BLOCK)])

        root = cholesky(
            between(chosen.points, chosen.points) + mixture.noises(chosen.weights).diag()
        )
        explained = torch.linalg.solve_triangular(root, between(chosen.points, at), upper=False)
        doubts = self._trend.at(X)[1]
        return between(at, at) - explained.T @ explained + doubts @ doubts.T

    def paths(self, count: int, rng: torch.Generator) -> "_Paths":
        """Each is a draw from the prior, less the field that its own observations would give."""
        waves = map(viewed, (self.freq, self.spectrum, self.counts, self.reaches))
        freq, spectrum, counts, reaches = waves
        lattices = Lattices(freq, spectrum, counts, reaches, float(self.left_out))
        seen, mixture = self._seen.only(is_within(self._seen.points)), self._mixture

        def normal(*shape: int) -> Tensor:
            return freq.new_empty(shape).normal_(generator=rng)

        prior = (len(freq) * spectrum).sqrt().repeat(2)[:, None] * normal(2 * len(freq), count)
        noises = (mixture.noises(seen.weights) + lattices.left_out).sqrt()[:, None]
        observed = F.feature_dot(seen.points, freq, 1.0, prior) + noises * normal(
            len(noises), count
        )
        how = float(self.usual), Progress(False)
        with torch.device("cpu"):
            fits = [solve(mixture, lattices, seen._replace(targets=y), *how) for y in observed.T]
        update = (
            torch.stack([each.weight for each in fits], 1).view(2, -1, count) / len(freq) ** 0.5
        )
        return _Paths(self, prior, update, normal(len(self.slopes), count))

    def _from_neighbors(self, at: Tensor) -> tuple[Array, Array]:
        seen = self._seen
        return predicted(self._mixture, seen, self._shells.neighbors(seen.for_search(at)), at)

    @cached_property
    def _has_far_rows(self) -> bool:
        return not is_within(viewed(self.points)).all()

    @cached_property
    def _shells(self) -> Shells:
        return Shells(self.points @ self.metric)


class _Paths(NamedTuple):
    field: Field
    prior: Tensor
    update: Tensor
    tilts: Tensor

    def __call__(self, cells: Tensor, dtype: torch.dtype) -> Tensor:
        field, points = self.field, self.field._in_box(x := cells.cpu())
        moves = F.feature_dot(points, viewed(field.freq), 1.0, self.prior)
        moves = (moves - field._waves(points, self.update)) * max(1, float(field.factor)) ** 0.5
        found = field._means(x)[:, None] + moves + field._trend.at(x)[1] @ self.tilts
        return (found * float(field.unit[0]) + float(field.center[0]))[:, None].to(cells)
