"""The noise, and the perceptron that turns it into rows of plain numbers."""

import contextlib
import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from .settings import Settings
from .units import Units

# In mixed noise the signs choose a mode, and the narrower normal part fills it. A continuous map
# of continuous noise alone has to leave samples on the way from one mode to the next.
_MIXED_DEVIATION = 0.3


def draw_noise(settings: Settings, rows: int, rng: torch.Generator | None) -> Tensor:
    assert settings.noise_dim is not None
    noise = torch.empty(
        rows, settings.noise_dim, dtype=torch.float32, device=rng.device if rng else "cpu"
    )
    if settings.noise == "uniform":
        return noise.uniform_(-1, 1, generator=rng)
    noise.normal_(generator=rng)
    if settings.noise == "mixed":
        signs = settings.noise_dim // 2
        noise[:, :signs].sign_()
        noise[:, signs:] *= _MIXED_DEVIATION
    return noise


class DefaultGenerator(torch.nn.Module):
    """A SiLU perceptron whose last layer is in standard units, and its output in the data's."""

    def __init__(self, noise_dim: int, hidden: list[int], units: Units, seed: int) -> None:
        super().__init__()
        self.hidden, self.units = hidden, units
        self.layers = torch.nn.ModuleList()
        rng = torch.Generator().manual_seed(seed)
        for inputs, outputs in itertools.pairwise([noise_dim, *hidden, len(units.mean)]):
            layer = torch.nn.utils.skip_init(torch.nn.Linear, inputs, outputs, dtype=torch.float32)
            for parameter in layer.parameters():
                torch.nn.init.uniform_(parameter, -(inputs**-0.5), inputs**-0.5, generator=rng)
            self.layers.append(layer)

    def forward(self, noise: Tensor) -> Tensor:
        *hidden, last = self.layers
        for layer in hidden:
            noise = torch.nn.functional.silu(layer(noise))
        return self.units.from_standard(last(noise))


@contextlib.contextmanager
def seeded_weights(seed: int) -> Iterator[None]:
    """Layers made within start from this seed, and leave torch's global generator as it was."""
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        torch.default_generator.manual_seed(seed)
        yield


def generate(generator: torch.nn.Module, noise: Tensor, units: Units) -> Tensor:
    """Rows shaped like the data's, from a generator of any precision."""
    samples = generator(noise.to(next(generator.parameters())))
    expected = (len(noise), *units.shape)
    if not isinstance(samples, Tensor):
        raise TypeError(f"the generator must return a tensor, not {type(samples).__name__}")
    if samples.shape[:1] != expected[:1] or samples.numel() != len(noise) * len(units.mean):
        raise ValueError(
            f"the generator maps noise of shape {tuple(noise.shape)} to {tuple(samples.shape)}, "
            f"but the data needs {expected}"
        )
    return samples.reshape(expected)
