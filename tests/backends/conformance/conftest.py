"""Runs every test of this folder on every back end."""

import importlib.util
import inspect
import sys
from dataclasses import dataclass, field

import pytest
import torch

import genfast
from genfast.backends import BACKENDS, cpu
from genfast.backends.gpu import cuda
from genfast.backends.protocol import Backend

_KERNELS = [
    name
    for name, _ in inspect.getmembers(Backend, inspect.isfunction)
    if not name.startswith("_") and name not in ("refusal", "describe", "prefers_blocks")
]
_ONLY_ON_CPU = ["linear", "linear_backward"]


@dataclass
class Target:
    backend: str
    device: str = "cpu"
    environment: dict = field(default_factory=dict)
    ran: set = field(default_factory=set)  # the back ends that the test reached

    @property
    def is_gpu_code(self):
        return self.backend in ("triton", "cuda")

    @property
    def emulated(self):
        return self.is_gpu_code and self.device == "cpu"

    @property
    def dtype(self):
        """The widest that it has kernels for."""
        return torch.float32 if self.is_gpu_code else torch.float64

    def dims(self, wanted):
        """The nearest d that it takes."""
        return min(wanted, cuda.MOST_DIMS) if self.backend == "cuda" else wanted


def _targets():
    """`make test` runs the kernels that this machine would choose; the rest are kernel checks."""
    yield pytest.param(("reference",), id="reference", marks=pytest.mark.kernels)
    for isa in "baseline", "avx2", "avx512":
        missing = isa != "baseline" and isa not in cpu.INSTRUCTION_SETS
        marks = [pytest.mark.skipif(missing, reason=f"this processor lacks {isa}")]
        marks += [] if (isa,) == cpu.INSTRUCTION_SETS[-1:] else [pytest.mark.kernels]
        yield pytest.param(("cpu", "cpu", {"GENFAST_CPU_ISA": isa}), id=f"cpu-{isa}", marks=marks)
    if torch.cuda.is_available():
        yield pytest.param(("triton", "cuda"), id="triton-device")
        yield pytest.param(("cuda", "cuda"), id="cuda-device")
    elif importlib.util.find_spec("triton"):
        interpreted = "triton", "cpu", {"TRITON_INTERPRET": "1"}
        yield pytest.param(interpreted, id="triton-interpreted", marks=pytest.mark.kernels)
    if getattr(sys.modules.get("genfast._cuda"), "emulated", False):
        yield pytest.param(("cuda",), id="cuda-emulated")


@pytest.fixture(params=list(_targets()), autouse=True)
def target(request, monkeypatch, _clean_state):
    """The back end under test."""
    target = Target(*request.param)
    parameters = request.node.callspec.params
    if target.dtype != torch.float64 and (
        parameters.get("dtype") == torch.float64 or request.node.get_closest_marker("float64")
    ):
        pytest.skip("no float64 kernels")
    if target.backend == "cpu":
        torch.set_num_threads(2)
    for name, value in target.environment.items():
        monkeypatch.setenv(name, value)
    for name, backend in BACKENDS.items():
        own = name.partition("+")[0]  # Its twins for mixed precision count as the same.
        for kernel in _KERNELS + _ONLY_ON_CPU * (own == "cpu"):
            monkeypatch.setattr(backend, kernel, _watched(backend, kernel, own, target.ran))
    # Fresh memory is filled with NaN, so that a kernel must write every output.
    torch.use_deterministic_algorithms(True, warn_only=target.device != "cpu")
    with genfast.backend(target.backend):
        yield target
    torch.use_deterministic_algorithms(False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A test that passes must have run the back end under test, and no other."""
    result = yield
    target = item.funcargs["target"]
    required = set() if item.get_closest_marker("needs_no_kernel") else {target.backend}
    allowed = {target.backend}
    if item.get_closest_marker("reaches_reference"):
        allowed.add("reference")
    assert required <= target.ran <= allowed
    return result


@pytest.fixture
def device(target):
    return target.device


def _watched(backend, kernel, name, ran):
    original = getattr(backend, kernel)

    def run(*args, **options):
        ran.add(name)
        return original(*args, **options)

    return run
