"""Trains the frequencies, together with the warpings and a linear model on the features."""

import copy
import math

import torch
from torch import Tensor

from genfast import functional as F
from genfast._utils.progress import Progress

from .kernel import Kernel
from .learning import decay
from .rows import Sample
from .space import Space

_BATCH, _MOST_EPOCHS, _LEAST_STEPS, _MOST_STEPS, _USUAL_WIDTH = 512, 200, 2000, 10_000, 40
# For the linear model, the frequencies and the kernel.
_RATES, _WARM_UP = (0.03, 0.02, 0.003), 50
_CHECKS = 40
# After this share of the steps, training ends unless it has come within this factor of its rival.
_TRIAL, _LEAST_PROMISE = 0.2, 1.0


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
    rival: float,
    rng: torch.Generator,
    progress: Progress,
) -> tuple[Space, Tensor] | None:
    """As they were at their best, or None if they cannot beat the `rival` squared error."""
    best, least = None, math.inf
    kernel, freq, ones = copy.deepcopy(kernel), freq.clone(), torch.ones_like(freq[0])
    weight = freq.new_zeros(2 * len(freq), sample.targets.shape[1])
    groups = [[weight.requires_grad_()], [freq.requires_grad_()], list(kernel.parameters())]
    adam = torch.optim.Adam([{"params": group} for group in groups], betas=(0.9, 0.99), fused=True)

    def error(rows: Sample) -> Tensor:
        points = kernel.mapped().points(rows.positions.float())
        gaps = F.feature_dot(points, freq, ones, weight) - rows.targets.float()
        return (gaps.square().mean(1) * rows.weights).mean()

    for step in progress(range(steps), "frequencies"):
        share = min(1, (step + 1) / _WARM_UP) * decay(step, steps)
        for group, lr in zip(adam.param_groups, _RATES, strict=True):
            group["lr"] = lr * share
        adam.zero_grad()
        error(sample.batch(_BATCH, rng)).backward()
        adam.step()
        if (steps - step - 1) % max(1, steps // _CHECKS) == 0:
            with torch.no_grad():
                if (found := float(error(held_out))) < least:
                    best, least = (kernel.space(), freq.clone()), found
            if step > _TRIAL * steps and least > _LEAST_PROMISE * rival:
                return None
    return best
