"""The CUDA kernels of csrc/cuda, for small d."""

import functools
import importlib
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from genfast.backends.protocol import Planes, Projection, addresses

from .backend import GpuBackend, Variant
from .kernels import (
    MOST_SPLITS,
    Discrepancy,
    Finish,
    HingeTerms,
    Kernels,
    Kind,
    Operands,
    Packing,
    Shares,
    Sweep,
    has_few_rows,
)
from .probes import probed_once

MOST_DIMS = 32
# A tile has work for no more than eight threads for each owner.
_LEAST_OWNERS = 16
# As csrc/cuda/api.h numbers them.
_TYPES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2, torch.uint8: 3}
_REBUILD = "Put nvcc 11.8 or later on the PATH, and install genfast again without pip's cache"


@functools.cache
def _extension() -> Any:
    return importlib.import_module("genfast._cuda")


class CudaKernels(Kernels):
    """csrc/cuda/bindings.cpp has the order of the arguments."""

    programs_per_processor = 16
    finish_width = MOST_DIMS

    def packing(self, p: Projection, room: int) -> Packing:
        return Packing(p.x.shape[-1])

    def tile_shape(self, kind: Kind, o: Operands, with_grads: bool, rank: int) -> tuple[int, int]:
        block = _extension().block
        if kind.owns_rows and has_few_rows(o.p):
            # Several threads have the same row, and take turns at the frequencies.
            block = max(_LEAST_OWNERS, 1 << (o.row_count - 1).bit_length())
        return block, _extension().tile

    def prepare(self, o: Operands, center: Tensor | None) -> None:
        _extension().prepare(*_common(o), *addresses(center), len(o.tickets))

    def features(self, o: Operands, norm: float, out: Tensor) -> None:
        _extension().features(*_common(o), _typed(out), norm)

    def sweep(self, o: Operands, sweep: Sweep) -> None:
        s, match = sweep, sweep.matching
        tensors = addresses(*s.picked, s.row_weights, s.wave, *s.sums, *s.grads, *match[:5], s.out)
        block = self.tile_shape(s.kind, o, s.grads.first is not None, s.rank)[0]
        sizes = s.programs, MOST_SPLITS, block, s.rank, s.skipped
        options = s.gain, s.pooled, s.transposed, match.slope, match.unbiased
        _extension().sweep(*_common(o), s.kind, _typed(s.weights), tensors, sizes, *options)

    def gather(self, sums: Shares, owners: int, out: Tensor | None, gain: float) -> None:
        assert sums.first is not None
        width = sums.first.shape[1]
        _extension().gather(_queue(sums.first), addresses(*sums, out), owners, width, gain)

    def discrepancy(self, o: Operands, terms: Discrepancy) -> None:
        _extension().discrepancy(*_common(o), addresses(*terms[:4]), terms.unbiased)

    def hinge(self, o: Operands, hinge: HingeTerms) -> None:
        h = hinge
        given = *h.dots, *h.grads, h.radius_sq, h.matching_parts
        tensors = addresses(*given, h.outside, *h.picked, h.parts, *h.terms, h.radius_grad)
        blocks = 0 if h.matching_parts is None else len(h.matching_parts)
        _extension().hinge(*_common(o), tensors, blocks, h.weight, h.averaged, h.unbiased)

    def finish(self, o: Operands, finish: Finish) -> None:
        f = finish
        rows = f.known, *f.rows, f.row_weights, *f.picked, f.x_grad, f.scale_grad, f.scale_parts
        tensors = addresses(*rows, *f.columns, *f.sums, f.center, f.center_grad)
        _extension().finish(*_common(o), tensors, f.rank, f.slope)

    def signs(self, x: Tensor, planes: Planes, out: Tensor) -> None:
        sets, count, dims = planes.normals.shape
        sizes = len(out), len(x), sets, x.shape[1], count, out.stride(1)
        _extension().signs(_queue(out), _typed(x), addresses(*planes), _typed(out), sizes, dims)


def _queue(tensor: Tensor) -> tuple[int, int]:
    """The device and its current stream."""
    if tensor.is_cpu:
        return 0, 0
    return tensor.device.index, torch.cuda.current_stream(tensor.device).cuda_stream


def _typed(tensor: Tensor | None) -> tuple[int, int]:
    return (0, 0) if tensor is None else (tensor.data_ptr(), _TYPES[tensor.dtype])


def _common(o: Operands) -> tuple[Any, ...]:
    tensors = addresses(*o.p, o.offsets, o.rows, o.statistics, o.tickets)
    sizes = o.groups, o.row_count, o.columns, *o.steps
    return _queue(o.rows), (tensors, sizes, o.packing.width, o.workers)


class CudaBackend(GpuBackend):
    kernels = CudaKernels()
    most_dims: Mapping[str, float] = {"dense": MOST_DIMS}
    _hint = "; use triton"

    def _missing(self, device: torch.device) -> str | None:
        return _problem(device.type, device.index)

    def _variant(self, p: Projection, room: int | None) -> Variant:
        """launch.cu has one for each power of two. One column fewer tests the padding too."""
        width = 1 << (p.x.shape[-1] - 1).bit_length()
        return Variant(max(2, width - 1))

    def describe(self) -> str:
        return f"cuda (d up to {MOST_DIMS}{', emulated' if _extension().emulated else ''})"


@probed_once
def _problem(kind: str, index: int | None) -> str | None:
    if kind == "cuda" and torch.version.hip:
        return "it needs an NVIDIA GPU"
    try:
        extension = _extension()
    except ModuleNotFoundError:
        return f"nvcc was not found when genfast was built. {_REBUILD}"
    except ImportError as error:
        return f"the compiled extension did not load ({error}). {_REBUILD}"
    if kind != ("cpu" if extension.emulated else "cuda"):
        return f"the tensors are on {kind}"
    if extension.emulated:
        return None
    with torch.cuda.device(index):
        problem = extension.problem(torch.cuda.current_device())
    needs = "It needs compute capability 7.5 or later, and a driver as new as the nvcc of its build"
    return f"{problem}. {needs}" if problem else None
