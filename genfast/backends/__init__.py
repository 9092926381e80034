"""The back ends, and the choice among them. Internal, apart from `backend`."""

import contextlib
import threading
from collections.abc import Iterator

import torch

from genfast._utils import environ
from genfast._utils.precision import HALVES

from .cpu import CPU, CpuBackend
from .gpu.automatic import preferred
from .gpu.cuda import CudaBackend
from .gpu.triton import TritonBackend
from .nufft.backend import MOST_DIMS, CpuWithFinufft
from .nufft.gpu import AutomaticWithCufinufft
from .nufft.libraries import installed
from .protocol import Backend
from .reference import ReferenceBackend

_ON_GPU, _REFERENCE = {"triton": TritonBackend(), "cuda": CudaBackend()}, ReferenceBackend()
_AUTOMATIC = AutomaticWithCufinufft(_ON_GPU, _REFERENCE)
_GPU_TYPE = "cuda"
# Those that a user can name.
NAMES = "cpu", "triton", "cuda", "reference"
BACKENDS: dict[str, Backend] = {
    "cpu": CpuBackend(),
    "cpu+finufft": CpuWithFinufft(),
    **_ON_GPU,
    "reference": _REFERENCE,
    "automatic": _AUTOMATIC,
}


def mixed(name: str, half: torch.dtype) -> str:
    """The name of that back end's twin, which may round the operands of products to `half`."""
    return f"{name}+{'bfloat16' if half is torch.bfloat16 else 'float16'}"


def _twins(half: torch.dtype) -> dict[str, Backend]:
    on_gpu = {"triton": TritonBackend(half), "cuda": CudaBackend(half)}
    automatic = AutomaticWithCufinufft(on_gpu, _REFERENCE, half)
    on_cpu = {"cpu": CpuBackend(half), "cpu+finufft": CpuWithFinufft(half)}
    twins = {**on_cpu, **on_gpu, "reference": ReferenceBackend()}
    return {mixed(name, half): twin for name, twin in {**twins, "automatic": automatic}.items()}


for _half in HALVES:
    BACKENDS |= _twins(_half)


class _Choice(threading.local):
    def __init__(self) -> None:
        self.name = ""


_choice = _Choice()


def _check_name(name: str, source: str) -> None:
    if name not in NAMES:
        raise ValueError(f"{source} is {name!r}; the back ends are {', '.join(NAMES)}")


@contextlib.contextmanager
def backend(name: str) -> Iterator[None]:
    """Run this thread's operations on the named back end, overriding GENFAST_BACKEND.

    An operation that the back end cannot run raises; it never falls back. Its kernels are not
    compared with the reference first, and no non-uniform FFT takes their place. A backward pass
    uses its forward pass's back end, wherever it is called.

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


def choose(device: torch.device, dtype: torch.dtype, dims: int, kind: str = "dense") -> str:
    """The name of the back end that an operation on such tensors, of width d, is given to."""
    name = _choice.name or environ.get("GENFAST_BACKEND")
    if name:
        _check_name(name, "GENFAST_BACKEND")
        refusal = BACKENDS[name].refusal(device, dtype, dims, kind)
        if refusal:
            raise RuntimeError(f"the {name} back end cannot run: {refusal}")
        return name
    if device is CPU or device.type != _GPU_TYPE:
        if BACKENDS["cpu"].refusal(device, dtype, dims, kind):
            return "reference"
        return "cpu+finufft" if dims <= MOST_DIMS else "cpu"
    for name in preferred(dims):
        if _ON_GPU[name].refusal(device, dtype, dims, kind) is None:
            return "automatic"
        _ON_GPU[name].warn_if_missing(name, device, dtype, dims, kind)
    return "reference"


def has_transforms() -> bool:
    """Whether large sums over few columns on the CPU would now take a non-uniform FFT."""
    return choose(CPU, torch.float64, 1) == "cpu+finufft" and bool(installed("finufft"))


def select(device: torch.device, dtype: torch.dtype, dims: int, kind: str = "dense") -> str:
    """As `choose`, but for a report: on a GPU, the first back end that has failed no trial yet."""
    if (chosen := choose(device, dtype, dims, kind)) != "automatic":
        return chosen.partition("+")[0]
    for name in preferred(dims):
        is_refused = _ON_GPU[name].refusal(device, dtype, dims, kind)
        if not (is_refused or _AUTOMATIC.has_failed(name, device)):
            return name
    return "reference"
