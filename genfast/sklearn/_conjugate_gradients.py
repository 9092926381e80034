"""Finds the centre of the enclosing ball, in time linear in the rows.

On the unit sphere the ball is a one-class SVM. With scores s = Φ·c, its centre is c = Σ αΦ, where
each row's α is a share of its cap, and Σ α = 1. Rows that score below a level are outside and have
a share of 1, and those above it have none.

The method is an augmented Lagrangian. Each round replaces that step in the shares by a ramp,
minimises the smooth objective that results by conjugate gradients, and narrows the ramp. Only rows
near the level take part in a round, which ends if the scores move far enough to involve others.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import brentq
from torch import Tensor

from genfast import functional as F
from genfast._utils.tensors import without_autocast

Vector = NDArray[np.float64]

# A solve starts from the centre of a sample this many times smaller.
_GROWTH, _LEAST_SAMPLE = 8, 1000
# The ramp's first width, as a share of the scores' spread, and the factor by which it shrinks.
_FIRST_RAMP, _NARROWING = 0.5, 0.4
_MOST_STEPS_IN_A_ROUND, _STEPS_REMEMBERED = 40, 5
# A narrow kernel makes the scores inside the ball flat, and their last ripples take hundreds of
# steps. So their spread counts as at least a share of ‖c‖² (1 - ‖c‖²), which is about their range.
# That share, and the tolerance, are finer for few rows, whose steps cost little.
_ROWS, _LEAST_SPREADS, _FINENESS = (2_000, 50_000), (0.06, 0.3), (0.25, 1)
# The features do resolve such ripples if their number times the rows' mean kernel reaches this.
# That least spread then falls to a few times the true one, by up to a fixed factor.
_LEAST_RESOLUTION, _MOST_OVERSTATED, _MOST_FALL = 1000, 5, 50
# The spread also counts as at least this many roundings of a score.
_ROUNDINGS = 100


@dataclass(frozen=True)
class Points:
    """The two products with the features of some rows, for frequencies that hold the scale."""

    rows: Tensor
    freq: Tensor

    def __getitem__(self, which: slice | Tensor) -> "Points":
        return Points(self.rows[which], self.freq)

    def scores(self, center: Vector) -> Vector:
        """Φ @ center, by way of distances, whose kernel needs half the trig."""
        # A centre of length 1 keeps the digits that adding 1 + ‖c‖² would cost.
        length = _length(center) or 1.0
        unit = torch.from_numpy(center / length).to(self.rows.dtype)
        with without_autocast(self.rows.device):
            distances = F.ball_distance_sq(self.rows, self.freq, 1.0, unit).double().numpy()
        return (1 + float(unit.double().square().sum()) - distances) * (length / 2)

    def total(self, amounts: Vector) -> Vector:
        """Φ.T @ amounts. Rows with an amount of 0 cost nothing."""
        column = torch.from_numpy(amounts).to(self.rows.dtype)[:, None]
        ones = self.rows.new_ones(self.rows.shape[1])
        with without_autocast(self.rows.device):
            return F.feature_sum(self.rows, self.freq, ones, column)[:, 0].double().numpy()


@dataclass(frozen=True)
class _Ramp:
    """Moves each row's share by its score's distance from the level, over `width`."""

    anchor: Vector
    caps: Vector
    width: float
    mass: float

    def heights(self, scores: Vector) -> Vector:
        """Clipped to 0..1, these are the shares, at the level that makes Σ α = mass."""
        base = self.anchor - scores / self.width

        def excess(level: float) -> float:
            return _dot(self.caps, (base + level).clip(0, 1)) - self.mass

        low, high = -base.max() - 1, 2 - base.min()
        level = brentq(excess, low, high, xtol=1e-9, maxiter=500) if excess(high) > 0 else high
        return base + level

    def shares(self, scores: Vector) -> Vector:
        return self.heights(scores).clip(0, 1)


class Solver:
    """After `solve`: `center`, the `steps` taken on all rows, whether they `converged`, and
    whether the rows' type `lacks_digits` to tell their scores apart."""

    def __init__(
        self, nu: float, tol: float, most_steps: int, report: Callable[[str], None]
    ) -> None:
        self.nu, self.tol, self.most_steps, self.report = nu, tol, most_steps, report

    def solve(self, points: Points, weights: Vector) -> None:
        """The rows are in random order."""
        self._least_spread = float(np.interp(len(weights), _ROWS, _LEAST_SPREADS))
        self._tol = self.tol * float(np.interp(len(weights), _ROWS, _FINENESS))
        self._epsilon, self.lacks_digits = torch.finfo(points.rows.dtype).eps, False
        self._solve(points, weights)

    def _solve(self, points: Points, weights: Vector) -> None:
        # No α can exceed 1, whatever its cap.
        caps = np.minimum(weights / (self.nu * weights.sum()), 1)
        sample = slice(len(weights) // _GROWTH)
        is_warm = sample.stop >= _LEAST_SAMPLE and self.nu < 1
        if is_warm:
            self._solve(points[sample], weights[sample])
        else:
            self.center = points.total(weights / weights.sum())
            resolution = _dot(self.center, self.center) * len(self.center)
            self._resolves_ripples = resolution >= _LEAST_RESOLUTION
        self.steps, self.converged = int(self.nu == 1), self.nu == 1
        # The gradient is center - pull, where pull = Σ αΦ for the current shares.
        shares, self._pull = np.zeros(len(caps)), np.zeros_like(self.center)
        scores = points.scores(self.center)
        narrowness = _FIRST_RAMP * _NARROWING if is_warm else _FIRST_RAMP
        reach = self._spread(scores) / 2 if is_warm else np.inf
        while not self.converged and self.steps < self.most_steps:
            spread = self._spread(scores)
            width = narrowness * spread
            heights = _Ramp(shares, caps, width, 1.0).heights(scores)
            self._pull += points.total(caps * (heights.clip(0, 1) - shares))
            # The ramp's own rows, and those that are within reach of it or of the nearest row.
            gaps = np.abs(heights - 0.5)
            near = gaps <= max(0.5, gaps.min()) + reach / width
            anchor, shares = shares[near], heights.clip(0, 1)
            ramp = _Ramp(anchor, caps[near], width, _dot(caps[near], shares[near]))
            part = points[torch.from_numpy(near)]
            precision = self._tol * spread
            shares[near], settled = self._descend(part, ramp, scores[near], reach, precision)

            shift = points.scores(self.center) - scores
            scores, moved = scores + shift, shift.std() / spread
            self.report(f"{len(caps)} rows, step {self.steps}: the scores moved by {moved:.2g}")
            self.converged = settled and moved <= self._tol
            reach = max(2 * np.abs(shift - shift.mean()).max(), precision)
            narrowness = max(narrowness * _NARROWING if settled else narrowness, 2 * self._tol)

    def _descend(
        self, points: Points, ramp: _Ramp, scores: Vector, reach: float, precision: float
    ) -> tuple[Vector, bool]:
        """Moves the centre. Returns the shares, and whether it reached the ramp's minimum."""
        first, recent, shares = scores, deque([scores], _STEPS_REMEMBERED + 1), ramp.shares(scores)
        direction = residual = self._pull - self.center
        for _ in range(min(_MOST_STEPS_IN_A_ROUND, self.most_steps - self.steps)):
            self.steps += 1
            if not _length(residual) > 0:
                return shares, True
            slopes = points.scores(direction)
            step = _best_step(ramp, scores, shares, slopes, direction, residual)
            self.center, scores = self.center + step * direction, scores + step * slopes
            before, shares = shares, ramp.shares(scores)
            self._pull += points.total(ramp.caps * (shares - before))
            previous, residual = residual, self._pull - self.center

            # No curvature is below 1, so the residual bounds the centre's error.
            is_close = slopes.std() / _length(direction) * _length(residual) <= precision
            recent.append(scores)
            is_still = (scores - recent[0]).std() <= precision / 2
            if is_close or (is_still and len(recent) > _STEPS_REMEMBERED):
                return shares, True
            if np.ptp(scores - first) > 2 * reach:
                break
            momentum = _dot(residual, residual - previous) / _dot(previous, previous)
            direction = residual + max(0, momentum) * direction
            direction = direction if _dot(direction, residual) > 0 else residual
        return shares, False

    def _spread(self, scores: Vector) -> float:
        low, high = np.quantile(scores, [0.25, 0.75])
        level = _dot(self.center, self.center)
        least = self._least_spread * level * (1 - level)
        if self._resolves_ripples:
            least = max(least / _MOST_FALL, min(least, _MOST_OVERSTATED * (high - low)))
        spread = max(high - low, least)
        rounding = max(_ROUNDINGS * self._epsilon * level**0.5, 1e-30)
        self.lacks_digits = spread < rounding
        return max(spread, rounding)


def _best_step(
    ramp: _Ramp, scores: Vector, shares: Vector, slopes: Vector, direction: Vector, residual: Vector
) -> float:
    """Scores are linear in the centre, so a search along `direction` needs no features."""
    curvature, descent = _dot(direction, direction), _dot(direction, residual)

    def slope(step: float) -> float:
        change = ramp.shares(scores + step * slopes) - shares
        return step * curvature - descent - _dot(ramp.caps * change, slopes)

    longest = descent / curvature
    if slope(longest) <= 0:
        return longest
    return brentq(slope, 0, longest, rtol=1e-2, xtol=1e-9 * longest)


def _dot(a: Vector, b: Vector) -> float:
    # NumPy's BLAS would wake threads of its own, which then spin beside the kernels'.
    return float(np.einsum("i,i", a, b))


def _length(vector: Vector) -> float:
    return _dot(vector, vector) ** 0.5
