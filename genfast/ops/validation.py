"""The check that every tensor passes on its way to a kernel, forward or backward.

Kernels see bare addresses. The public functions check their arguments too, but that is not enough:
a tensor can change before the backward pass, and a compiled or exported program calls the custom
ops directly.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from genfast._utils.memory import require_memory
from genfast._utils.tensors import require_bytes, require_storage
from genfast.backends import BACKENDS
from genfast.backends.protocol import Backend

Shape = tuple[int, ...]
Layout = tuple[Shape, torch.dtype, torch.device]


def require_layout(
    names: Sequence[str],
    tensors: Sequence[Tensor | None],
    shapes: Sequence[Shape | None],
    dtype: torch.dtype,
    device: torch.device,
    storage: Callable[[str, Tensor], None] = require_bytes,
) -> None:
    """Each tensor has its shape, this type and device, and storage that its strides stay within.

    A shape of None stands for no tensor.
    """
    for name, t, shape in zip(names, tensors, shapes, strict=True):
        if t is not None and t.shape == shape and t.dtype is dtype and t.device == device:
            storage(name, t)
        elif t is not None or shape is not None:
            found = "None" if t is None else _described(t.shape, t.dtype, t.device)
            raise RuntimeError(
                f"{name} should be {_described(shape, dtype, device)}, but is {found}. Was a "
                "tensor cast, moved or resized since the forward pass, or since it was traced?"
            )


def layouts(tensors: Sequence[Tensor | None]) -> list[Layout | None]:
    return [t if t is None else (t.shape, t.dtype, t.device) for t in tensors]


def require_unchanged(
    names: Sequence[str], tensors: Sequence[Tensor | None], saved: Sequence[Layout | None]
) -> None:
    """For tensors that autograd saved, which may be fake or batched, and their `layouts`."""
    for name, tensor, layout in zip(names, tensors, saved, strict=True):
        if layout:
            require_layout([name], [tensor], [layout[0]], *layout[1:], require_storage)


def backend_for(
    name: str, device: torch.device, dtype: torch.dtype, dims: int, kind: str
) -> Backend:
    """The named back end, if it has kernels for such tensors."""
    backend = BACKENDS[name]
    if dtype not in (torch.float32, torch.float64):
        raise RuntimeError(f"kernels take float32 or float64, not {dtype}. Was a tensor cast?")
    if refusal := backend.refusal(device, dtype, dims, kind):
        raise RuntimeError(f"the {name} back end cannot run: {refusal}")
    return backend


def require_room(shape: Shape, dtype: torch.dtype, device: torch.device) -> None:
    require_memory(math.prod(shape) * dtype.itemsize, "the result", device)


def _described(shape: Shape | None, dtype: torch.dtype, device: torch.device) -> str:
    return "None" if shape is None else f"{dtype} of shape {tuple(shape)} on {device}"
