"""The scales and the kind of frequencies that suit some points: rows, codes or a view of them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from genfast.backends import BACKENDS, select
from genfast.frequencies.bandwidth import scale_and_octaves
from genfast.frequencies.spectra import Sampling

from .config import ResolvedSettings, filled

# Up to this width, Hadamard frequencies gain little speed, and their small blocks bias the kernel.
_MOST_FOR_DENSE = 64
# Where Hadamard frequencies have no kernels, a dense matrix of up to this many numbers is faster.
_MOST_DENSE_NUMBERS = 1 << 29


def with_scales(
    settings: ResolvedSettings, points: Tensor, usual: Sequence[float], rng: torch.Generator
) -> ResolvedSettings:
    """These are measured after the other settings are resolved, because codes are learned first."""
    scale, octaves = scale_and_octaves(points, rng)
    mixture = scale_mixture(octaves, usual, settings.num_frequencies)
    return filled(settings, scale=scale, scale_mixture=[1.0] if settings.scale else mixture)


def scale_mixture(octaves: float, usual: Sequence[float], most: int = 64) -> list[float]:
    """Octaves down to the data's fine structure, if it has any."""
    if not round(octaves):
        return list(usual)[:most]
    factors = min(most, 1 + round(octaves))
    return torch.logspace(1, 1 + octaves, factors, 2, dtype=torch.float32).tolist()


def sampling_for(dims: int, count: int, device: torch.device) -> Sampling:
    if dims <= _MOST_FOR_DENSE:
        return "independent"
    backend = BACKENDS[select(device, torch.float32, dims)]
    lacks_kernels = backend.refusal(device, torch.float32, dims, "hadamard")
    return "independent" if lacks_kernels and dims * count <= _MOST_DENSE_NUMBERS else "hadamard"
