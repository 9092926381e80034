import importlib.util
import signal

import pytest
import torch
from hypothesis import HealthCheck, settings

import genfast
from benchmarks.gpu import interpreter

pytest_plugins = ["tests.support.selection"]

# A shell's background job ignores Ctrl-C, and so would its children.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

if not torch.cuda.is_available() and importlib.util.find_spec("triton"):
    interpreter.load_kernels()


@pytest.fixture(autouse=True)
def _clean_state(monkeypatch):
    monkeypatch.delenv("GENFAST_BACKEND", raising=False)
    monkeypatch.delenv("GENFAST_CPU_ISA", raising=False)
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)
    assert not genfast.backends._choice.name, "the test left a back end chosen for all later ones"


@pytest.fixture
def triton_interpreter(monkeypatch, _clean_state):
    if torch.cuda.is_available() or not importlib.util.find_spec("triton"):
        pytest.skip("needs Triton's interpreter")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with genfast.backend("triton"):
        yield
