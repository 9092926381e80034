"""The CUDA kernels of csrc/cuda, for small d."""

import functools
import importlib
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from genfast.backends.protocol import Planes, addresses

from .backend import GpuBackend
from .sweeps import MOST_SPLITS, Kernels, Kind, Operands, Sweep, Work, probed_once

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
        _extension().features(_queue(out), addresses(o.rows, o.freq, out), *sizes, norm, sines)

    def launch_sweep(self, sweep: Sweep, work: Work) -> None:
        kind, o, weights, wave, sines, sums, grads = sweep
        tensors = addresses(*o.sides(kind), weights, wave, sums, grads)
        _extension().sweep(_queue(o.rows), kind, tensors, o.width, sines, _sharing(work))

    def launch_gather(self, partial: Tensor, out: Tensor, work: Work) -> None:
        tensors, doubles = addresses(partial, out), out.dtype == torch.float64
        _extension().gather(_queue(out), doubles, tensors, out.shape[1], _sharing(work))

    def launch_signs(self, x: Tensor, planes: Planes, out: Tensor) -> None:
        sets, count, width = planes.normals.shape
        sizes = len(out), len(x), sets, x.shape[1], count, out.stride(1)
        tensors = addresses(x, *planes, out)
        _extension().signs(_queue(out), tensors, sizes, width, out.dtype == torch.uint8)


def _queue(tensor: Tensor) -> tuple[int, int]:
    """The device and its current stream."""
    if tensor.is_cpu:
        return 0, 0
    return tensor.device.index, torch.cuda.current_stream(tensor.device).cuda_stream


def _sharing(work: Work) -> tuple[int, ...]:
    (limit,) = addresses(work.limit)
    return work.owners, work.streamed, limit, work.limited_side, work.programs, MOST_SPLITS


class CudaBackend(GpuBackend):
    kernels = CudaKernels()
    most_dims: Mapping[str, float] = {"dense": MOST_DIMS}
    _advice = "; use triton"

    def _missing(self, device: torch.device) -> str | None:
        return _problem(device.type, device.index)

    def describe(self) -> str:
        return f"cuda (d up to {MOST_DIMS}{', emulated' if _extension().emulated else ''})"


@probed_once
def _problem(kind: str, index: int | None) -> str | None:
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
