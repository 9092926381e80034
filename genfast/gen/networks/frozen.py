"""The user's own encoder, in front of the features."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Self

import torch
from torch import Tensor, nn

from genfast.data import Rows, Standardizer

_ROWS_AT_ONCE, _ROWS_MEASURED = 512, 4096


class FrozenEncoder(nn.Module):
    """From rows in the data's units to the network's outputs, flat and standardised.

    The network runs in evaluation mode, and its weights, gradients and mode stay as they were.
    """

    def __init__(self, network: nn.Module, shape: tuple[int, ...], dims: int) -> None:
        super().__init__()
        self.network, self.shape = network, shape
        self.units = Standardizer((dims,), torch.float32)

    @classmethod
    def of(cls, network: nn.Module, rows: Rows) -> Self:
        """Refuses a network that a generator could not learn through."""
        if not isinstance(network, nn.Module):
            raise TypeError(f"encoder must be a torch.nn.Module, not {type(network).__name__}")
        encoder = cls(network.to(rows.device), rows.shape, 0)
        some = rows.draw(_ROWS_MEASURED, torch.Generator().manual_seed(0))
        try:
            tried = encoder.outputs(first := some[:2].clone().requires_grad_())
        except RuntimeError as error:
            message = f"the encoder fails on rows of shape {tuple(first.shape)}: {error}"
            raise ValueError(message) from error
        if not tried.requires_grad or _gradient(tried, first) is None:
            raise ValueError("the encoder's output must have a gradient with respect to its input")
        outputs = encoder.outputs(some)
        if not outputs.isfinite().all() or (outputs == outputs[0]).all():
            raise ValueError("the encoder's output must be finite, and differ between rows")
        encoder.units = Standardizer(outputs.shape[1:], torch.float32).to(rows.device)
        encoder.units.fit(Rows(outputs))
        return encoder

    def outputs(self, rows: Tensor) -> Tensor:
        dtype = next((p.dtype for p in self.network.parameters()), torch.float32)
        parts = rows.reshape(len(rows), *self.shape).to(dtype).split(_ROWS_AT_ONCE)
        # A frozen TorchScript module has no mode.
        modes = {
            each: each.training for each in self.network.modules() if hasattr(each, "training")
        }
        try:
            self.network.eval()
            with torch.set_grad_enabled(rows.requires_grad), _with_backward(modes):
                # Copies, since the network may work in place.
                return torch.cat([_flat(self.network(part.clone()), len(part)) for part in parts])
        finally:
            for module, mode in modes.items():
                module.training = mode

    def forward(self, rows: Tensor) -> Tensor:
        return self.units.to_standard(self.outputs(rows))


@contextlib.contextmanager
def _with_backward(modules: Iterable[nn.Module]) -> Iterator[None]:
    """cuDNN has a recurrent layer's backward pass only in training mode, which without dropout
    gives the same outputs. The caller restores the modes."""
    rates = {each: each.dropout for each in modules if isinstance(each, nn.RNNBase)}
    try:
        for layer in rates:
            layer.training, layer.dropout = True, 0.0
        yield
    finally:
        for layer, rate in rates.items():
            layer.dropout = rate


def _gradient(outputs: Tensor, inputs: Tensor) -> Tensor | None:
    return torch.autograd.grad(outputs.sum(), inputs, allow_unused=True)[0]


def _flat(outputs: object, rows: int) -> Tensor:
    if not isinstance(outputs, Tensor):
        raise TypeError(f"the encoder must return a tensor, not {type(outputs).__name__}")
    if outputs.shape[:1] != (rows,):
        raise ValueError(f"the encoder maps {rows} rows to the shape {tuple(outputs.shape)}")
    return outputs.reshape(rows, -1).float()
