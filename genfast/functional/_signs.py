"""The sign projection. Its slope is zero, or that of a plain matrix product."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from genfast._utils.precision import HALVES
from genfast._utils.tensors import require_storage, without_autocast
from genfast.backends import BACKENDS, choose
from genfast.backends.formula import FORMULA
from genfast.backends.protocol import Backend, ConvertsHalves, Planes
from genfast.backends.reference import packed
from genfast.ops.operator import Argument, Operator, Plan, Results, Settings
from genfast.ops.promotion import cast, promoted_type, working_type
from genfast.ops.shapes import Shape, Shapes, differ, require_shape, require_width
from genfast.ops.validation import require_unchanged

# "appended" is x followed by its signs.
Form = Literal["signs", "packed", "appended"]

# Signs are cast to x's type this many at a time.
_CHUNK_ELEMENTS = 1 << 22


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
    if offsets is None and isinstance(normals, Tensor):
        offsets = normals.new_zeros(normals.shape[-2:-1])
    return SIGNS(x, normals, offsets, "packed" if packed else "signs")


class _Signs(Operator):
    """Kernels take one set of planes and rows (N, d); or B sets and rows (X, N, d), where X is 1
    or a multiple of B. The straight-through estimator, for one set, takes a sign's slope as 1."""

    arguments = Argument("x"), Argument("normals"), Argument("offsets")
    options, rowwise, takes_wanted, takes_narrow_x = ("str form",), True, False, True

    def __init__(self, name: str, straight_through: bool) -> None:
        self.name, self.straight_through = name, straight_through
        super().__init__()

    def promote(self, values: Sequence[Any]) -> tuple[list[Any], torch.dtype | None, bool]:
        x, normals, offsets = values
        working = working_type(promoted_type({"x": x, "normals": normals, "offsets": offsets}, {}))
        normals = cast("normals", normals, working, x.device)
        return [x, normals, cast("offsets", offsets, working, x.device)], None, False

    def shapes(self, given: Sequence[Any], for_kernel: bool) -> Shapes:
        x, normals, offsets = given
        if len(normals) not in (2, 3) or 0 in normals[-2:]:
            raise ValueError(
                f"normals must have shape (k, d) or (B, k, d) with k, d ≥ 1, not {tuple(normals)}"
            )
        count, dims = normals[-2:]
        require_width("x", x, dims, "normals")
        if differ(offsets, (count,)):
            require_shape("offsets", offsets, normals[:-1], "one entry for each normal")
        leading = tuple(x[:-1])
        rows: Shape
        results: Shape
        if len(normals) == 2:
            rows = results = (math.prod(leading),)
        else:
            x, leading = _against_sets(x, normals[0], for_kernel)
            rows = math.prod(x[:-2]), x[-2] if len(x) > 1 else 1
            results = math.prod(leading[:-1]) if len(x) > 1 else normals[0], rows[1]
        planes = normals, normals[:-1]
        restored = leading if differ(leading, results) else None
        work = math.prod(results) * count * dims
        return Shapes((x, *planes), ((*rows, dims), *planes), (*results, count), restored, work)

    def result_layout(
        self, shapes: Shapes, x: Tensor, settings: Settings
    ) -> tuple[Shape, torch.dtype]:
        form, shape = settings[0], shapes.result
        if form == "signs":
            return shape, x.dtype
        if form == "packed":
            return (*shape[:-1], (shape[-1] + 7) // 8), torch.uint8
        return (*shape[:-1], x.shape[-1] + shape[-1]), x.dtype

    def kernel(
        self, shapes: Shapes, tensors: Sequence[Any], settings: Settings, *kept: Any
    ) -> Results:
        (x, normals, offsets), (form, name) = tensors, settings
        backend, planes = BACKENDS[name], Planes(normals, offsets)
        shape, dtype = self.result_layout(shapes, x, settings)
        given, working = x.dtype, normals.dtype
        out = signs = x.new_empty(*shape) if dtype is given else x.new_empty(*shape, dtype=dtype)
        if 0 in shape:
            return [out]
        if form == "appended":
            front, signs = out.tensor_split((x.shape[-1],), -1)
            front.copy_(x)
        if given is working or (given in HALVES and isinstance(backend, ConvertsHalves)):
            backend.signs(x, planes, signs)
        elif form == "packed":
            backend.signs(x.to(working), planes, signs)
        else:
            height = max(1, _CHUNK_ELEMENTS * shape[-2] // signs.numel())
            for part, place in zip(x.split(height, -2), signs.split(height, -2), strict=True):
                chunk = normals.new_empty(place.shape)
                backend.signs(part.to(working).contiguous(), planes, chunk)
                place.copy_(chunk)
        return [out]

    def formula(self, backend: Backend, *args: Any) -> Sequence[Tensor]:
        x, normals, offsets, form = args
        for name, tensor in zip(self.names, args, strict=False):
            require_storage(name, tensor)
        if backend is FORMULA:
            above = _sides(x, normals, offsets) >= 0
            signs = packed(above) if form == "packed" else 2 * above.to(x.dtype) - 1
        else:
            # Signs have no derivative to give, so they can still come from a kernel.
            chosen = choose(x.device, normals.dtype, x.shape[-1])
            detached = x.detach(), normals.detach(), offsets.detach()
            signs = self.forward_op(*detached, "packed" if form == "packed" else "signs", chosen)
        if self.straight_through:
            sides = _sides(x, normals, offsets)
            signs = signs + (sides - sides.detach()).nan_to_num().to(x.dtype)
        return [torch.cat([x, signs], -1) if form == "appended" else signs]

    def save(
        self,
        ctx: Any,
        tensors: Results,
        precomputed: Results,
        settings: Settings,
        plan: Plan | None,
    ) -> None:
        ctx.is_appended = settings[0] == "appended"
        if self.straight_through:
            ctx.save_for_backward(*tensors[:2])

    def gradients(self, ctx: Any, grad: Tensor, wanted: Sequence[bool]) -> Results:
        require_storage("the incoming gradient", grad)
        dims = ctx.layouts[0][0][-1] if ctx.is_appended else 0
        if self.straight_through:
            x, normals = ctx.saved_tensors
            require_unchanged(self.names[:2], (x, normals), ctx.layouts[:2])
            slopes = grad[..., dims:].to(normals.dtype)
            with without_autocast(grad.device):
                grads = [
                    slopes @ normals if wanted[0] else None,
                    slopes.mT @ x.to(normals.dtype) if wanted[1] else None,
                    slopes.sum(-2) if wanted[2] else None,
                ]
        else:
            grads = [
                grad.new_zeros(shape, dtype=dtype) if want else None
                for want, (shape, dtype, _) in zip(wanted, ctx.layouts, strict=True)
            ]
        if grads[0] is not None:
            grads[0] = (grads[0] + grad[..., :dims] if dims else grads[0]).to(grad.dtype)
        return grads


def _against_sets(x: Shape, sets: int, for_kernel: bool) -> tuple[Shape, Shape]:
    """The shape that x is expanded to and the result's leading one, as in `x @ normals.mT`."""
    if len(x) <= 2:
        return x, (sets, *x[:-1])
    if sets == 1 or x[-3] == sets or (for_kernel and sets and x[-3] % sets == 0):
        return x, tuple(x[:-1])
    if x[-3] != 1:
        raise ValueError(
            f"for a stack of {sets} sets of normals, x must have shape (N, {x[-1]}) or "
            f"(..., {sets}, N, {x[-1]}), not {tuple(x)}"
        )
    leading = *x[:-3], sets, x[-2]
    # One matrix of rows can meet every set as it is.
    return x if math.prod(x[:-2]) == 1 else (*leading, x[-1]), leading


def _sides(x: Tensor, normals: Tensor, offsets: Tensor) -> Tensor:
    with without_autocast(x.device):
        rows = x.to(normals.dtype)
        if normals.ndim == 2:
            return rows @ normals.t() + offsets
        if normals.shape[0] == 1 or x.shape[0] == 1:
            return rows @ normals.transpose(1, 2) + offsets[:, None]
        rows = rows.unflatten(0, (-1, normals.shape[0]))
        return (rows @ normals.transpose(1, 2) + offsets[:, None]).flatten(0, 1)


SIGNS = _Signs("sign_projection", straight_through=False)
STRAIGHT_THROUGH_SIGNS = _Signs("straight_through_signs", straight_through=True)
