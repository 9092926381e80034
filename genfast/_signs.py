"""Checks a sign projection's arguments, and folds their leading dimensions for the kernels."""

import math

import torch
from torch import Tensor

from . import ops
from ._arguments import promoted_type
from .backends.protocol import Planes


def project(
    x: Tensor,
    normals: Tensor,
    offsets: Tensor | None,
    form: ops.Form,
    straight_through: bool = False,
) -> Tensor:
    planes = _planes(x, normals, offsets)
    leading, dims, sets = x.shape[:-1], x.shape[-1], planes.normals.shape[0]
    if normals.ndim == 2:
        rows = x.reshape(1, math.prod(leading), dims)
    elif x.ndim <= 2:
        rows, leading = x.reshape(1, math.prod(leading), dims), torch.Size([sets, *leading])
    elif sets == 1 or x.shape[-3] in (1, sets):
        if sets != 1:
            leading = torch.Size([*leading[:-2], sets, leading[-1]])
        if math.prod(x.shape[:-2]) != 1:
            x = x.expand(*leading, dims)
        rows = x.reshape(math.prod(x.shape[:-2]), leading[-1], dims)
    else:
        raise ValueError(
            f"for a stack of {sets} sets of normals, x must have shape (N, {dims}) or "
            f"(..., {sets}, N, {dims}), not {tuple(x.shape)}"
        )
    result = ops.sign_projection(rows, planes, form, straight_through)
    return result.view(*leading, result.shape[2])


def _planes(x: Tensor, normals: Tensor, offsets: Tensor | None) -> Planes:
    named = {"x": x, "normals": normals} | ({} if offsets is None else {"offsets": offsets})
    working = torch.float64 if promoted_type(named) == torch.float64 else torch.float32
    if normals.ndim not in (2, 3) or 0 in normals.shape[-2:]:
        raise ValueError(
            f"normals must have shape (k, d) or (B, k, d) with k, d ≥ 1, not {tuple(normals.shape)}"
        )
    count, dims = normals.shape[-2:]
    if x.ndim == 0 or x.shape[-1] != dims:
        raise ValueError(f"x must have shape (..., {dims}) to match normals, not {tuple(x.shape)}")
    if offsets is None:
        offsets = normals.new_zeros(count)
    elif offsets.shape not in (normals.shape[:-1], (count,)):
        raise ValueError(
            f"offsets must have shape {tuple(normals.shape[:-1])}, one entry for each normal, "
            f"not {tuple(offsets.shape)}"
        )
    if normals.dtype != working or offsets.dtype != working:
        normals, offsets = normals.to(working), offsets.to(working)
    stack = normals if normals.ndim == 3 else normals.unsqueeze(0)
    return Planes(stack, offsets.expand(stack.shape[0], count))
