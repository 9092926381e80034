"""Turns predictions for rows that were left out into deviations and probabilities."""

import math
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.optimize import Bounds, minimize
from scipy.special import stdtrit
from torch import Tensor

from .rows import Array
from .space import noise_factors

_COVERAGE = 0.95
_HALF_WIDTH = NormalDist().inv_cdf((1 + _COVERAGE) / 2)
# Of a link's three logarithms: their start, and the deviation of their prior.
_FIRST_LINK, _LINK_PRIOR = np.log([1.0, 1.0, 0.1]), 2.0
# The deviation of the prior of the offsets, over the logarithms of the classes' weights.
_OFFSET_PRIOR = 0.5
# A weight of the noise moves only if its slope is so many times what chance gives.
_LEAST_ROWS_FOR_NOISE, _CHANCE_SLOPES, _NOISE_STEPS = 100, 2.0, 60


def deviations(errors: Array, weights: Array) -> Array:
    """For each column of errors, that of the normal distribution with the same 95% interval."""
    count = max(2, weights.sum() ** 2 / (weights @ weights))
    # The quantile that a new error exceeds as rarely as it should.
    level = _COVERAGE * (1 + 1 / count)
    order = np.abs(errors).argsort(0)
    below = weights[order].cumsum(0) / weights.sum()
    place = np.minimum((below < level).sum(0, keepdims=True), len(errors) - 1)
    widths = np.take_along_axis(np.abs(errors), np.take_along_axis(order, place, 0), 0)[0]
    # Too few rows have no such quantile, and their largest error is widened as Student's t would.
    doubt = stdtrit(count / 2, (1 + _COVERAGE) / 2) / _HALF_WIDTH if level > 1 else 1
    return widths / _HALF_WIDTH * doubt


def refined_noise(
    features: Tensor, weights: Tensor, residuals: Tensor, variances: Tensor, votes: Tensor
) -> Tensor:
    """The `weights` of the noise's log variance, moved where the residuals clearly ask for it.

    The residuals count by their sizes and not their squares, so that a few cannot decide.
    """
    if len(residuals) < _LEAST_ROWS_FOR_NOISE or not residuals.any():
        return weights
    sizes, count = residuals.abs().mean(1), len(weights)
    spreads, means = torch.std_mean(features, 0)
    standard = (features - means) / spreads.where(spreads > 1e-9, math.inf)
    start = noise_factors(features, weights)
    price = _CHANCE_SLOPES * len(sizes) ** 0.5 * 3 / 8

    # A move is the difference of two positive parts, which makes its absolute value smooth.
    def loss(parts: Array) -> tuple[float, Array]:
        free = sizes.new_tensor(parts, requires_grad=True)
        totals = variances + start * noise_factors(standard, free[:count] - free[count:])
        mean = (votes * sizes * totals.rsqrt()).mean()
        total = votes.sum() * mean.log() + votes @ totals.log() / 2 + price * free.sum()
        return total.item(), torch.autograd.grad(total, free)[0].numpy(force=True)

    options = {"maxfun": _NOISE_STEPS, "ftol": 1e-6}
    parts = minimize(loss, np.zeros(2 * count), jac=True, bounds=Bounds(0, 3), options=options).x
    moves = sizes.new_tensor(parts[:count] - parts[count:]) / spreads.clamp(min=1e-9)
    moves[0] = -moves @ means
    return weights + moves


class Link(NamedTuple):
    """A softmax of a mix of each score and its soft logarithm.

    Least squares on one-hot labels gives scores near the probabilities, or near 0 and 1 where the
    classes are far apart. The mix suits both. The scores of a heavy class are too low on new rows,
    so each class gets an offset in proportion to the logarithm of its rows' mean weight.
    """

    slope: float
    power: float
    softness: float
    offsets: Array | float = 0.0

    @classmethod
    def fitted(cls, scores: Array, one_hot: Array, weights: Array) -> Self:
        # As in Platt scaling, n rows cannot show an error rate below about 1 / n.
        doubt = 1 / (len(scores) + 2)
        labels = one_hot * (1 - doubt) + doubt / one_hot.shape[1]
        counts = one_hot.sum(0)
        heaviness = np.log(weights @ one_hot / counts.clip(1) + (counts == 0))
        # Uneven weights make the rows count as fewer.
        weights = weights * (weights.sum() / (weights @ weights))
        inputs, wanted = torch.from_numpy(scores), torch.from_numpy(labels * weights[:, None])

        def loss(moves: Array) -> tuple[float, Array]:
            free = torch.tensor(moves, device="cpu", requires_grad=True)
            logs, lean = free[:3], free[3]
            slope, power, softness = (logs + torch.from_numpy(_FIRST_LINK)).exp()
            offsets = lean * torch.from_numpy(heaviness)
            found = _log_probabilities(inputs, slope, power, softness, offsets)
            prior = ((logs / _LINK_PRIOR).square().sum() + (lean / _OFFSET_PRIOR).square()) / 2
            total = prior - (wanted * found).sum()
            return total.item(), torch.autograd.grad(total, free)[0].numpy()

        moves = minimize(loss, np.zeros(4), jac=True, bounds=[(-8, 8)] * 4).x
        slope, power, softness = np.exp(_FIRST_LINK + moves[:3]).tolist()
        return cls(slope, power, softness, moves[3] * heaviness)

    def log_probabilities(self, scores: Array) -> Array:
        offsets = torch.from_numpy(np.array(self.offsets))
        return _log_probabilities(torch.from_numpy(scores), *self[:3], offsets).numpy()


def _log_probabilities(
    scores: Tensor,
    slope: Tensor | float,
    power: Tensor | float,
    softness: Tensor | float,
    offsets: Tensor,
) -> Tensor:
    soft_log = (scores / softness).asinh()
    return (slope * scores + power * soft_log + offsets).log_softmax(1)
