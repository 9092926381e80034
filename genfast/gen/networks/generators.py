"""What all generators share, from their noise to their rows; and the default perceptron."""

import itertools
import math

import torch
from torch import Tensor, nn

from genfast.data import Standardizer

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


def generate(generator: nn.Module, noise: Tensor, shape: tuple[int, ...]) -> Tensor:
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


class DefaultGenerator(nn.Module):
    """A SiLU perceptron whose last layer gives standardised rows, and its output the data's own."""

    def __init__(self, noise_dim: int, hidden: list[int], standardizer: Standardizer) -> None:
        super().__init__()
        self.hidden, self.units = hidden, standardizer
        widths = itertools.pairwise([noise_dim, *hidden, len(standardizer.mean)])
        self.layers = nn.ModuleList(nn.Linear(*pair, dtype=torch.float32) for pair in widths)

    def forward(self, noise: Tensor) -> Tensor:
        *hidden, last = self.layers
        for layer in hidden:
            noise = nn.functional.silu(layer(noise))
        return self.units.from_standard(last(noise))
