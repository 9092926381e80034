"""The CUDA kernels of csrc/cuda, for small d."""

import functools
import importlib
from typing import Any

import torch
from torch import Tensor

from genfast.backends.protocol import Planes

from .backend import GpuBackend
from .sweeps import MOST_SPLITS, Kernels, Kind, Operands, Sweep, Work, constant_when_compiled

# The kernels take one more, for offsets.
MOST_DIMS = 32


@functools.cache
def _extension() -> Any:
    return importlib.import_module("genfast._cuda")


class CudaKernels(Kernels):
    programs_per_processor = 16

    def width(self, dims: int) -> int:
        return dims

    def tile_shape(self, kind: Kind, o: Operands, with_grads: bool) -> tuple[int, int]:
        return _extension().block, _extension().tile

    def launch_features(self, o: Operands, norm: float, sines: bool, out: Tensor) -> None:
        sizes = len(o.rows), *o.freq.shape
        _extension().features(_queue(out), _addresses(o.rows, o.freq, out), *sizes, norm, sines)

    def launch_sweep(self, sweep: Sweep, work: Work) -> None:
        kind, o, weights, wave, sines, sums, grads = sweep
        tensors = _addresses(*o.sides(kind), weights, wave, sums, grads)
        _extension().sweep(_queue(o.rows), kind, tensors, o.width, sines, _sharing(work))

    def launch_gather(self, partial: Tensor, out: Tensor, work: Work) -> None:
        tensors, doubles = _addresses(partial, out), out.dtype == torch.float64
        _extension().gather(_queue(out), doubles, tensors, out.shape[1], _sharing(work))

    def launch_signs(self, x: Tensor, planes: Planes, out: Tensor) -> None:
        sets, count, width = planes.normals.shape
        sizes = len(out), len(x), sets, x.shape[1], count, out.stride(1)
        tensors = _addresses(x, *planes, out)
        _extension().signs(_queue(out), tensors, sizes, width, out.dtype == torch.uint8)


def _addresses(*tensors: Tensor | None) -> list[int]:
    return [0 if t is None else t.data_ptr() for t in tensors]


def _queue(tensor: Tensor) -> tuple[int, int]:
    """The device and its current stream."""
    if tensor.is_cpu:
        return 0, 0
    return tensor.device.index, torch.cuda.current_stream(tensor.device).cuda_stream


def _sharing(work: Work) -> tuple[int, ...]:
    (limit,) = _addresses(work.limit)
    return work.owners, work.streamed, limit, work.limited_side, work.programs, MOST_SPLITS


class CudaBackend(GpuBackend):
    kernels = CudaKernels()

    def refusal(
        self, device: torch.device, dtype: torch.dtype, dims: int, is_hadamard: bool = False
    ) -> str | None:
        if problem := _problem(device.type, device.index):
            return problem
        if is_hadamard:
            return "it has no kernels for Hadamard frequencies; use triton"
        if dtype == torch.float64:
            return "it has no float64 kernels"
        return f"it takes d up to {MOST_DIMS}; use triton" if dims > MOST_DIMS else None

    def describe(self) -> str:
        return f"cuda (d up to {MOST_DIMS}{', emulated' if _extension().emulated else ''})"


@constant_when_compiled
def _problem(kind: str, index: int | None) -> str | None:
    return _cached_problem(kind, index)


@functools.cache
def _cached_problem(kind: str, index: int | None) -> str | None:
    try:
        extension = _extension()
    except ModuleNotFoundError:
        return "nvcc was not found when genfast was built"
    except ImportError as error:
        return f"the compiled extension did not load ({error})"
    if kind != ("cpu" if extension.emulated else "cuda"):
        return f"the tensors are on {kind}"
    if extension.emulated:
        return None
    with torch.cuda.device(index):
        return extension.problem(torch.cuda.current_device()) or None
