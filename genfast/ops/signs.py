"""The sign projection, as a custom op and an autograd Function.

It is no DifferentiableOperator: its slope is zero, or that of a plain matrix product.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from genfast._utils.precision import HALVES
from genfast._utils.tensors import require_storage, without_autocast
from genfast.backends import BACKENDS, choose
from genfast.backends.protocol import ConvertsHalves, Planes
from genfast.backends.reference import packed

from . import modes
from .operator import define, map_over_batch
from .signature import MOST_REMEMBERED, Signature, signature
from .validation import (
    LONG,
    WORKING_TYPES,
    Shape,
    aliases,
    backend_for,
    kernel_ready,
    layouts,
    require_room,
    require_unchanged,
)

# "appended" is x followed by its signs.
Form = Literal["signs", "packed", "appended"]

# Signs are cast to x's type this many at a time.
_CHUNK_ELEMENTS = 1 << 22


def sign_projection(x: Tensor, planes: Planes, form: Form, straight_through: bool) -> Tensor:
    """For x of shape (X, N, d) and B sets of planes, a result of shape (max(X, B), N, ...).

    X is 1 or a multiple of B. The planes have the working precision, and x any floating type.
    """
    if modes.needs_standard_operators():
        for name, tensor in zip(("x", *Planes._fields), (x, *planes), strict=True):
            require_storage(name, tensor)
        above = _sides(x, planes) >= 0
        signs = packed(above) if form == "packed" else 2 * above.to(x.dtype) - 1
    else:
        backend = choose(x.device, planes.normals.dtype, x.shape[2])
        if (given := signature((x, *planes))) and not any(each[4] for each in given):
            return _run(x, *planes, form, backend)
        # torch.export would keep the Function's forward pass alone.
        if form != "packed" and not (modes.needs_formula() or torch.compiler.is_exporting()):
            return _Signs.apply(x, *planes, form, backend, straight_through)
        detached = [t.detach() for t in (x, *planes)]
        signs = _OP(*detached, "packed" if form == "packed" else "signs", backend)
    if straight_through:
        sides = _sides(x, planes)
        signs = signs + (sides - sides.detach()).nan_to_num().to(x.dtype)
    return torch.cat([x, signs], 2) if form == "appended" else signs


def directly(x: Tensor, normals: Tensor, offsets: Tensor | None, form: Form) -> Tensor | None:
    """The result of a plain eager call that needs no gradient, cast or copy, or else None."""
    if not (given := signature((x, normals, offsets))) or not (way := _route(given, form)):
        return None
    choice, (rows, width), dtype, shape, is_long = way
    backend = BACKENDS[choose(*choice)]
    if offsets is None:
        offsets = normals.new_zeros(len(normals))
    if is_long:
        require_room((rows, width), dtype, choice[0])
        x, normals, offsets = aliases((x, normals, offsets))
    if shape is not None:
        x = x.view(rows, -1)
    out = signs = x.new_empty(rows, width, dtype=dtype)
    if form == "appended":
        front, signs = out.tensor_split((choice[2],), 1)
        front.copy_(x)
    backend.signs(x, Planes(normals, offsets), signs)
    return out if shape is None else out.view(shape)


@functools.lru_cache(MOST_REMEMBERED)
def _route(given: Signature, form: Form) -> tuple[Any, ...] | None:
    """For one set of planes: what `choose` takes, the shape and type of the kernel's result, the
    result's shape if x is no matrix, and whether the call is long."""
    x, normals, offsets = given
    if not (isinstance(x, tuple) and isinstance(normals, tuple) and x[0] and len(normals[0]) == 2):
        return None
    (*leading, dims), dtype, device, *_ = x
    count, rows, usual = normals[0][0], math.prod(leading), (dtype, device, True, False)
    expected = (x[0], *usual), ((count, dims), *usual), offsets and ((count,), *usual)
    if given != expected or dtype not in WORKING_TYPES:
        return None
    shape, result_type = _result_layout((rows, dims), (count, dims), form, dtype)
    reshaped = None if len(leading) == 1 else (*leading, shape[1])
    return (device, dtype, dims), shape, result_type, reshaped, rows * count * dims > LONG


def _sides(x: Tensor, planes: Planes) -> Tensor:
    normals, offsets = planes
    with without_autocast(x.device):
        rows = x.to(normals.dtype)
        if normals.shape[0] == 1 or x.shape[0] == 1:
            return rows @ normals.transpose(1, 2) + offsets[:, None]
        rows = rows.unflatten(0, (-1, normals.shape[0]))
        return (rows @ normals.transpose(1, 2) + offsets[:, None]).flatten(0, 1)


def _result_layout(
    x: Shape, normals: Shape, form: Form, dtype: torch.dtype
) -> tuple[Shape, torch.dtype]:
    leading, count = (*(normals if x[0] == 1 else x)[:-2], x[-2]), normals[-2]
    if form == "packed":
        return (*leading, (count + 7) // 8), torch.uint8
    return (*leading, count + x[-1] * (form == "appended")), dtype


def _empty_result(x: Tensor, normals: Tensor, offsets: Tensor, form: Form, backend: str) -> Tensor:
    shape, dtype = _result_layout(x.shape, normals.shape, form, x.dtype)
    return x.new_empty(shape, dtype=dtype)


def _run(x: Tensor, normals: Tensor, offsets: Tensor, form: Form, backend: str) -> Tensor:
    rows, sets, given, working, device = x.shape, normals.shape, x.dtype, normals.dtype, x.device
    if len(rows) != len(sets) or len(rows) not in (2, 3) or not given.is_floating_point:
        raise RuntimeError("sign_projection was given arguments of the wrong form")
    shape, dtype = _result_layout(rows, sets, form, given)
    if not ((dims := rows[-1]) and sets[-2]) or (shape[0] and not sets[0]):
        raise RuntimeError("sign_projection has no kernel for these shapes")
    kernels = backend_for(backend, device, working, dims, "dense")
    require_room(shape, dtype, device)
    expected = [
        (rows, given, device),
        *((s, working, device) for s in ((*sets[:-1], dims), sets[:-1])),
    ]
    is_long = math.prod(shape) * dims > LONG
    x, *ready = kernel_ready(("x", *Planes._fields), (x, normals, offsets), expected, is_long)
    planes = Planes(*ready)
    out = signs = x.new_empty(shape, dtype=dtype)
    if 0 in shape:
        return out
    if form == "appended":
        out[..., :dims] = x
        signs = out[..., dims:]
    if given is working or (given in HALVES and isinstance(kernels, ConvertsHalves)):
        kernels.signs(x, planes, signs)
        return out
    if form == "packed":
        kernels.signs(x.to(working), planes, signs)
        return out
    height = max(1, _CHUNK_ELEMENTS * rows[-2] // signs.numel())
    for part, place in zip(x.split(height, -2), signs.split(height, -2), strict=True):
        chunk = normals.new_empty(place.shape)
        kernels.signs(part.to(working).contiguous(), planes, chunk)
        place.copy_(chunk)
    return out


def _vmap(info: Any, in_dims: Sequence[Any], x: Tensor, *args: Any) -> Any:
    if in_dims[1] is None and in_dims[2] is None:
        x = x.movedim(in_dims[0], 1)
        return _OP(x.flatten(1, 2), *args).unflatten(1, x.shape[1:3]), 1
    return map_over_batch(_OP, info.batch_size, in_dims, (x, *args))


_SCHEMA = "Tensor x, Tensor normals, Tensor offsets, str form, str backend"
_OP = define("sign_projection", _SCHEMA, 1, _run, _empty_result, _vmap)


class _Signs(torch.autograd.Function):
    """The straight-through estimator, for one set of planes, takes the sign's slope to be 1."""

    generate_vmap_rule = True

    @staticmethod
    def forward(
        x: Tensor, normals: Tensor, offsets: Tensor, form: Form, backend: str, through: bool
    ) -> Tensor:
        return _OP(x, normals, offsets, form, backend)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        x, normals, _, form, _, ctx.straight_through = inputs
        ctx.shapes, ctx.appended = [t.shape for t in inputs[:3]], form == "appended"
        ctx.working = normals.dtype
        if ctx.straight_through:
            ctx.save_for_backward(x, normals)
            ctx.layouts = layouts((x, normals))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        wanted, dims = ctx.needs_input_grad, ctx.shapes[0][2] * ctx.appended
        grads: list[Tensor | None] = [None] * 6
        require_storage("the incoming gradient", grad)
        if ctx.straight_through:
            x, normals = ctx.saved_tensors
            require_unchanged(("x", "normals"), (x, normals), ctx.layouts)
            slopes = grad[..., dims:].to(ctx.working)
            with without_autocast(grad.device):
                grads[0] = slopes @ normals if wanted[0] else None
                grads[1] = slopes.mT @ x.to(ctx.working) if wanted[1] else None
                grads[2] = slopes.sum(1) if wanted[2] else None
        else:
            for i, shape in enumerate(ctx.shapes):
                if wanted[i]:
                    grads[i] = grad.new_zeros(shape, dtype=ctx.working)
        if grads[0] is not None:
            grads[0] = (grads[0] + grad[..., :dims] if ctx.appended else grads[0]).to(grad.dtype)
        return tuple(grads)
