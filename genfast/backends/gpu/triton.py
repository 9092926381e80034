"""The Triton back end. Triton itself is imported only when a tensor could use it."""

import functools
import math
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch

from .backend import GpuBackend
from .sweeps import probed_once

if TYPE_CHECKING:
    from .triton_launch import TritonKernels


# A program keeps a whole row of a block in its registers.
MOST_HADAMARD_DIMS = 4096


class TritonBackend(GpuBackend):
    most_dims: Mapping[str, float] = {"dense": math.inf, "hadamard": MOST_HADAMARD_DIMS}

    @functools.cached_property
    def kernels(self) -> "TritonKernels":  # type: ignore[override]
        from .triton_launch import TritonKernels

        return TritonKernels()

    def _missing(self, device: torch.device) -> str | None:
        return _problem(device.type, device.index, os.environ.get("TRITON_INTERPRET") == "1")

    def describe(self) -> str:
        return f"triton ({self.kernels.describe()})"


@probed_once
def _problem(kind: str, index: int | None, interprets: bool) -> str | None:
    if kind != "cuda" and not (kind == "cpu" and interprets):
        return f"the tensors are on {kind}"
    if kind == "cuda" and (torch.version.hip or torch.cuda.get_device_capability(index) < (8, 0)):
        return "it needs an NVIDIA GPU of compute capability 8.0 or later"
    try:
        import triton  # noqa: F401
    except ImportError as error:
        return f"Triton did not load ({error})"
    return None
