"""A generator's noise, and its way through any generator."""

import math

import torch
from torch import Tensor

from ..config import Chosen

# In mixed noise the signs choose a mode, and the narrower normal part fills it. A continuous map
# of continuous noise alone has to leave samples on the way from one mode to the next.
_MIXED_DEVIATION = 0.3


def draw_noise(settings: Chosen, rows: int, rng: torch.Generator | None) -> Tensor:
    device = rng.device if rng else "cpu"
    noise = torch.empty(rows, settings.noise_dim, dtype=torch.float32, device=device)
    if settings.noise == "uniform":
        return noise.uniform_(-1, 1, generator=rng)
    noise.normal_(generator=rng)
    if settings.noise == "mixed":
        signs = settings.noise_dim // 2
        noise[:, :signs].sign_()
        noise[:, signs:] *= _MIXED_DEVIATION
    return noise


def generate(generator: torch.nn.Module, noise: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Rows shaped like the data's, from a generator of any precision."""
    samples = generator(noise.to(next(generator.parameters())))
    expected = (len(noise), *shape)
    if not isinstance(samples, Tensor):
        raise TypeError(f"the generator must return a tensor, not {type(samples).__name__}")
    if samples.shape[:1] != expected[:1] or samples.numel() != math.prod(expected):
        raise ValueError(
            f"the generator maps noise of shape {tuple(noise.shape)} to {tuple(samples.shape)}, "
            f"but the data needs {expected}"
        )
    return samples.reshape(expected)
