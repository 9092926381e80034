"""The check that every tensor passes on its way to a kernel, forward or backward.

Kernels see bare addresses. The public functions check their arguments too, but that is not enough:
a tensor can change before the backward pass, and a compiled or exported program calls the custom
ops directly.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from genfast._utils.memory import require_memory
from genfast._utils.tensors import require_storage
from genfast.backends import BACKENDS
from genfast.backends.protocol import Backend

Shape = tuple[int, ...]
Layout = tuple[Shape, torch.dtype, torch.device]

_LONG = 1 << 20


def kernel_ready(
    names: Sequence[str],
    tensors: Sequence[Tensor | None],
    shapes: Sequence[Shape | None],
    dtype: torch.dtype,
    device: torch.device,
    work: int,
) -> list[Any]:
    """The tensors, contiguous, if each has its shape, this type and device, and enough storage.

    A shape of None stands for no tensor. `work` is about the call's number of multiply-adds.
    """
    ready: list[Tensor | None] = []
    for name, t, shape in zip(names, tensors, shapes, strict=True):
        if t is not None and t.shape == shape and t.dtype is dtype and t.device == device:
            # The usual tensor is the whole of its storage, which is quick to see.
            if not (
                t.is_contiguous()
                and t.untyped_storage().nbytes() == t.nbytes
                and not t.storage_offset()
            ):
                require_storage(name, t)
                require_memory(0 if t.is_contiguous() else t.nbytes, f"a copy of {name}", device)
                t = t.contiguous()
        elif t is not None or shape is not None:
            raise _unexpected(name, t, None if shape is None else (shape, dtype, device))
        ready.append(t)
    # Signal handlers and other threads run during a long call. An alias keeps its type and its
    # storage if one of them casts or moves the original.
    return [t if t is None else t.detach() for t in ready] if work > _LONG else ready


def layouts(tensors: Sequence[Tensor | None]) -> list[Layout | None]:
    return [t if t is None else (t.shape, t.dtype, t.device) for t in tensors]


def require_unchanged(
    names: Sequence[str], tensors: Sequence[Tensor | None], saved: Sequence[Layout | None]
) -> None:
    """For tensors that autograd saved, which may be fake or batched, and their `layouts`."""
    for name, tensor, found, layout in zip(names, tensors, layouts(tensors), saved, strict=True):
        if found != layout:
            raise _unexpected(name, tensor, layout)
        if tensor is not None:
            require_storage(name, tensor)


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


def _unexpected(name: str, tensor: Tensor | None, layout: Layout | None) -> RuntimeError:
    expected, found = (
        f"{each[1]} of shape {tuple(each[0])} on {each[2]}" if each else "None"
        for each in (layout, *layouts([tensor]))
    )
    return RuntimeError(
        f"{name} should be {expected}, but is {found}. Was a tensor cast, moved or resized since "
        "the forward pass, or since it was traced?"
    )
