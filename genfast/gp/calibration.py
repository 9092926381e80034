"""Turns predictions for rows that were left out into deviations and probabilities."""

from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import stdtrit
from torch import Tensor

from .rows import Array

_COVERAGE = 0.95
_HALF_WIDTH = NormalDist().inv_cdf((1 + _COVERAGE) / 2)
# Of a link's three logarithms: their start, and the deviation of their prior.
_FIRST_LINK, _LINK_PRIOR = np.log([1.0, 1.0, 0.1]), 2.0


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


class Link(NamedTuple):
    """A softmax of a mix of each score and its soft logarithm.

    Least squares on one-hot labels gives scores near the probabilities, or near 0 and 1 where the
    classes are far apart. The mix suits both.
    """

    slope: float
    power: float
    softness: float

    @classmethod
    def fitted(cls, scores: Array, one_hot: Array, weights: Array) -> Self:
        # As in Platt scaling, n rows cannot show an error rate below about 1 / n.
        doubt = 1 / (len(scores) + 2)
        labels = one_hot * (1 - doubt) + doubt / one_hot.shape[1]
        inputs, wanted = torch.from_numpy(scores), torch.from_numpy(labels * weights[:, None])

        def loss(moves: Array) -> tuple[float, Array]:
            logs = torch.tensor(moves, device="cpu", requires_grad=True)
            parameters = (logs + torch.from_numpy(_FIRST_LINK)).exp()
            total = (logs / _LINK_PRIOR).square().sum() / 2
            total = total - (wanted * _log_probabilities(inputs, *parameters)).sum()
            return total.item(), torch.autograd.grad(total, logs)[0].numpy()

        moves = minimize(loss, np.zeros(3), jac=True, bounds=[(-8, 8)] * 3).x
        return cls(*np.exp(_FIRST_LINK + moves).tolist())

    def log_probabilities(self, scores: Array) -> Array:
        return _log_probabilities(torch.from_numpy(scores), *self).numpy()


def _log_probabilities(
    scores: Tensor, slope: Tensor | float, power: Tensor | float, softness: Tensor | float
) -> Tensor:
    soft_log = (scores / softness).asinh()
    return (slope * scores + power * soft_log).log_softmax(1)
