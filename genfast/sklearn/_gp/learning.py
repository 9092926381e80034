"""The two ways to learn a kernel: by the marginal likelihood, and by training the frequencies."""

import copy
import math
from typing import NamedTuple

import torch
from torch import Tensor

from genfast import functional as F
from genfast._utils.progress import Progress

from .kernel import Kernel, matern

_EVIDENCE_STEPS, _EVIDENCE_LR, _EVIDENCE_BATCH = 80, 0.1, 768
_LEAST_NOISE = 1e-5

_BATCH, _MOST_EPOCHS, _LEAST_STEPS, _MOST_STEPS, _USUAL_WIDTH = 512, 300, 2000, 10_000, 40
# For the linear model, the frequencies and the kernel.
_RATES, _WARM_UP = (0.03, 0.02, 0.003), 50
_CHECKS = 40


class Sample(NamedTuple):
    """Rows on the device, with their targets standardised."""

    positions: Tensor
    targets: Tensor
    weights: Tensor

    def batch(self, size: int, rng: torch.Generator) -> "Sample":
        """A run of rows, which are in random order. It may wrap round."""
        count = len(self.weights)
        if count <= size:
            return self
        start = int(torch.randint(count, (), generator=rng, device="cpu"))
        chosen = torch.arange(start, start + size, device=self.weights.device) % count
        return Sample(*(part[chosen] for part in self))


def _decay(step: int, steps: int) -> float:
    return (1 + math.cos(math.pi * step / steps)) / 2


def maximize_evidence(
    kernel: Kernel,
    sample: Sample,
    rng: torch.Generator,
    progress: Progress,
    first_noise: float = 0.1,
    most_steps: int = _EVIDENCE_STEPS,
) -> float:
    """Trains the kernel on batches' exact likelihood. Returns the noise's relative variance."""
    log_noise = sample.weights.new_full((), math.log(first_noise), requires_grad=True)
    adam = torch.optim.Adam([*kernel.parameters(), log_noise], betas=(0.8, 0.95), fused=True)
    steps = min(most_steps, _EVIDENCE_STEPS)
    for step in progress(range(steps), "kernel"):
        batch = sample.batch(_EVIDENCE_BATCH, rng)
        noise = (_LEAST_NOISE + log_noise.exp()) / batch.weights
        points = kernel(batch.positions)
        with torch.no_grad():
            for_points, for_noise = _evidence_gradients(points, noise, batch.targets)
        adam.zero_grad()
        penalty = kernel.penalty() * (len(points) / len(sample.weights))
        ((points * for_points).sum() + (noise * for_noise).sum() + penalty).backward()
        adam.param_groups[0]["lr"] = _EVIDENCE_LR * min(1, 2 * _decay(step, steps))
        adam.step()
    return _LEAST_NOISE + math.exp(log_noise.item())


class Evidence(NamedTuple):
    """A kernel, the noise's relative variance, and how their exact process fits the first batch."""

    kernel: Kernel
    noise: float
    cost: float  # What `maximize_evidence` lowers.
    errors: Tensor  # Leave-one-out, times the weights' roots.


@torch.no_grad()
def assess(kernel: Kernel, noise: float, sample: Sample) -> Evidence:
    places, targets, weights = (part[:_EVIDENCE_BATCH] for part in sample)
    points, y = kernel(places).double(), targets.double()
    root = torch.linalg.cholesky(matern(points, points) + (noise / weights).diag())
    inverse = torch.cholesky_inverse(root)
    dual = inverse @ y
    amplitude = (dual * y).mean().clamp(min=1e-30)
    cost = y.numel() * amplitude.log() / 2 + y.shape[1] * root.diagonal().log().sum()
    penalty = kernel.penalty() * (len(y) / len(sample.weights))
    errors = dual * (weights.sqrt() / inverse.diagonal())[:, None]
    return Evidence(kernel, noise, float(cost + penalty), errors)


def _evidence_gradients(points: Tensor, noise: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Of minus the log likelihood, for a Matérn-5/2 kernel whose amplitude is at its best."""
    x, y = points.double(), targets.double()
    distances = torch.cdist(x, x).mul_(5**0.5).fill_diagonal_(0)
    decay = distances.neg().exp_()
    slopes = torch.addcmul(decay, decay, distances)
    covariance = torch.addcmul(slopes, decay, distances.square_(), value=1 / 3)
    covariance.diagonal().add_(noise)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(covariance))
    dual = inverse @ y
    amplitude = (dual * y).mean().clamp(min=1e-30)
    # Twice the gradient of the covariance.
    pull = inverse.mT.addmm_(dual / amplitude, dual.T, beta=y.shape[1], alpha=-1)
    slopes *= pull
    for_points = (slopes @ x - slopes.sum(1, keepdim=True) * x) * (5 / 3)
    return for_points.to(points), (pull.diagonal() / 2).to(noise)


def usual_steps(sample: Sample, freq: Tensor) -> int:
    """Wide rows get fewer, since each costs more."""
    width = freq.shape[1] + sample.targets.shape[1]
    affordable = max(_LEAST_STEPS, _MOST_STEPS * _USUAL_WIDTH // max(width, _USUAL_WIDTH))
    return min(affordable, _MOST_EPOCHS * len(sample.weights) // _BATCH)


def train_frequencies(
    kernel: Kernel,
    freq: Tensor,
    sample: Sample,
    held_out: Sample,
    steps: int,
    rng: torch.Generator,
    progress: Progress,
) -> tuple[Kernel, Tensor]:
    """Copies of both, trained with a linear model on the features, as they were at their best."""
    best, least = (kernel, freq.clone()), math.inf
    kernel, freq, ones = copy.deepcopy(kernel), freq.clone(), torch.ones_like(freq[0])
    weight = freq.new_zeros(2 * len(freq), sample.targets.shape[1])
    groups = [[weight.requires_grad_()], [freq.requires_grad_()], list(kernel.parameters())]
    adam = torch.optim.Adam([{"params": group} for group in groups], betas=(0.9, 0.99), fused=True)

    def error(rows: Sample) -> Tensor:
        gaps = F.feature_dot(kernel(rows.positions), freq, ones, weight) - rows.targets
        return (gaps.square().mean(1) * rows.weights).mean()

    for step in progress(range(steps), "frequencies"):
        share = min(1, (step + 1) / _WARM_UP) * _decay(step, steps)
        for group, lr in zip(adam.param_groups, _RATES, strict=True):
            group["lr"] = lr * share
        adam.zero_grad()
        error(sample.batch(_BATCH, rng)).backward()
        adam.step()
        if (steps - step - 1) % max(1, steps // _CHECKS) == 0:
            with torch.no_grad():
                found = float(error(held_out))
            if found < least:
                best, least = (copy.deepcopy(kernel), freq.detach().clone()), found
    return best
