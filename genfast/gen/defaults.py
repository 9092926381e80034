"""The settings that are taken from the data when the user leaves them out."""

import dataclasses
import math

import torch
from torch import Tensor

from .settings import Settings

_ROWS_COMPARED = 2000
# The finest bandwidth is the distance within which this share of all pairs lies.
_CLOSE_PAIRS = 0.02
# Bounds the phases when rows come in clumps of near copies.
_MOST_OCTAVES = 6
# In many dimensions nearly all distances are alike, so the kernel has one useful bandwidth. These
# multiples of it were the best for images.
_ONE_OCTAVE = 1.0, 2.0, 2.0, 3.0
# Data with more columns gets a wider network, and smaller steps that it can afford more of.
_WIDE = 16


def hidden_widths(dims: int) -> list[int]:
    return [256 if dims > _WIDE else 128] * 3


def complete(settings: Settings, data: Tensor, rng: torch.Generator) -> Settings:
    """Fills in D, the bandwidths and the step sizes for standardised data."""
    frequencies = settings.num_frequencies or min(16384, 2048 * max(2, data.shape[1]))
    chosen = torch.randperm(len(data), generator=rng, device=rng.device)[:_ROWS_COMPARED]
    distances = torch.pdist(data[chosen].cpu())
    distances = distances[distances > 0]
    # Nearly all rows can be the same one; standard units then say how far off the others are.
    median, close = 1.0, 1.0
    if len(distances):
        median, close = distances.quantile(torch.tensor([0.5, _CLOSE_PAIRS])).tolist()

    scale, mixture = settings.scale, settings.scale_mixture
    if mixture is None and scale is not None:
        mixture = [1.0]
    elif mixture is None:
        octaves = min(_MOST_OCTAVES, max(0, math.log2(median / close / 2)))
        mixture = _ONE_OCTAVE[:frequencies]
        if count := round(octaves):
            mixture = torch.logspace(1, 1 + octaves, min(frequencies, 1 + count), 2).tolist()
    batch_size, lr = (256, 3e-3) if data.shape[1] > _WIDE else (512, 5e-3)
    return dataclasses.replace(
        settings,
        num_frequencies=frequencies,
        scale=scale or 1 / median,
        scale_mixture=mixture,
        batch_size=settings.batch_size or batch_size,
        lr=settings.lr or lr,
    )
