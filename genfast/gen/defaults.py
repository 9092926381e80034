"""The settings that are taken from the data when the user leaves them out."""

import dataclasses
import math
from typing import Any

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
# Mixed noise and coarse-to-fine training separate the modes of data up to this width. Beyond it
# they leave the samples in clumps.
_NARROW = 3
# Data with more columns gets a wider network, and fewer and smaller steps.
_WIDE = 16


def hidden_widths(dims: int) -> list[int]:
    return [256 if dims > _WIDE else 128] * 3


def complete(settings: Settings, data: Tensor, rng: torch.Generator) -> Settings:
    """Fills in what is None, apart from the seed, for standardised data."""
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
    dims = data.shape[1]
    chosen_by_data: dict[str, Any] = {
        "num_frequencies": frequencies,
        "scale": 1 / median,
        "scale_mixture": mixture,
        "noise": "normal" if dims > _NARROW else "mixed",
        "coarse_to_fine": dims <= _NARROW,
        "generator_steps": 2000 if dims > _WIDE else 4000,
        "batch_size": 256 if dims > _WIDE else 512,
        "lr": 3e-3 if dims > _WIDE else 5e-3,
    }
    left_out = {k: v for k, v in chosen_by_data.items() if getattr(settings, k) is None}
    return dataclasses.replace(settings, **left_out)
