"""Takes an optimiser's steps as if each layer's inputs had a mean of zero.

After a ReLU they do not, and then most of every update only shifts all outputs alike. A network
without normalisation layers loses its variety that way. The network's function and layers stay as
they are: only the direction of the steps changes.
"""

import contextlib
import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd

from ..splits import Unsplit

Layer = nn.Linear | _ConvNd


class Centering:
    def __init__(self, split: Unsplit) -> None:
        self._split, self._means = split.of_rows(), dict[Layer, Tensor]()

    @contextlib.contextmanager
    def watching(self, network: nn.Module) -> Iterator[None]:
        """Notes the inputs' means in the forward passes within it."""
        with contextlib.ExitStack() as hooks:
            for layer in filter(_can_be_centered, network.modules()):
                hooks.enter_context(layer.register_forward_pre_hook(self._note))
            yield

    def _note(self, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if inputs and isinstance(layer, Layer):
            channels = -1 if isinstance(layer, nn.Linear) else -1 - len(layer.kernel_size)
            x = inputs[0].detach().movedim(channels, 0)
            self._means[layer] = x.mean(tuple(range(1, x.ndim))) if x.ndim > 1 else x

    @torch.no_grad()
    def step(self, optimizer: torch.optim.Optimizer) -> None:
        before = []
        for layer, mean in self._means.items():
            if layer.bias is not None and (grad := layer.weight.grad) is not None:
                assert layer.bias.grad is not None
                mean = self._split.averaged(mean).to(grad)
                if isinstance(layer, _ConvNd) and layer.transposed:
                    # Each output meets only this share of the kernel's weights.
                    mean = mean / math.prod(layer.stride)
                by_output = _by_output(layer, grad)
                by_output.addcmul_(layer.bias.grad[:, None], mean, value=-1)
                before.append((layer, layer.bias, mean, _response(layer, mean)))
        self._means.clear()
        optimizer.step()
        for layer, bias, mean, response in before:
            bias -= _response(layer, mean) - response


def _can_be_centered(module: nn.Module) -> bool:
    own = dict(module.named_parameters(recurse=False))
    is_trained = all(name in own and own[name].requires_grad for name in ("weight", "bias"))
    return isinstance(module, Layer) and getattr(module, "groups", 1) == 1 and is_trained


def _by_output(layer: Layer, weight: Tensor) -> Tensor:
    """A view whose last two axes are the outputs and the inputs."""
    is_transposed = isinstance(layer, _ConvNd) and layer.transposed
    return weight.movedim((1, 0) if is_transposed else (0, 1), (-2, -1))


def _response(layer: Layer, mean: Tensor) -> Tensor:
    """What the weights add to each output for this input."""
    weight = _by_output(layer, layer.weight)
    return (weight if weight.ndim == 2 else weight.sum(tuple(range(weight.ndim - 2)))) @ mean
