import pytest
import torch

from genfast.backends.nufft import backend, libraries


@pytest.fixture
def plans(monkeypatch, _clean_state):
    """The rows, frequencies and grid of each plan that FINUFFT is asked for, on two threads."""
    torch.set_num_threads(2)
    made, plan = [], libraries.Finufft.plan

    def recorded(library, *arguments):
        made.append(arguments)
        return plan(library, *arguments)

    monkeypatch.setattr(libraries.Finufft, "plan", recorded)
    return made


@pytest.fixture
def slow_kernels(monkeypatch):
    """The cost model takes small calls for large ones."""
    monkeypatch.setattr(backend, "_LEAST_PHASES", 1)
    monkeypatch.setattr(backend.CpuWithFinufft, "slowdown", lambda *_: 1e5)
