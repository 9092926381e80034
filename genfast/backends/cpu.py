"""The C++ kernels of csrc/cpu."""

import importlib
from typing import Any

import torch
from torch import Tensor

from genfast._utils import environ
from genfast._utils.fork import prepare_threads

from .loss import Loss
from .protocol import (
    Backend,
    Gradients,
    Kept,
    Planes,
    Projection,
    Wanted,
    addresses,
    empty_gradients,
    rank_of,
)

try:
    _C = importlib.import_module("genfast._C")
except ImportError as error:
    _IMPORT_PROBLEM: str | None = f"the compiled extension did not load ({error})"
    _KERNELS = {}
else:
    _IMPORT_PROBLEM = None
    _KERNELS = _C.cpu_kernels()

# Eager calls use this very object, since asking a device for its type is slow.
CPU = torch.device("cpu")

# Measured. The fused kernel makes a few slow passes over the weights, which many rows pay for.
_MOST_FUSED_COLUMNS, _ROWS_PER_COLUMN = 160, 4
# torch's batched product is slow for matrices so narrow.
_COLUMNS_OF_SMALL_PRODUCTS = 16
# From this d the projection is most of the work. It then matters that the fused kernel projects a
# whole vector of rows, and reading a block's features is faster than projecting again.
WIDE = 128

INSTRUCTION_SETS = tuple(_KERNELS)
"""Those that this processor runs, slowest first."""


def instruction_set() -> str:
    name = environ.get("GENFAST_CPU_ISA") or INSTRUCTION_SETS[-1]
    if name not in _KERNELS:
        raise RuntimeError(
            f"GENFAST_CPU_ISA is {name!r}, but this processor runs {', '.join(INSTRUCTION_SETS)}"
        )
    return name


def favors_products(rows: int, rank: int) -> bool:
    """Whether matrix products with features beat the fused kernel, for k columns of weights."""
    return rank > _MOST_FUSED_COLUMNS or rows <= _ROWS_PER_COLUMN * rank


def _kernels(x: Tensor) -> Any:
    """csrc/bindings.cpp has their arguments."""
    prepare_threads()
    return _KERNELS[instruction_set()][x.dtype is torch.float64]


class CpuBackend(Backend):
    def __init__(self, half: torch.dtype | None = None) -> None:
        """No processor that we know of gains by float16."""
        if half is torch.bfloat16 and not _IMPORT_PROBLEM and _C.has_bfloat16:
            self.half = half

    def _arguments(self, p: Projection) -> tuple[int, ...]:
        x, freq, scale = p
        shape, stored, block = x.shape, freq.shape, 0
        if len(stored) > 1:
            count = stored[-2]
        else:
            count, block = (matrix := p.matrix).count, matrix.block
        own_x, own_freq = len(shape) == 3, len(stored) == 3
        groups = shape[0] if own_x else stored[0] if own_freq else 1
        return (
            x.data_ptr(), freq.data_ptr(), scale.data_ptr(), shape[-2], shape[-1], count,
            torch.get_num_threads(), block, self.half is not None, groups, own_x, own_freq,
        )  # fmt: skip

    def refusal(self, device: torch.device, dtype: torch.dtype, dims: int, kind: str) -> str | None:
        return (
            _IMPORT_PROBLEM
            if device is CPU or device.type == "cpu"
            else f"the tensors are on {device}"
        )

    def describe(self) -> str:
        threads = torch.get_num_threads() if _C.threaded else 1
        noun = "threads" if threads > 1 else "thread"
        note = "" if _C.threaded else ", built without OpenMP"
        return f"cpu ({instruction_set()}, {threads} {noun}{note})"

    def features(self, p: Projection, offsets: Tensor | None, norm: float) -> Tensor:
        x, arguments = p.x, self._arguments(p)
        groups = arguments[9:10] if arguments[10] or arguments[11] else ()
        out = x.new_empty(*groups, arguments[3], arguments[5] * (2 if offsets is None else 1))
        at = 0 if offsets is None else offsets.data_ptr()
        _kernels(x).features(arguments, at, norm, out.data_ptr())
        return out

    def features_backward(
        self, p: Projection, offsets: Tensor | None, norm: float, grad: Tensor, wanted: Wanted
    ) -> Gradients:
        grads = empty_gradients((*p, offsets), wanted)
        to = addresses(*grads)
        _kernels(p.x).features_backward(
            self._arguments(p), *addresses(offsets), norm, grad.data_ptr(), to[:3], to[3]
        )
        return grads

    def contract(
        self,
        p: Projection,
        weight: Tensor | None,
        row_weight: Tensor | None,
        wanted: Wanted,
        kept: Kept = None,
        harmonics: int = 0,
    ) -> Gradients:
        """With harmonics, the sums are `harmonic_means`, and there are no row weights."""
        x, arguments = p.x, self._arguments(p)
        kernels, rank = _kernels(x), harmonics or rank_of(weight, row_weight)
        groups = arguments[9:10] if arguments[10] or arguments[11] else ()
        sums = x.new_empty(*groups, 2 * arguments[5], rank) if wanted[3] else None
        dots = x.new_empty(*groups, arguments[3], rank) if wanted[4] else None
        grads: Gradients = [None, None, None, sums, dots]
        if any(wanted[:3]):
            grads[:3] = empty_gradients(p, wanted[:3])
        # Each instruction set lays out its phases in its own way.
        phases = kept.pop(kernels, None) if kept else None
        are_found, is_forward = phases is not None, weight is None or row_weight is None
        if kept is not None and is_forward and (size := kernels.phases_to_keep(arguments, rank)):
            phases = kept[kernels] = x.new_empty(size)
        at = addresses(weight, row_weight, dots, sums, phases, *grads[:3])
        kernels.contract(arguments, rank, harmonics > 0, *at[:5], are_found, at[5:])
        return grads

    def prefers_blocks(self, p: Projection, rank: int, wanted: Wanted) -> bool:
        rows, dims = p.x.shape[-2:]
        if rank <= _COLUMNS_OF_SMALL_PRODUCTS and p.groups:
            return False
        return favors_products(rows, rank) and (rank > 1 or dims >= WIDE)

    def matching_loss(
        self, p: Projection, target: Tensor, unbiased: bool, wanted: Wanted
    ) -> tuple[Tensor, Gradients]:
        for_x, _, _, for_target = grads = empty_gradients((*p, target), wanted)
        losses = target.new_empty(len(target))
        at = addresses(target, losses, for_x, for_target)
        _kernels(p.x).matching_loss(self._arguments(p), unbiased, *at)
        return losses, grads

    def harmonic_means(
        self, p: Projection, harmonics: int, weight: Tensor | None, wanted: Wanted
    ) -> Gradients:
        return self.contract(p, weight, None, [*wanted, False], harmonics=harmonics)[:4]

    def ball_distance_sq(self, p: Projection, center: Tensor) -> Tensor:
        out = p.x.new_empty(p.x.shape[0])
        _kernels(p.x).ball_distance_sq(self._arguments(p), center.data_ptr(), out.data_ptr())
        return out

    def enclosing_loss(
        self, p: Projection, loss: Loss, wanted: Wanted
    ) -> tuple[list[Tensor], Gradients]:
        inputs = loss.center, loss.radius_sq, loss.target
        terms = [torch.empty_like(loss.radius_sq) for _ in range(3)]
        grads, arguments = empty_gradients((*p, *inputs), wanted), self._arguments(p)
        at = addresses(*inputs, *terms, *grads)
        weights = loss.hinge_weight, arguments[3] if loss.mean else 1, loss.unbiased
        _kernels(p.x).enclosing_loss(arguments, at[:3], *weights, at[3:6], at[6:9], at[9:])
        return terms, grads

    def signs(self, x: Tensor, planes: Planes, out: Tensor) -> None:
        normals, offsets = planes
        sizes, rows = normals.shape, x.shape
        stacks = (out.shape[0], rows[0], sizes[0]) if len(sizes) == 3 else (1, 1, 1)
        _kernels(x).signs(
            (x.data_ptr(), normals.data_ptr(), offsets.data_ptr()),
            (*stacks, rows[-2], sizes[-1], sizes[-2]),
            out.data_ptr(),
            out.dtype is torch.uint8,
            out.stride()[-2],
            torch.get_num_threads(),
        )
