"""The Triton back end. Triton itself is imported only when a tensor could use it."""

import functools
import importlib
import math
import os
import shutil
from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch

from genfast.backends.protocol import Projection

from .backend import GpuBackend, Variant
from .probes import probed_once

if TYPE_CHECKING:
    from .triton_launch import TritonKernels


# A program keeps a whole row of a block in its registers.
MOST_HADAMARD_DIMS = 4096


class TritonBackend(GpuBackend):
    most_dims: Mapping[str, float] = {"dense": math.inf, "hadamard": MOST_HADAMARD_DIMS}

    @functools.cached_property
    def kernels(self) -> "TritonKernels":  # type: ignore[override]
        from .triton_launch import TritonKernels

        return TritonKernels(self.half)

    def _missing(self, device: torch.device) -> str | None:
        return _problem(device.type, device.index, os.environ.get("TRITON_INTERPRET") == "1")

    def _variant(self, p: Projection, room: int | None) -> Variant:
        return self.kernels.variant(p, room)

    def describe(self) -> str:
        return f"triton ({self.kernels.describe()})"


@probed_once
def _problem(kind: str, index: int | None, interprets: bool) -> str | None:
    if kind != "cuda" and not (kind == "cpu" and interprets):
        return f"the tensors are on {kind}"
    if kind == "cuda" and (torch.version.hip or torch.cuda.get_device_capability(index) < (8, 0)):
        return (
            "it needs an NVIDIA GPU of compute capability 8.0 or later. On a T4, the cuda back end "
            "takes dense frequencies with d up to 32, and plain PyTorch runs the rest"
        )
    try:
        import triton

        importlib.import_module("genfast.backends.gpu.triton_launch")
    except Exception as error:  # Another version can lack anything that the kernels name.
        return f"Triton did not load ({error}). Install the version that your torch asks for"
    if interprets:
        return None
    # Triton builds its launchers in C. Its cache can hold some and not others, so look first.
    compilers = [os.environ["CC"]] if os.environ.get("CC") else ["gcc", "clang"]
    if not (triton.knobs.build.impl or any(map(shutil.which, compilers))):
        return "Triton needs a C compiler. Install gcc, or name one in the variable CC"
    try:
        triton.runtime.driver.active.get_current_target()
    except Exception as error:  # It can be anything from the compiler, the linker or the driver.
        return (
            f"Triton could not start ({error}). It needs a working C compiler, Python's headers "
            "(python3-dev) and NVIDIA's driver"
        )
    return None
