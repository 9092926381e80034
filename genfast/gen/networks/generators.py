"""What all generators share, from their noise to their rows; and the default perceptron."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from genfast.data import Labels, Standardizer

from ..config import ResolvedSettings

# In mixed noise the signs choose a mode, and the narrower normal part fills it. A continuous map
# of continuous noise alone has to leave samples on the way from one mode to the next.
_MIXED_DEVIATION = 0.3
# Data with more columns gets a wider perceptron.
WIDE = 16
# In deviations of the noise, so that clusters do not overlap.
_CLUSTER_SHIFT = 6.0
_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"


def draw_noise(settings: ResolvedSettings, rows: int, rng: torch.Generator | None) -> Tensor:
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


@dataclass(frozen=True)
class Adapter:
    """How a generator takes labels, and how its output becomes the data's units."""

    classes: int = 0
    # The noise inputs in front of a one-hot label; None if labels are a second argument.
    noise_kept: int | None = None
    factor: float = 1.0
    shift: float = 0.0
    channels_moved: int = 0  # 1 from first to last, and -1 the other way
    # A cluster reaches the generator as a shift of one noise input.
    cluster_sizes: Sequence[int] = ()
    label_weight: float = 1.0  # of a one-hot label

    def groups(self, labels: Labels | None) -> Labels | None:
        """What each sample is drawn for: one of the labels, or else a cluster."""
        sizes = [*self.cluster_sizes]
        return Labels([*range(len(sizes))], sizes) if sizes else labels

    def shifted(self, noise: Tensor, groups: Tensor | None) -> Tensor:
        if groups is None or not self.cluster_sizes:
            return noise
        return noise + _CLUSTER_SHIFT * one_hot(groups, noise.shape[1]).to(noise)


def one_hot(labels: Tensor, classes: int) -> Tensor:
    """Unlike torch's, it does not check the labels, which would wait for the device."""
    return (labels[:, None] == torch.arange(classes, device=labels.device)).float()


def generate(
    generator: nn.Module,
    noise: Tensor,
    shape: tuple[int, ...],
    labels: Tensor | None,
    adapter: Adapter,
) -> Tensor:
    """Rows shaped like the data's, from a generator of any precision."""
    return as_rows(outputs_of(generator, noise, labels, adapter), noise, shape, adapter)


def outputs_of(
    generator: nn.Module, noise: Tensor, labels: Tensor | None, adapter: Adapter
) -> Tensor:
    inputs = [adapter.shifted(noise, labels).to(next(generator.parameters()))]
    labels = labels if adapter.classes else None
    if labels is not None and adapter.noise_kept is None:
        inputs.append(labels.to(inputs[0].device))
    elif labels is not None:
        marks = adapter.label_weight * one_hot(labels, adapter.classes).to(inputs[0])
        inputs = [torch.cat([inputs[0][:, : adapter.noise_kept], marks], 1)]
    samples = generator(*inputs)
    if not isinstance(samples, Tensor):
        raise TypeError(f"the generator must return a tensor, not {type(samples).__name__}")
    return samples


def as_rows(samples: Tensor, noise: Tensor, shape: tuple[int, ...], adapter: Adapter) -> Tensor:
    expected = (len(noise), *shape)
    if samples.shape[:1] != expected[:1] or samples.numel() != math.prod(expected):
        raise ValueError(
            f"the generator maps noise of shape {tuple(noise.shape)} to {tuple(samples.shape)}, "
            f"but the data needs {expected}"
        )
    if adapter.channels_moved:
        samples = samples.movedim(1, -1) if adapter.channels_moved > 0 else samples.movedim(-1, 1)
    if (adapter.factor, adapter.shift) != (1, 0):
        samples = samples * adapter.factor + adapter.shift
    return samples.reshape(expected)


def has_own_code(network: nn.Module) -> bool:
    """Whether it is more than torch's layers and ours: a class, a function or a hook."""
    return any(
        not type(module).__module__.startswith(("torch.nn.modules.", "genfast."))
        or any(map(callable, vars(module).values()))
        or any(getattr(module, hooks) for hooks in _HOOKS)
        for module in network.modules()
    ) or any(parameter._backward_hooks for parameter in network.parameters())


class BuiltIn(nn.Module):
    """A generator that a fit builds by itself, for its own data."""

    def describe(self) -> dict[str, Any]:
        """For a model file: what it takes to build this network again."""
        return {}


class DefaultGenerator(BuiltIn):
    """A SiLU perceptron whose last layer gives standardised rows, and its output the data's own."""

    def __init__(self, noise_dim: int, hidden: list[int], standardizer: Standardizer) -> None:
        super().__init__()
        self.hidden, self.units = hidden, standardizer
        widths = itertools.pairwise([noise_dim, *hidden, len(standardizer.mean)])
        self.layers = nn.ModuleList(nn.Linear(*pair, dtype=torch.float32) for pair in widths)

    def describe(self) -> dict[str, Any]:
        return {"generator_hidden": self.hidden}

    def forward(self, noise: Tensor) -> Tensor:
        *hidden, last = self.layers
        for layer in hidden:
            noise = nn.functional.silu(layer(noise))
        return self.units.from_standard(last(noise))
