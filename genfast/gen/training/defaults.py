"""Chooses the settings that the user left out, from a recipe's advice and the data's size."""

import math

import torch
from torch import Tensor

from genfast.backends import BACKENDS, select
from genfast.data import Defaults, Rows
from genfast.frequencies.bandwidth import scale_and_octaves

from ..config import Chosen, Settings, filled
from ..networks import presets
from .autoencoder import BATCH_SIZE

# In many dimensions nearly all distances are alike, so the kernel has one useful bandwidth. These
# multiples of it were the best for images, and for a mixture, which starts close to the data.
_ONE_OCTAVE, _FINE = (1.0, 2.0, 2.0, 3.0), (2.0, 3.0, 4.0, 5.0)
# Mixed noise and coarse-to-fine training separate the modes of data up to this width. Beyond it
# they leave the samples in clumps.
_NARROW = 3
# Data with more columns gets a wider network, and fewer and smaller steps.
WIDE = 16
# Up to this width, Hadamard frequencies gain little speed, and their small blocks bias the kernel.
_MOST_FOR_DENSE = 64
# Where Hadamard frequencies have no kernels, a dense matrix of up to this many numbers is faster.
_MOST_DENSE_NUMBERS = 1 << 29
_MOST_FREQUENCIES, _MOST_NOISE = 1 << 14, 64
_MOST_EPOCHS, _LEAST_AUTOENCODER_STEPS, _MOST_AUTOENCODER_STEPS = 200, 1500, 6000
# The autoencoder's steps are fewer for images of more numbers, which bounds its time.
_FULL_STEPS_UP_TO = 1536


def for_rows(settings: Settings, rows: Rows, advice: Defaults) -> Chosen:
    """Fills in what the networks need before there is a code space to measure."""
    if settings.preset and settings.num_frequencies is None:
        settings = filled(settings, sampling="independent")
    settings = filled(settings, **presets.SETTINGS.get(settings.preset or "", {}))
    settings, width = filled(settings, code_dim=advice.code_dim), math.prod(rows.shape)
    most = _MOST_AUTOENCODER_STEPS * min(1, _FULL_STEPS_UP_TO / width)
    steps = max(_LEAST_AUTOENCODER_STEPS, round(min(_MOST_EPOCHS * len(rows) // BATCH_SIZE, most)))
    noise_dim = (settings.code_dim or min(_MOST_NOISE, max(16, width))) if advice.clustered else 16
    return filled(settings, autoencoder_steps=steps * bool(settings.code_dim), noise_dim=noise_dim)


def for_width(settings: Settings, dims: int, device: torch.device, advice: Defaults) -> Chosen:
    """Fills in what follows from the width of the standardised rows or the codes."""
    settings = filled(settings, batch_size=advice.batch_size)
    if advice.clustered:
        small_steps = {"generator_steps": 1000, "batch_size": 1024, "lr": 1e-3}
        settings = filled(settings, noise="normal", coarse_to_fine=False, **small_steps)
    sampling = settings.sampling or _sampling(settings, dims, device)
    count = settings.num_frequencies or (sampling == "hadamard" and advice.hadamard_frequencies)
    return filled(
        settings,
        num_frequencies=count or min(_MOST_FREQUENCIES, 2048 * max(2, dims)),
        noise="normal" if dims > _NARROW else "mixed",
        sampling=sampling,
        coarse_to_fine=dims <= _NARROW and sampling != "hadamard",
        generator_steps=2000 if dims > WIDE else 4000,
        batch_size=256 if dims > WIDE else 512,
        lr=3e-3 if dims > WIDE else 5e-3,
    )


def for_points(settings: Chosen, points: Tensor, rng: torch.Generator, advice: Defaults) -> Chosen:
    """Fills in the kernel's scales, from the standardised rows or the codes."""
    (scale, octaves), count = scale_and_octaves(points, rng), settings.num_frequencies
    mixture = list(_FINE if advice.clustered else _ONE_OCTAVE)[:count]
    if round(octaves):
        factors = min(count, 1 + round(octaves))
        mixture = torch.logspace(1, 1 + octaves, factors, 2, dtype=torch.float32).tolist()
    return filled(settings, scale=scale, scale_mixture=[1.0] if settings.scale else mixture)


def hidden_widths(dims: int) -> list[int]:
    """Of the default perceptron."""
    return [256 if dims > WIDE else 128] * 3


def _sampling(settings: Settings, dims: int, device: torch.device) -> str:
    if dims <= _MOST_FOR_DENSE or settings.coarse_to_fine:
        return "independent"
    backend = BACKENDS[select(device, torch.float32, dims)]
    is_affordable = dims * (settings.num_frequencies or _MOST_FREQUENCIES) <= _MOST_DENSE_NUMBERS
    lacks_kernels = backend.refusal(device, torch.float32, dims, "hadamard")
    return "independent" if lacks_kernels and is_affordable else "hadamard"
