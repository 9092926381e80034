"""The C++ kernels of csrc/cpu."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from genfast._utils.environ import getenv
from genfast._utils.fork import prepare_threads

from .loss import Loss
from .protocol import (
    Backend,
    Gradients,
    Kept,
    Planes,
    Projection,
    Wanted,
    empty_gradients,
    rank_of,
)

try:
    _C = importlib.import_module("genfast._C")
except ImportError as error:
    _IMPORT_PROBLEM: str | None = f"the compiled extension did not load ({error})"
    _KERNELS, read_signature = {}, None
else:
    _IMPORT_PROBLEM = None
    _KERNELS, read_signature = _C.cpu_kernels(), _C.signature

# Eager calls use this very object, since asking a device for its type is slow.
CPU = torch.device("cpu")

# Measured. The fused kernel makes a few slow passes over the weights, which many rows pay for.
_MOST_FUSED_COLUMNS, _ROWS_PER_COLUMN = 160, 4
# torch's batched product is slow for matrices so narrow.
_COLUMNS_OF_SMALL_PRODUCTS = 16
# From this d the projection is most of the work. It then matters that the fused kernel projects a
# whole vector of rows, and reading a block's features is faster than projecting again.
WIDE = 128
# From this many rows torch's library gains by packing a weight, or rounding it to half precision.
MANY_ROWS = 64
_MOST_LINEAR_FEATURES = 1 << 21

# The offsets, weight and bias of a linear layer on the features.
Layer = tuple[Tensor | None, Tensor, Tensor | None]

INSTRUCTION_SETS = tuple(_KERNELS)
"""Those that this processor runs, slowest first."""


def instruction_set() -> str:
    name = getenv("GENFAST_CPU_ISA") or INSTRUCTION_SETS[-1]
    if name not in _KERNELS:
        raise RuntimeError(
            f"GENFAST_CPU_ISA is {name!r}, but this processor runs {', '.join(INSTRUCTION_SETS)}"
        )
    return name


def _favors_products(rows: int, rank: int) -> bool:
    """Whether matrix products with features beat the fused kernel, for k columns of weights."""
    return rank > _MOST_FUSED_COLUMNS or rows <= _ROWS_PER_COLUMN * rank


def _kernels(x: Tensor) -> Any:
    """csrc/bindings.cpp has their arguments."""
    prepare_threads()
    return _KERNELS[instruction_set()][x.dtype is torch.float64]


def side_by_side(tasks: Sequence[Callable[[], Any]]) -> list[Any]:
    """Their results, from torch's threads. Within a task, torch's operators use one thread."""
    if len(tasks) == 1:
        return [tasks[0]()]
    results = [None] * len(tasks)

    def run(place: int) -> None:
        results[place] = tasks[place]()

    prepare_threads()
    _C.run_python_tasks(run, len(tasks), torch.get_num_threads())
    return results


class CpuBackend(Backend):
    def __init__(self, half: torch.dtype | None = None) -> None:
        """No processor that we know of gains by float16."""
        if half is torch.bfloat16 and not _IMPORT_PROBLEM and _C.has_bfloat16:
            self.half = half

    def _arguments(self, p: Projection) -> tuple[Any, ...]:
        x, freq, scale = p
        if len(stored := freq.shape) > 1:
            count, block = stored[-2], 0
        else:
            count, block = (matrix := p.matrix).count, matrix.block
        return x, freq, scale, count, block, torch.get_num_threads(), self.half is not None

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

    def features(
        self, p: Projection, offsets: Tensor | None, norm: float, kept: Kept = None
    ) -> Tensor:
        x, arguments, phases = p.x, self._arguments(p), None
        kernels, width = _kernels(x), arguments[3] * (2 if offsets is None else 1)
        if len(shape := x.shape) == 2 and p.freq.ndim < 3:
            out = x.new_empty(shape[0], width)
        else:
            out = x.new_empty(*p.groups, shape[-2], width)
        # Each instruction set lays out its phases in its own way.
        if kept is not None and (size := kernels.feature_phases_to_keep(arguments)):
            phases = kept["features", kernels] = x.new_empty(size)
        kernels.features(arguments, offsets, norm, out, phases)
        return out

    def features_backward(
        self,
        p: Projection,
        offsets: Tensor | None,
        norm: float,
        grad: Tensor,
        wanted: Wanted,
        kept: Kept = None,
    ) -> Gradients:
        kernels, grads = _kernels(p.x), empty_gradients((*p, offsets), wanted)
        phases = kept.pop(("features", kernels), None) if kept else None
        kernels.features_backward(self._arguments(p), offsets, norm, grad, phases, *grads)
        return grads

    def prefers_linear(self, p: Projection, weight: Tensor) -> bool:
        """Whether `linear` is the fastest way to apply a layer's weight."""
        rows, (outputs, width) = p.x.shape[0], weight.shape
        return (
            0 < rows <= (MANY_ROWS - 1 if self.half else MANY_ROWS)
            and rows * width <= _MOST_LINEAR_FEATURES
            # The fused kernel's way is longer, so a single output counts as two.
            and _favors_products(rows, outputs if outputs > 1 else 2)
            and weight.is_contiguous()
        )

    def linear(self, p: Projection, layer: Layer, gain: float, kept: Kept) -> Tensor:
        """gain · features @ weight.T + bias, where `prefers_linear`."""
        x, (offsets, weight, bias), arguments, room = p.x, layer, self._arguments(p), None
        kernels, rows, (outputs, width) = _kernels(x), x.shape[0], weight.shape
        if kept is not None:
            size = rows * width + kernels.feature_phases_to_keep(arguments)
            room = kept["linear", kernels] = x.new_empty(size)
        out = x.new_empty(rows, outputs)
        kernels.linear(arguments, offsets, gain * (2 / width) ** 0.5, weight, room, bias, out)
        return out

    def linear_backward(
        self, p: Projection, layer: Layer, gain: float, grad: Tensor, wanted: Wanted, kept: Kept
    ) -> Gradients:
        kernels, grads = _kernels(p.x), empty_gradients((*p, *layer), wanted)
        (offsets, weight, _), room = layer, kept.pop(("linear", kernels), None) if kept else None
        given = offsets, gain * (2 / weight.shape[1]) ** 0.5, weight, room, grad
        kernels.linear_backward(self._arguments(p), *given, grads[:3], *grads[3:])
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
        sums = x.new_empty(*p.groups, 2 * arguments[3], rank) if wanted[3] else None
        dots = x.new_empty(*p.groups, x.shape[-2], rank) if wanted[4] else None
        grads: Gradients = [None, None, None, sums, dots]
        if any(wanted[:3]):
            grads[:3] = empty_gradients(p, wanted[:3])
        phases = kept.pop(kernels, None) if kept else None
        are_found, is_forward = phases is not None, weight is None or row_weight is None
        if kept is not None and is_forward and (size := kernels.phases_to_keep(arguments, rank)):
            phases = kept[kernels] = x.new_empty(size)
        tensors = weight, row_weight, dots, sums, phases
        kernels.contract(arguments, rank, harmonics > 0, *tensors, are_found, grads[:3])
        return grads

    def prefers_blocks(self, p: Projection, rank: int, wanted: Wanted) -> bool:
        rows, dims = p.x.shape[-2:]
        if rank <= _COLUMNS_OF_SMALL_PRODUCTS and p.groups:
            return False
        return _favors_products(rows, rank) and (rank > 1 or dims >= WIDE)

    def matching_loss(
        self, p: Projection, target: Tensor, unbiased: bool, wanted: Wanted
    ) -> tuple[Tensor, Gradients]:
        for_x, _, _, for_target = grads = empty_gradients((*p, target), wanted)
        losses = target.new_empty(len(target))
        _kernels(p.x).matching_loss(self._arguments(p), unbiased, target, losses, for_x, for_target)
        return losses, grads

    def harmonic_means(
        self, p: Projection, harmonics: int, weight: Tensor | None, wanted: Wanted
    ) -> Gradients:
        return self.contract(p, weight, None, [*wanted, False], harmonics=harmonics)[:4]

    def ball_distance_sq(self, p: Projection, center: Tensor) -> Tensor:
        out = p.x.new_empty(p.x.shape[0])
        _kernels(p.x).ball_distance_sq(self._arguments(p), center, out)
        return out

    def enclosing_loss(
        self, p: Projection, loss: Loss, wanted: Wanted
    ) -> tuple[list[Tensor], Gradients]:
        inputs = loss.center, loss.radius_sq, loss.target
        terms = [torch.empty_like(loss.radius_sq) for _ in range(3)]
        grads, arguments = empty_gradients((*p, *inputs), wanted), self._arguments(p)
        weights = loss.hinge_weight, p.x.shape[0] if loss.mean else 1, loss.unbiased
        _kernels(p.x).enclosing_loss(arguments, inputs, *weights, terms, grads[:3], grads[3:])
        return terms, grads

    def signs(self, x: Tensor, planes: Planes, out: Tensor) -> None:
        _kernels(x).signs(x, planes[0], planes[1], out, torch.get_num_threads())
