"""Learns a kernel from the marginal likelihood of an exact process on a few hundred rows."""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from genfast._utils.progress import Progress

from .kernel import Scales
from .rows import Array, Sample
from .space import Space

_EVIDENCE_STEPS, _EVIDENCE_LR, _EVIDENCE_BATCH = 64, 0.12, 768
# Tables of up to so many rows take smaller batches, since the rest of their fit is short.
_FEW_ROWS, _SMALL_BATCH = 2000, 512
# Over the kernel's variance: the least noise for Adam's steps, and what stands for none.
_LEAST_NOISE, JITTER = 1e-5, 1e-13
# Those steps take float32 if the noise is at least this share of the whole variance.
_LEAST_IN_FLOAT32 = 3e-4
# Each row gets a noise of its own if the noise is this share of the target, and of the errors.
_LEAST_NOISE_TO_VARY, _LEAST_SHARE_OF_NOISE = 0.01, 0.4
_FIRST_SMALL_NOISE, _MOST_SMALL_NOISE, _LINE_SEARCHES = 1e-3, 20.0, 40
# Noise must make the data this many times likelier, or there is taken to be none.
_ODDS_OF_NOISE = 3.0


def decay(step: int, steps: int) -> float:
    return (1 + math.cos(math.pi * step / steps)) / 2


def cholesky(covariance: Tensor) -> Tensor:
    """With as much more noise as rounding needs."""
    added = 10 * torch.finfo(covariance.dtype).eps * covariance.diagonal().mean()
    while (found := torch.linalg.cholesky_ex(covariance)).info and added < covariance.trace():
        added = 10 * added
        covariance = covariance + added.expand(len(covariance)).diag()
    return found.L


class Evidence(NamedTuple):
    """How an exact process fits some rows. Its variance is `amplitude` times the kernel's."""

    space: Space
    noise: float  # the usual variance, over the amplitude
    amplitude: float
    cost: Tensor  # minus the log of the likelihood, times the prior
    penalty: float  # the prior's part of that, for all rows
    duals: Tensor
    precision: Tensor


def _evidence(
    kernel: Scales,
    noise: Tensor,
    sample: Sample,
    rows: int,
    variance: float | None,
    may_round: bool = False,
) -> Evidence:
    """`rows` is how many the sample was drawn from. `variance` is the noise's, if it is known."""
    places, y, weights = (part.double() for part in sample)
    space, points, basis = kernel.at(places)
    factors = space.noise_factors(places)
    noises = noise * factors / weights
    if may_round and noises.min() > _LEAST_IN_FLOAT32 * (1 + basis.square().sum(1).mean()):
        points, basis, noises, y = (each.float() for each in (points, basis, noises, y))
    # The matrix is symmetric, so the gradient for its rows' points is half of theirs in all.
    halved = space._replace(roughness=space.roughness.lerp(space.roughness.detach(), 0.5))
    covariance = halved.covariance(points, points)
    with torch.no_grad():
        whole = covariance.addmm(basis, basis.T)
        whole.diagonal().add_(noises)
        precision = torch.cholesky_inverse(root := cholesky(whole))
        duals = torch.cholesky_solve(y, root)
        square = (duals * y).mean().clamp(min=1e-30)
    amplitude = variance / noise if variance else square
    penalty, half_log_det = kernel.penalty(), y.shape[1] * root.diagonal().log().sum()
    cost = y.numel() * (amplitude.log() + square / amplitude) / 2 + half_log_det
    cost = cost + penalty * (len(y) / rows)
    if torch.is_grad_enabled():
        # Twice the gradient for the covariance.
        scaled = (duals / amplitude.detach()).to(duals)
        pull = torch.addmm(precision.mT, scaled, duals.T, beta=y.shape[1], alpha=-1, out=whole)
        # Where the rows are too sparse for the function, its errors are not a row's own noise.
        is_slight = noise * amplitude < _LEAST_NOISE_TO_VARY
        if is_slight or (noises * precision.diagonal()).mean() < _LEAST_SHARE_OF_NOISE:
            noises = (noise * factors.detach() / weights).to(noises)
        moved = covariance.flatten() @ pull.flatten() + noises @ pull.diagonal() / 2
        moved = moved + (basis * (pull @ basis.detach())).sum()
        cost = cost + (moved - moved.detach())
    return Evidence(space, noise.item(), amplitude.item(), cost, penalty.item(), duals, precision)


def maximize_evidence(
    kernel: Scales,
    sample: Sample,
    rng: torch.Generator,
    progress: Progress,
    variance: float | None = None,
    first_noise: float = 0.1,
    most_steps: int = _EVIDENCE_STEPS,
) -> Evidence:
    """By Adam, on batches. The result is for the first rows."""
    rows, steps = len(sample.weights), min(most_steps, _EVIDENCE_STEPS)
    size = min(_EVIDENCE_BATCH, _SMALL_BATCH if rows <= _FEW_ROWS else rows)
    first = math.log(variance or first_noise) if variance != 0 else -math.inf
    log_noise = kernel.common_scale.new_full((), first, requires_grad=variance != 0)
    adam = torch.optim.Adam([*kernel.parameters(), log_noise], betas=(0.8, 0.95), fused=True)

    def evidence(batch: Sample) -> Evidence:
        least = JITTER if variance else _LEAST_NOISE
        return _evidence(
            kernel, least + log_noise.exp(), batch, rows, variance, torch.is_grad_enabled()
        )

    for step in progress(range(steps), "kernel"):
        adam.zero_grad()
        evidence(sample.batch(size, rng)).cost.backward()
        adam.param_groups[0]["lr"] = _EVIDENCE_LR * min(1, 2 * decay(step, steps))
        adam.step()
    with torch.no_grad():
        return evidence(Sample(*(part[:size] for part in sample)))


def maximize_small(kernel: Scales, sample: Sample, variance: float | None) -> Evidence:
    """By L-BFGS, on all rows at once. Unlike Adam, it gets to where there is no noise at all."""
    first = JITTER if variance == 0 else variance or _FIRST_SMALL_NOISE
    log_noise = kernel.common_scale.new_full((), math.log(first), requires_grad=True)
    free = [*kernel.parameters(), log_noise]

    def evidence(noise: Tensor) -> Evidence:
        return _evidence(kernel, noise, sample, len(sample.weights), variance)

    def cost(values: Array) -> tuple[float, Array]:
        vector_to_parameters(log_noise.new_tensor(values), free)
        found = evidence(log_noise.exp()).cost
        gradients = torch.autograd.grad(found, free, materialize_grads=True)
        return found.item(), parameters_to_vector(gradients).numpy(force=True)

    start = parameters_to_vector(free).numpy(force=True)
    bounds = np.tile([-8.0, 8.0], (len(start), 1))
    bounds[-1] = (
        math.log(JITTER),
        math.log(JITTER) if variance == 0 else math.log(_MOST_SMALL_NOISE),
    )
    options = {"maxfun": _LINE_SEARCHES, "ftol": 1e-3}
    best = minimize(cost, start, jac=True, bounds=bounds, options=options).x
    with torch.no_grad():
        vector_to_parameters(log_noise.new_tensor(best), free)
        noisy = evidence(log_noise.exp())
        exact = evidence(log_noise.new_tensor(JITTER)) if variance is None else noisy
    return exact if exact.cost < noisy.cost + math.log(_ODDS_OF_NOISE) else noisy
