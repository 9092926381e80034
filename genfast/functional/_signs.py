"""The sign projection: checks its arguments, and folds their leading dimensions for the kernels."""

import math

import torch
from torch import Tensor

from genfast._utils.tensors import require_storage
from genfast.backends.protocol import Planes
from genfast.ops import signs

from ._arguments import promoted_type


def sign_projection(
    x: Tensor, normals: Tensor, offsets: Tensor | None = None, *, packed: bool = False
) -> Tensor:
    """+1 where x @ normals.T + offsets ≥ 0 and -1 elsewhere, NaN included, in x's type.

    `normals` (k, d) and `offsets` (k,) give shape (..., k). A stack of plane sets, (B, k, d) with
    offsets (B, k) or (k,), broadcasts as in `x @ normals.mT`: x of shape (N, d) meets every set,
    and x of shape (B, N, d) has rows for each. Both give (B, N, k). The gradients are zero.

    With `packed`, the last dimension is ⌈k / 8⌉ bytes of uint8. Plane j is bit j % 8 of byte
    j // 8, set for +1, as in faiss and numpy.packbits(..., bitorder="little"). Spare bits are 0.

    Examples:
        >>> x, normals = torch.tensor([[2.0, -1.0]]), torch.eye(2)
        >>> sign_projection(x, normals), sign_projection(x, normals, packed=True)
        (tensor([[ 1., -1.]]), tensor([[1]], dtype=torch.uint8))
    """
    return project(x, normals, offsets, "packed" if packed else "signs")


def project(
    x: Tensor,
    normals: Tensor,
    offsets: Tensor | None,
    form: signs.Form,
    straight_through: bool = False,
) -> Tensor:
    if (result := signs.directly(x, normals, offsets, form)) is not None:
        return result
    planes = _planes(x, normals, offsets)
    stack = planes.normals if normals.ndim == 3 else planes.normals.unsqueeze(0)
    planes = Planes(stack, planes.offsets.expand(stack.shape[:2]))
    leading, dims, sets = x.shape[:-1], x.shape[-1], stack.shape[0]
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
    result = signs.sign_projection(rows, planes, form, straight_through)
    return result.view(*leading, result.shape[2])


def _planes(x: Tensor, normals: Tensor, offsets: Tensor | None) -> Planes:
    named = {"x": x, "normals": normals} | ({} if offsets is None else {"offsets": offsets})
    working = torch.float64 if promoted_type(named, {}) == torch.float64 else torch.float32
    for name, value in named.items():
        # A copy would read it before the kernel's own check does.
        if value.dtype != working or not value.is_contiguous():
            require_storage(name, value)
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
    return Planes(normals, offsets)
