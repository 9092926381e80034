"""Differentiates a function within a backward pass, under whatever transforms are active."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from genfast._utils.tensors import without_autocast

from . import modes


def pull_back(
    function: Callable[..., Sequence[Tensor | None]],
    inputs: Sequence[Any],
    wanted: Sequence[bool],
    cotangents: Sequence[Tensor | None],
) -> list[Tensor | None]:
    """The wanted inputs' gradients of function(*inputs), through outputs that have a cotangent."""
    places = [i for i, want in enumerate(wanted) if want]

    def paired(values: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
        replaced = dict(zip(places, values, strict=True))
        outputs = function(*(replaced.get(i, value) for i, value in enumerate(inputs)))
        pairs = zip(outputs, cotangents, strict=True)
        return [(out, c) for out, c in pairs if out is not None and c is not None]

    def total(values: Sequence[Tensor]) -> Tensor:
        # With a dimension, since vmap cannot multiply scalars over an empty batch.
        return torch.stack([(out[None] * c[None]).sum() for out, c in paired(values)]).sum()

    values = [inputs[i] for i in places]
    grads: Sequence[Tensor | None] = [None] * len(values)
    with without_autocast(inputs[0].device):
        if modes.in_func_transform() or modes.in_forward_mode():
            # Not vjp, whose backward pass runs after its level has ended: nested, that fails.
            grads = torch.func.grad(total)(values)
        else:  # Plain autograd is several times quicker to start.
            is_recorded = torch.is_grad_enabled()
            with torch.enable_grad():
                values = [_as_variable(value, is_recorded) for value in values]
                pairs = [(out, c) for out, c in paired(values) if out.requires_grad]
            if pairs:
                outputs, incoming = zip(*pairs, strict=True)
                grads = torch.autograd.grad(
                    outputs, values, incoming, create_graph=is_recorded, allow_unused=True
                )
    found = dict(zip(places, grads, strict=True))
    return [found.get(i) for i in range(len(wanted))]


def _as_variable(tensor: Tensor, is_recorded: bool) -> Tensor:
    """An alias, so that the gradient leaves out how the other inputs depend on the tensor."""
    alias = tensor.view_as(tensor)
    return alias if is_recorded and alias.requires_grad else alias.detach().requires_grad_()
