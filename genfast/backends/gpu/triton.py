"""The Triton back end. Triton itself is imported only when a tensor could use it."""

import functools
import os
from typing import TYPE_CHECKING

import torch

from .backend import GpuBackend
from .sweeps import constant_when_compiled

if TYPE_CHECKING:
    from .triton_launch import TritonKernels


# A program keeps a whole row of a block in its registers.
MOST_HADAMARD_DIMS = 4096


class TritonBackend(GpuBackend):
    @functools.cached_property
    def kernels(self) -> "TritonKernels":  # type: ignore[override]
        from .triton_launch import TritonKernels

        return TritonKernels()

    def refusal(
        self, device: torch.device, dtype: torch.dtype, dims: int, is_hadamard: bool = False
    ) -> str | None:
        if dtype == torch.float64:
            return "it has no float64 kernels"
        if is_hadamard and dims > MOST_HADAMARD_DIMS:
            return f"it takes Hadamard frequencies for d up to {MOST_HADAMARD_DIMS}"
        return _problem(device.type, device.index)

    def describe(self) -> str:
        return f"triton ({self.kernels.describe()})"


@constant_when_compiled
def _problem(kind: str, index: int | None) -> str | None:
    if kind != "cuda" and not (kind == "cpu" and os.environ.get("TRITON_INTERPRET") == "1"):
        return f"the tensors are on {kind}"
    return _problem_of_device(kind, index)


@functools.cache
def _problem_of_device(kind: str, index: int | None) -> str | None:
    if kind == "cuda" and (torch.version.hip or torch.cuda.get_device_capability(index) < (8, 0)):
        return "it needs an NVIDIA GPU of compute capability 8.0 or later"
    try:
        import triton  # noqa: F401
    except ImportError as error:
        return f"Triton did not load ({error})"
    return None
