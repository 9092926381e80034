"""Solves (K + noise) α = y by conjugate gradients. A product with K is two of genfast's sums."""

from collections import deque
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, cg
from torch import Tensor

from genfast import functional as F
from genfast._utils.progress import Progress

from ..rows import Array
from .lattices import Lattices
from .mixture import Mixture
from .neighbors import MISSING, Observations, conditioned, earlier_neighbors

_NEIGHBORS = 20
# An attempt may take more steps if each has fewer points to transform.
_STEP_LIMITS, _MOST_POINTS = (70, 250), 20_000_000
# Of a prediction's error: the residual that is sought, and the largest that is accepted.
_SOUGHT, _ACCEPTED = 0.015, 0.25
# After a failure, the added noise is this share of the residuals' variance, and at least so many
# times what it was.
_SHARE_ADDED, _LEAST_GROWTH = 0.3, 5


class Solution(NamedTuple):
    duals: Array  # α
    residuals: Array  # y - (K + noise) α
    weight: Tensor  # of the mean, for `feature_dot`
    mixture: Mixture  # with any noise that was added


def solve(
    mixture: Mixture,
    lattices: Lattices,
    seen: Observations,
    variance: float,
    progress: Progress,
) -> Solution:
    """`variance` is that of a usual prediction's error.

    A smooth field with next to no noise would need thousands of steps. What the steps leave of it
    is then taken for noise, with which the next attempt converges sooner.
    """
    points, y, freq = seen.points, seen.targets.numpy(), lattices.freq
    variances = len(freq) * lattices.variances.repeat(2)
    most = int(np.clip(_MOST_POINTS // (len(y) + len(freq)), *_STEP_LIMITS))
    near = earlier_neighbors(seen.for_search(points), np.arange(len(y)), _NEIGHBORS)

    def weights_of(duals: Array) -> Tensor:
        return variances * F.feature_sum(points, freq, 1.0, torch.from_numpy(duals))

    def attempt(noises: Tensor, tolerance: float) -> tuple[Array, Array]:
        def product(duals: Array) -> Array:
            means = F.feature_dot(points, freq, 1.0, weights_of(duals))
            return means.numpy() + noises.numpy() * duals

        white = _whitening(mixture, seen._replace(weights=mixture.noise / noises), near)
        matrix, inverse = (
            LinearOperator(white.shape, each, dtype=float)
            for each in (product, lambda residuals: white.T @ (white @ residuals))
        )
        steps = iter(progress(range(most), "kriging"))
        limits = {"rtol": 0, "atol": tolerance * len(y) ** 0.5, "maxiter": most}
        duals, _ = cg(matrix, y, M=inverse, callback=lambda _: next(steps), **limits)
        deque(steps, 0)  # This completes the progress bar.
        return duals, y - product(duals)

    added = 0.0
    while True:
        # What the lattices leave out is noise to them.
        noises = mixture.noises(seen.weights) + lattices.left_out + added
        duals, residuals = attempt(noises, _SOUGHT * (variance + added) ** 0.5)
        if not (left := float(np.mean(residuals**2))) > _ACCEPTED**2 * (variance + added):
            final = mixture._replace(noise=mixture.noise + added)
            return Solution(duals, residuals, weights_of(duals), final)
        added = max(_SHARE_ADDED * left, _LEAST_GROWTH * added, variance)


def _whitening(mixture: Mixture, seen: Observations, near: Tensor) -> csr_array:
    """A sparse W for which WᵀW is nearly the inverse of K + noise. It gives each row's error, over
    its deviation, in a prediction from the earlier rows that are `near`."""
    count, width = len(near), near.shape[1] + 1
    values = seen.points.new_ones(count, width)
    for some, found in conditioned(mixture, seen, near, seen.points, seen.weights):
        values[some, :-1] = -found.coefficients
        values[some] *= found.variances.rsqrt()[:, None]
    columns = torch.cat([near, torch.arange(count, dtype=near.dtype)[:, None]], 1)
    columns.masked_fill_(columns == MISSING, 0)  # Their coefficients are zero.
    starts = np.arange(0, count * width + 1, width, dtype=np.int32)
    return csr_array((values.flatten().numpy(), columns.flatten().numpy(), starts), (count, count))
