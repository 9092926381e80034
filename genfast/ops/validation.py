"""The check that every tensor passes on its way to a kernel, forward or backward.

Kernels see bare addresses, so each tensor is compared with the layout that its call's plan gives.
A tensor can change before the backward pass, and a compiled or exported program calls the custom
ops directly. An eager call skips the check if one with the same signature has passed it.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from genfast._utils.memory import require_memory
from genfast._utils.tensors import require_storage
from genfast.backends import BACKENDS
from genfast.backends.cpu import read_signature

from . import modes
from .shapes import Shape

Layout = tuple[Shape, torch.dtype, torch.device]

WORKING_TYPES = torch.float32, torch.float64
# Beyond this many multiply-adds, or numbers in its result, a call is long.
LONG = 1 << 20


def signature(values: Sequence[Any]) -> bytes | None:
    """Everything about an eager call's arguments that its checks depend on, as a key.

    That is each tensor's shape, type and device, whether it is contiguous, and whether its gradient
    is wanted; or else whether the argument is a number or None. It holds no value and no address.
    There is none if a kernel cannot be given the tensors' addresses here, as for a subclass, a lazy
    negation or too little storage; nor for an empty tensor, or without the compiled extension.
    """
    if modes.is_plain_eager() and read_signature:
        return read_signature(values, torch.is_grad_enabled())
    return None


def kernel_ready(
    names: Sequence[str],
    tensors: Sequence[Tensor | None],
    expected: Sequence[Layout | None],
    any_strides: str = "",
) -> list[Any]:
    """The tensors, if each has its layout and enough storage. A layout of None is for no tensor.

    All but the one named by `any_strides` are made contiguous.
    """
    require_unchanged(names, tensors, expected)
    ready = []
    for name, t in zip(names, tensors, strict=True):
        if t is not None and not t.is_contiguous() and name != any_strides:
            require_memory(t.nbytes, f"a copy of {name}", t.device)
            t = t.contiguous()
        ready.append(t)
    return ready


def aliases(tensors: Sequence[Tensor | None]) -> list[Any]:
    """Signal handlers and other threads run during a long call. An alias keeps its type and its
    storage if one of them casts or moves the original."""
    return [t if t is None else t.detach() for t in tensors]


def layouts(tensors: Sequence[Tensor | None]) -> list[Layout | None]:
    return [t if t is None else (t.shape, t.dtype, t.device) for t in tensors]


def require_unchanged(
    names: Sequence[str], tensors: Sequence[Tensor | None], saved: Sequence[Layout | None]
) -> None:
    """The tensors may be fake or batched, as those that autograd saved can be."""
    for name, tensor, found, layout in zip(names, tensors, layouts(tensors), saved, strict=True):
        if found != layout:
            raise _unexpected(name, tensor, layout)
        if tensor is not None:
            require_storage(name, tensor)


def require_backend(
    name: str, device: torch.device, dtype: torch.dtype, dims: int, kind: str
) -> None:
    """The named back end must have kernels for such tensors."""
    if dtype not in WORKING_TYPES:
        raise RuntimeError(f"kernels take float32 or float64, not {dtype}. Was a tensor cast?")
    if refusal := BACKENDS[name].refusal(device, dtype, dims, kind):
        raise RuntimeError(f"the {name} back end cannot run: {refusal}")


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
