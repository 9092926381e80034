"""Checks the shapes of a call's arguments, and gives the tensors those that kernels take.

Under torch.compile and the exporters the sizes are symbols, so nothing here may depend on how
large one is.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

Shape = tuple[int, ...]


class Shapes(NamedTuple):
    """What an operator makes of its arguments' shapes. None is for a tensor that is left out."""

    broadcast: Sequence[Shape | None]  # each argument is expanded to this,
    kernel: Sequence[Shape | None]  # and then reshaped to this
    result: Shape  # as the kernel gives it
    # The dimensions that the caller gets in place of the result's rows, if they differ.
    leading: Shape | None
    work: int  # multiply-adds
    kind: str = "dense"  # of the frequencies


class Step(NamedTuple):
    """How the argument in this place gets its shape. None is for what needs no doing."""

    place: int
    expand: Shape | None
    reshape: Shape | None
    fill: Shape | None  # for a number


def differ(a: Shape | None, b: Shape | None) -> bool:
    """Python compares the sizes first, which would tie a symbol to an unrelated one."""
    if a is None or b is None:
        return a is not b
    return len(a) != len(b) or tuple(a) != tuple(b)


def require_shape(name: str, found: Shape | None, needed: Shape | None, meaning: str) -> None:
    if differ(found, needed):
        found, needed = (each if each is None else tuple(each) for each in (found, needed))
        raise ValueError(f"{name} must have shape {needed}, {meaning}, not {found}")


def require_width(name: str, found: Shape, dims: int, other: str) -> None:
    if not found or found[-1] != dims:
        raise ValueError(
            f"{name} must have shape (..., {dims}) to match {other}, not {tuple(found)}"
        )


def shapes_of(values: Sequence[Any]) -> list[Any]:
    """A number has no dimensions."""
    return [v.shape if isinstance(v, Tensor) else None if v is None else () for v in values]


def steps_for(given: Sequence[Any], are_numbers: Sequence[bool], shapes: Shapes) -> list[Step]:
    steps = []
    for place, (found, is_number) in enumerate(zip(given, are_numbers, strict=True)):
        broadcast, kernel = shapes.broadcast[place], shapes.kernel[place]
        expand = broadcast if differ(found, broadcast) else None
        reshape = kernel if differ(broadcast, kernel) else None
        if is_number:
            steps.append(Step(place, None, None, kernel))
        elif expand is not None or reshape is not None:
            steps.append(Step(place, expand, reshape, None))
    return steps


def shaped(
    values: Sequence[Any], steps: Sequence[Step], is_eager: bool = False, may_share: bool = False
) -> list[Any]:
    """Autograd records these steps, so gradients come back in the shapes that were given.

    With `may_share`, calls share the tensor that one number fills. Only a CPU kernel may see it.
    """
    tensors, x = list(values), values[0]
    for place, expand, reshape, fill in steps:
        value = values[place]
        if fill is not None:
            if may_share and value:
                value = _filled(fill, value, x.dtype)
            else:
                value = torch.full(fill, value, dtype=x.dtype, device=x.device)
        elif expand is not None:
            if may_share and value.numel() == 1 and (number := value.item()):
                value = _filled(expand, number, value.dtype)
            else:
                # One operator in place of two, but not one that the exporters know.
                value = torch.expand_copy(value, expand) if is_eager else value.expand(expand)
        tensors[place] = value if reshape is None else value.reshape(reshape)
    return tensors


def unfolded(result: Tensor, shapes: Shapes) -> Tensor:
    """With the leading dimensions that were folded into the kernel's rows."""
    assert shapes.leading is not None
    folded = len(shapes.kernel[0] or ()) - 1
    return result.view(shapes.leading + tuple(result.shape)[folded:])


@functools.lru_cache(64)
def _filled(shape: Shape, number: float, dtype: torch.dtype) -> Tensor:
    """Not for zero, since a cache cannot tell it from -0."""
    return torch.full(shape, number, dtype=dtype, device="cpu")
