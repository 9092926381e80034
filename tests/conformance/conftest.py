"""Runs every test of this folder on every back end."""

from dataclasses import dataclass, field

import pytest
import torch

import genfast
from genfast.backends import BACKENDS, cpu

_KERNELS = ("features", "features_backward", "contract", "ball_distance_sq", "enclosing_loss")


@dataclass
class Target:
    backend: str
    device: str = "cpu"
    environment: dict = field(default_factory=dict)
    ran: set = field(default_factory=set)  # the back ends that the test reached


def _targets():
    yield pytest.param(("reference",), id="reference")
    for isa in "baseline", "avx2", "avx512":
        missing = isa != "baseline" and isa not in cpu.INSTRUCTION_SETS
        skip = pytest.mark.skipif(missing, reason=f"this processor lacks {isa}")
        yield pytest.param(("cpu", "cpu", {"GENFAST_CPU_ISA": isa}), id=f"cpu-{isa}", marks=skip)


@pytest.fixture(params=_targets(), autouse=True)
def target(request, monkeypatch, _clean_state):
    """The back end under test. No other may run, except the reference where a test expects it."""
    target = Target(*request.param)
    for name, value in target.environment.items():
        monkeypatch.setenv(name, value)
    for name, backend in BACKENDS.items():
        for kernel in _KERNELS:
            monkeypatch.setattr(backend, kernel, _watched(backend, kernel, name, target.ran))
    # Fresh memory is filled with NaN, so that a kernel must write every output.
    torch.use_deterministic_algorithms(target.device == "cpu")
    with genfast.backend(target.backend):
        yield target
    torch.use_deterministic_algorithms(False)
    allowed = {target.backend}
    if request.node.get_closest_marker("reaches_reference"):
        allowed.add("reference")
    assert target.ran <= allowed


@pytest.fixture
def device(target):
    return target.device


def _watched(backend, kernel, name, ran):
    original = getattr(backend, kernel)

    def run(*args):
        ran.add(name)
        return original(*args)

    return run
