"""The process on few rows, solved with the kernel itself. Random features draw its paths."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from genfast import functional as F
from genfast._utils.tensors import viewed

from .calibration import deviations
from .learning import JITTER, Evidence, cholesky
from .reader import Reader
from .rows import Array, TrainingRows, batches
from .space import Located, Space, widened

_CPU = torch.device("cpu")
_FREQUENCIES_OF_A_PATH, _LEAST_RIDGE_IN_FLOAT32 = 512, 1e-4
# So many stay in a processor's cache.
_PAIRS = 1 << 18
# Batches show the noise only roughly, so all rows choose among these multiples of it.
_NOISE_FACTORS = 1, 1 / 3, 3, 1 / 10
# Without noise, the errors between and beyond the rows are larger than those at the rows suggest.
_EXACT_DOUBT = 1.15
# Over the number of rows. A few can lie on a line by chance.
_LEAST_AMPLITUDE = 2.0


def _covariance(space: Space, a: Located, b: Located) -> Tensor:
    return space.covariance(a.points, b.points).addmm(a.basis, b.basis.T)


@dataclass(frozen=True)
class Exact:
    """It holds only arrays, so its pickles load on any machine."""

    space: dict[str, Array]
    x: Array
    duals: Array
    # Over the kernel's variance: the training rows' noise, and that of a usual row.
    noises: Array
    ridge: float
    # For each target: its mean and deviation, and the kernel's deviation.
    center: Array
    unit: Array
    amplitude: Array

    @property
    def noise_std(self) -> Array:
        return self.amplitude * self.ridge**0.5

    @property
    def feature_count(self) -> int:
        return 0

    @cached_property
    def _root(self) -> Tensor:
        space, seen = self._on(_CPU)
        return cholesky(_covariance(space, seen, seen) + viewed(self.noises).diag())

    def _on(self, device: torch.device) -> tuple[Space, Located]:
        return (space := Space.of(self.space, device)), space.located(self.x)

    def _parts(self, X: Array) -> list[Array]:
        return [X[some] for some in batches(len(X), len(self.x) + X.shape[1])]

    def mean(self, X: Array, device: torch.device) -> Array:
        (space, seen), duals = self._on(device), viewed(self.duals).to(device)
        parts = [_covariance(space, space.located(x), seen) @ duals for x in self._parts(X)]
        return torch.cat(parts).cpu().numpy() * self.unit + self.center

    def _explained(self, space: Space, at: Located, seen: Located) -> Tensor:
        across = _covariance(space, seen, at)
        return torch.linalg.solve_triangular(self._root.to(across), across, upper=False)

    def deviations(self, X: Array, device: torch.device) -> tuple[Array, Array]:
        (space, seen), parts = self._on(device), []
        for at in map(space.located, self._parts(X)):
            left = 1 + at.basis.square().sum(1) - self._explained(space, at, seen).square().sum(0)
            parts.append(torch.stack([left, self.ridge * space.noise_factors(at.positions)]))
        function, noise = torch.cat(parts, 1).clamp(min=0).sqrt().cpu().numpy()[..., None]
        return function * self.amplitude, noise * self.amplitude

    def covariance(self, X: Array, device: torch.device) -> Tensor:
        space, seen = self._on(device)
        explained = self._explained(space, at := space.located(X), seen)
        return _covariance(space, at, at) - explained.T @ explained

    def paths(self, count: int, rng: torch.Generator) -> "_Paths":
        """Draws from the prior, each moved to fit the rows, as in *Efficiently Sampling Functions
        from Gaussian Process Posteriors*, by James Wilson and colleagues. Each has frequencies of
        its own, so their covariance is the kernel's and not that of one set of features."""
        (space, seen), total = self._on(_CPU), count * len(self.center)

        def normal(*shape: int) -> Tensor:
            return seen.points.new_empty(shape).normal_(generator=rng)

        drawn = [_prior_waves(space, rng) for _ in range(total)]
        freq, shares = (torch.stack(each) for each in zip(*drawn, strict=True))
        weight = shares.sqrt().repeat(1, 2)[..., None] * normal(total, 2 * freq.shape[1], 1)
        prior = _Prior(freq, weight, normal(seen.basis.shape[1], total))
        observed = prior(seen, torch.float64)
        observed += viewed(self.noises).sqrt()[:, None] * normal(len(self.x), total)
        return _Paths(self, prior, -torch.cholesky_solve(observed, self._root))


def _prior_waves(space: Space, rng: torch.Generator) -> tuple[Tensor, Tensor]:
    """Frequencies, and their variances. What close rows leave unknown is in the spectrum's tail."""
    share = float(space.roughness[0])
    rough = _FREQUENCIES_OF_A_PATH // 2 if share else 0
    smooth, shares = widened(space.smooth_frequencies(_FREQUENCIES_OF_A_PATH - rough, rng))
    parts = (1 - share) * shares / len(shares), shares.new_ones(rough) * share / max(1, rough)
    freq = torch.cat([smooth, space.rough_frequencies(rough, rng)])
    return freq, len(freq) * torch.cat(parts)


class _Prior(NamedTuple):
    freq: Tensor  # paths × D × d
    weight: Tensor
    coefficients: Tensor

    def __call__(self, at: Located, dtype: torch.dtype) -> Tensor:
        points = at.points.to(dtype)
        waves = F.feature_dot(points, self.freq.to(points), 1.0, self.weight.to(points))
        return waves[..., 0].T + at.basis @ self.coefficients.to(at.basis)


class _Paths(NamedTuple):
    model: Exact
    prior: _Prior
    updates: Tensor

    def __call__(self, cells: Tensor, dtype: torch.dtype) -> Tensor:
        model, (space, seen) = self.model, self.model._on(cells.device)
        at, duals = space.located(cells), viewed(model.duals).to(cells)
        weights = torch.cat([duals, self.updates.to(cells)], 1)
        # With little noise the weights are huge, and cancel.
        inner = dtype if model.ridge > _LEAST_RIDGE_IN_FLOAT32 else torch.float64
        known, parts = seen.points.to(inner), at.points.to(inner).split(1 + _PAIRS // len(duals))
        found = torch.cat([space.covariance(part, known) @ weights.to(inner) for part in parts])
        found = found + at.basis @ (seen.basis.T @ weights)
        mean, update = found.tensor_split([duals.shape[1]], 1)
        moves = (self.prior(at, dtype) + update).unflatten(1, (duals.shape[1], -1))
        center, unit, amplitude = map(cells.new_tensor, (model.center, model.unit, model.amplitude))
        return (center + unit * mean)[..., None] + amplitude[:, None] * moves


class ExactSolution:
    """For each row, a fit without it gives `residuals`, and `spreads`: the function's variance
    over the noise's."""

    def __init__(self, reader: Reader, rows: TrainingRows, evidence: Evidence) -> None:
        self.reader, self._rows = reader, rows
        space, self.space, self.judged = evidence.space, evidence.space, rows
        seen, targets = space.located(rows.x), reader.targets(rows)
        self._factors = space.noise_factors(seen.positions) / reader.tensor(rows.weights)
        covariance = _covariance(space, seen, seen)

        def solved(ridge: float) -> tuple[float, float, Tensor, Tensor]:
            root = cholesky(covariance + (ridge * self._factors).diag())
            duals = torch.cholesky_solve(targets, root)
            variances = 1 / torch.cholesky_inverse(root).diagonal()
            error = reader.error(duals * variances[:, None], rows)
            # Few rows choose badly, so the likelihood's noise serves as a prior.
            cost = len(rows) * math.log(error + 1e-300) + 4 * math.log(ridge / noise) ** 2
            return cost, ridge, duals, variances

        noise = JITTER if reader.variance == 0 else evidence.noise
        is_sure = reader.variance is not None or noise <= JITTER or len(rows) == len(evidence.duals)
        every = (solved(noise * factor) for factor in _NOISE_FACTORS[: 1 if is_sure else None])
        _, self.ridge, self._duals, self._variances = min(every, key=lambda each: each[0])
        self.residuals = self._duals * self._variances[:, None]
        self.spreads = (self._variances / self.ridge - self._factors).clamp(min=0)
        self._amplitudes = (self._duals * targets).mean(0).clamp(min=0).sqrt().cpu().numpy()
        self.optimism = optimism(evidence, len(rows))

    def posterior(self) -> Exact:
        reader, space, noises = self.reader, self.space, self.ridge * self._factors
        if self.ridge <= JITTER:
            errors = (self.residuals / self._variances.sqrt()[:, None]).cpu().numpy()
            # Rows that crowd together, as in a search, would alone make the intervals too narrow.
            amplitude = deviations(errors, self._rows.votes).clip(self._amplitudes)
            amplitude = amplitude.clip(_LEAST_AMPLITUDE / len(errors))
            amplitude *= _EXACT_DOUBT * self.optimism * reader.unit
        elif stated := reader.settings.noise_std:
            amplitude = stated / self.ridge**0.5 + 0 * reader.unit
        else:
            space, factors = reader.calibrated(space, self._rows, self.residuals, self.spreads)
            amplitude = self.optimism * factors / self.ridge**0.5 * reader.unit
        duals, noise = self._duals.cpu().numpy(), noises.cpu().numpy()
        ridge = self.ridge if self.ridge > JITTER else 0.0
        units = reader.center, reader.unit, amplitude
        return Exact(space.arrays(), self._rows.x, duals, noise, ridge, *units)


def optimism(evidence: Evidence, count: int) -> float:
    """How much larger new errors are than those of the rows that the kernel was learned on.

    It grows with the columns, and with how far the kernel has moved from its prior. The constants
    were fitted to samples of 30 to 300 rows from nine data sets.
    """
    return 1 + 0.4 * math.sqrt(len(evidence.space.knots) / count) + 2 * evidence.penalty / count
