"""The C++ kernels of csrc/cpu."""

import importlib
import os
from typing import Any

import torch
from torch import Tensor

from .loss import Loss
from .protocol import Gradients, Planes, Projection, Wanted, addresses, empty_gradients

try:
    _C = importlib.import_module("genfast._C")
except ImportError as error:
    _IMPORT_PROBLEM: str | None = f"the compiled extension did not load ({error})"
    _KERNELS = {}
else:
    _IMPORT_PROBLEM = None
    _KERNELS = _C.cpu_kernels()

# Comparing devices takes a third of the time of asking for their type.
CPU = torch.device("cpu")

INSTRUCTION_SETS = tuple(_KERNELS)
"""Those that this processor runs, slowest first."""


def instruction_set() -> str:
    name = os.environ.get("GENFAST_CPU_ISA") or INSTRUCTION_SETS[-1]
    if name not in _KERNELS:
        raise RuntimeError(
            f"GENFAST_CPU_ISA is {name!r}, but this processor runs {', '.join(INSTRUCTION_SETS)}"
        )
    return name


def _kernels(x: Tensor) -> Any:
    """csrc/bindings.cpp has their arguments."""
    return _KERNELS[instruction_set()][x.dtype == torch.float64]


def _arguments(p: Projection) -> tuple[int, ...]:
    (x, freq, scale), matrix = p, p.matrix
    sizes = *x.shape, matrix.count, torch.get_num_threads(), matrix.block if matrix.block > 1 else 0
    return x.data_ptr(), freq.data_ptr(), scale.data_ptr(), *sizes


class CpuBackend:
    def refusal(self, device: torch.device, dtype: torch.dtype, dims: int, kind: str) -> str | None:
        return (
            _IMPORT_PROBLEM
            if device == CPU or device.type == "cpu"
            else f"the tensors are on {device}"
        )

    def describe(self) -> str:
        threads = torch.get_num_threads() if _C.threaded else 1
        note = "" if _C.threaded else ", built without OpenMP"
        return f"cpu ({instruction_set()}, {threads} thread{'s' * (threads > 1)}{note})"

    def features(self, p: Projection, offsets: Tensor | None, norm: float) -> Tensor:
        out = p.x.new_empty(p.x.shape[0], p.frequencies * (2 if offsets is None else 1))
        _kernels(p.x).features(_arguments(p), *addresses(offsets), norm, out.data_ptr())
        return out

    def features_backward(
        self, p: Projection, offsets: Tensor | None, norm: float, grad: Tensor, wanted: Wanted
    ) -> Gradients:
        grads = empty_gradients((*p, offsets), wanted)
        to = addresses(*grads)
        _kernels(p.x).features_backward(
            _arguments(p), *addresses(offsets), norm, grad.data_ptr(), to[:3], to[3]
        )
        return grads

    def contract(
        self, p: Projection, weight: Tensor | None, row_weight: Tensor | None, wanted: Wanted
    ) -> Gradients:
        rank = next(t.shape[1] for t in (weight, row_weight) if t is not None)
        sums = p.x.new_empty(2 * p.frequencies, rank) if wanted[3] else None
        dots = p.x.new_empty(p.x.shape[0], rank) if wanted[4] else None
        grads = [*empty_gradients(p, wanted[:3]), sums, dots]
        to = addresses(*grads)
        _kernels(p.x).contract(
            _arguments(p), rank, *addresses(weight, row_weight), to[4], to[3], to[:3]
        )
        return grads

    def ball_distance_sq(self, p: Projection, center: Tensor) -> Tensor:
        out = p.x.new_empty(p.x.shape[0])
        _kernels(p.x).ball_distance_sq(_arguments(p), center.data_ptr(), out.data_ptr())
        return out

    def enclosing_loss(
        self, p: Projection, loss: Loss, wanted: Wanted
    ) -> tuple[list[Tensor], Gradients]:
        inputs = loss.center, loss.radius_sq, loss.target
        terms = [torch.empty_like(loss.radius_sq) for _ in range(3)]
        grads, arguments = empty_gradients((*p, *inputs), wanted), _arguments(p)
        at = addresses(*inputs, *terms, *grads)
        weights = loss.hinge_weight, arguments[3] if loss.mean else 1, loss.unbiased
        _kernels(p.x).enclosing_loss(arguments, at[:3], *weights, at[3:6], at[6:9], at[9:])
        return terms, grads

    def signs(self, x: Tensor, planes: Planes, out: Tensor) -> None:
        (*sets, count, dims), (*row_sets, rows, _) = planes.normals.shape, x.shape
        stacks = (out.shape[0], *row_sets, *sets) if sets else (1, 1, 1)
        to = out.data_ptr(), out.dtype is torch.uint8, out.stride(-2)
        sizes, threads = (*stacks, rows, dims, count), torch.get_num_threads()
        _kernels(x).signs(addresses(x, *planes), sizes, *to, threads)
