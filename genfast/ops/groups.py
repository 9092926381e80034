"""Brings leading dimensions that broadcast, as in torch.matmul, to the kernels' one of groups."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from genfast._utils.tensors import require_storage

from .operator import Operator
from .shapes import Shape, differ

Dim = int | tuple[int, ...]


def is_batch(matrices: object) -> bool:
    return isinstance(matrices, Tensor) and matrices.ndim > 2


def in_groups(op: Operator, *args: Any, **keywords: Any) -> Tensor:
    """The result of an operator that takes groups, for tensors with any leading dimensions."""
    leading, tensors = flattened(op, args[: op.arity])
    result = op(*tensors, *args[op.arity :], **keywords)
    return result if len(leading) == 1 else result.reshape((*leading, *result.shape[1:]))


def flattened(op: Operator, values: Sequence[Any]) -> tuple[Shape, list[Any]]:
    """The broadcast leading dimensions, and the tensors with one of groups in their place."""
    fronts = {}
    for each, value in zip(op.arguments, values, strict=True):
        if isinstance(value, Tensor) and each.name != "scale":
            require_storage(each.name, value)
            fronts[each.name] = tuple(value.shape)[: -each.dims]
    leading = broadcast(fronts)
    shared = set()
    if not (fronts.get("freq") or fronts.get("offsets")):
        shared = {"freq", "offsets"}
    elif not fronts["x"]:
        shared = {"x"}
    tensors = list(values)
    for place, (each, value) in enumerate(zip(op.arguments, values, strict=True)):
        if each.name in fronts.keys() - shared and (
            len(leading) != 1 or differ(fronts[each.name], leading)
        ):
            own = tuple(value.shape)[-each.dims :]
            tensors[place] = value.expand(*leading, *own).reshape(math.prod(leading), *own)
    return leading, tensors


def broadcast(leading: dict[str, Shape]) -> Shape:
    """Of the leading dimensions of the named arguments."""
    given = [tuple(each) for each in leading.values() if len(each)] or [()]
    if not any(differ(each, given[0]) for each in given):
        return given[0]  # torch takes longer to see that than a small kernel does.
    try:
        return tuple(torch.broadcast_shapes(*leading.values()))
    except RuntimeError:
        found = ", ".join(f"{name} has {tuple(each)}" for name, each in leading.items() if each)
        raise ValueError(f"the leading dimensions do not broadcast: {found}") from None


def with_rows_last(name: str, x: Tensor, dim: Dim, *per_row: Tensor) -> list[Tensor]:
    """x as (..., N, d), whose rows are those along `dim`; and likewise tensors (..., k) that have
    an entry for each of its rows."""
    dims = list(dim) if isinstance(dim, (tuple, list)) else [dim]
    if not all(isinstance(each, numbers.Integral) for each in dims):
        raise TypeError(f"dim must be an integer or a tuple of them, not {dim!r}")
    from_end = sorted({each % max(x.ndim, 1) - x.ndim for each in dims})
    is_outside = any(not -x.ndim <= each < x.ndim for each in dims)
    if is_outside or not dims or len(from_end) < len(dims) or -1 in from_end:
        raise ValueError(
            f"dim must name dimensions of {name}, of shape {tuple(x.shape)}, once each, and not "
            f"its last, which holds the coordinates; it is {dim}"
        )
    last = list(range(-1 - len(dims), -1))
    if from_end == [-2]:
        return [x, *per_row]
    require_storage(name, x)
    return [t.movedim(from_end, last).flatten(last[0], -2) for t in (x, *per_row)]
