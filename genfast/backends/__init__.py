"""The back ends, and the choice among them. Internal, apart from `backend`."""

import contextlib
import threading
from collections.abc import Iterator

import torch

from genfast._utils import environ

from .cpu import CPU, CpuBackend
from .gpu.cuda import CudaBackend
from .gpu.triton import TritonBackend
from .protocol import Backend
from .reference import ReferenceBackend

_ON_GPU = {"triton": TritonBackend(), "cuda": CudaBackend()}
BACKENDS: dict[str, Backend] = {"cpu": CpuBackend(), **_ON_GPU, "reference": ReferenceBackend()}
# Up to this d, the CUDA kernels need fewer instructions than tiles padded to 16 coordinates do.
# Calculated; `make gpu-check` measures it.
CUDA_UP_TO_DIMS = 4


class _Choice(threading.local):
    def __init__(self) -> None:
        self.name = ""


_choice = _Choice()


def _check_name(name: str, source: str) -> None:
    if name not in BACKENDS:
        raise ValueError(f"{source} is {name!r}; the back ends are {', '.join(BACKENDS)}")


@contextlib.contextmanager
def backend(name: str) -> Iterator[None]:
    """Run this thread's operations on the named back end, overriding GENFAST_BACKEND.

    An operation that the back end cannot run raises; it never falls back. A backward pass uses
    its forward pass's back end, wherever it is called.

    Args:
        name: "cpu", "triton", "cuda" or "reference".

    Examples:
        >>> import genfast
        >>> with genfast.backend("reference"):
        ...     genfast.functional.fourier_features(torch.zeros(1, 1), torch.ones(1, 1), 1.0)
        tensor([[1., 0.]])
    """
    _check_name(name, "the back end's name")
    previous, _choice.name = _choice.name, name
    try:
        yield
    finally:
        _choice.name = previous


def select(device: torch.device, dtype: torch.dtype, dims: int, kind: str = "dense") -> str:
    """The name of the back end that runs operations on such tensors, of width d."""
    name = _choice.name or environ.get("GENFAST_BACKEND")
    if name:
        _check_name(name, "GENFAST_BACKEND")
        refusal = BACKENDS[name].refusal(device, dtype, dims, kind)
        if refusal:
            raise RuntimeError(f"the {name} back end cannot run: {refusal}")
        return name
    preferred = ["cpu"]
    if device != CPU and device.type == "cuda":
        preferred = ["cuda", "triton"] if dims <= CUDA_UP_TO_DIMS else ["triton", "cuda"]
    for name in preferred:
        if BACKENDS[name].refusal(device, dtype, dims, kind) is None:
            return name
        if name in _ON_GPU:
            _ON_GPU[name].warn_if_missing(name, device, dtype, dims, kind)
    return "reference"
