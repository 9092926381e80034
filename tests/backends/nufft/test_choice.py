"""When transforms run, and what they must not disturb. The calls here have their real costs."""

import logging
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

import genfast
from benchmarks.harness.machine import peak_bytes
from genfast import functional as F
from genfast.backends.nufft import backend, costs, libraries
from tests.support.accuracy import error
from tests.support.memory import assert_peak_below
from tests.support.programs import run_python


def _large(rows=20_000, dims=2, count=8000):
    return torch.randn(rows, dims), torch.randn(count, dims), 1.0, torch.randn(2 * count)


def _step(x, freq, scale, weight):
    x = x.detach().requires_grad_()
    loss = F.generator_loss(x, freq, scale, weight / 99, 2.0, target=weight / 999)
    return loss.detach(), *torch.autograd.grad(loss, x)


@pytest.mark.parametrize(
    ("shape", "scale", "words"),
    [
        ((20_000, 2, 8000), 1.0, "transforms on 2 grids"),
        ((50_000, 3, 100), 1.0, "the sizes are too small"),
        ((4000, 2, 8000), 1e4, "too large a grid"),
        ((20_000, 3, 8000), 1e4, "a grid of more than 256 MiB"),
        ((20_000, 2, 8000), 1e-9, "a typical phase is only"),
    ],
)
def test_the_choice_gives_its_reason(shape, scale, words, plans, caplog, monkeypatch):
    monkeypatch.setattr(backend, "instruction_set", lambda: "avx512")
    x, freq, _, weight = _large(*shape)
    with caplog.at_level(logging.DEBUG, "genfast"):
        F.feature_dot(x, freq, scale, weight)
    assert [words in line for line in caplog.messages] == [True]
    assert bool(plans) == words.startswith("transforms")


def test_a_named_back_end_and_wide_rows_take_none(plans):
    F.feature_dot(*_large(dims=4))
    with genfast.backend("cpu"):
        _step(*_large())
    assert not plans


def test_the_operations_work_without_finufft(plans, monkeypatch):
    inputs = _large()
    expected = _step(*inputs)
    monkeypatch.setitem(sys.modules, "finufft", None)
    monkeypatch.setattr(backend, "installed", libraries.installed.__wrapped__)
    plans.clear()
    assert_close(_step(*inputs), expected)
    assert not plans


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_results_repeat_in_any_thread(threads, plans):
    torch.set_num_threads(threads)
    inputs = _large()
    first = _step(*inputs)
    assert len(plans) == threads
    with ThreadPoolExecutor(3, initializer=torch.set_num_threads, initargs=[threads]) as pool:
        for again in pool.map(lambda _: _step(*inputs), range(9)):
            assert_close(again, first, rtol=0, atol=0)


def test_an_error_in_a_thread_reaches_the_caller(plans, monkeypatch):
    monkeypatch.setattr(libraries.Finufft, "plan", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        F.feature_dot(*_large())


def test_torchs_modes_change_nothing(plans):
    inputs = _large()
    expected = F.feature_dot(*inputs)
    with torch.inference_mode():
        assert F.feature_dot(inputs[0].clone(), *inputs[1:]).equal(expected)
    with torch.device("meta"):
        assert F.feature_dot(*inputs).equal(expected)
    with torch.autocast("cpu", torch.bfloat16):
        assert F.feature_dot(*inputs).equal(expected.bfloat16())
    assert len(plans) == 8


def test_compiled_code_chooses_as_it_runs(plans):
    x, freq, scale, _ = _large()
    compiled = torch.compile(F.mmd_loss, backend="aot_eager", fullgraph=True)
    for rows in x.requires_grad_(), (x * 1e6).detach().requires_grad_():
        losses = [f(rows, rows.detach() + 1, freq, scale) for f in (F.mmd_loss, compiled)]
        plans.clear()
        assert_close(*(torch.autograd.grad(loss, rows) for loss in losses))
        assert bool(plans) == (rows is x)


@pytest.mark.own_process
def test_the_grids_stay_within_their_budget(plans):
    x, freq = torch.rand(100_000, 2), torch.rand(100_000, 2) * 18_000
    weight, found = torch.randn(200_000), []
    peak = peak_bytes(lambda: found.append(F.feature_dot(x, freq, 1.0, weight)) or found)
    exact = F.feature_dot(x[:50].double(), freq.double(), 1.0, weight.double())
    assert error(found[0][:50], exact) < 1e-6
    assert len(plans) > 2
    assert_peak_below(peak, (costs.GRID_BYTES >> 20) + 64)


# finufft then has an OpenMP runtime of its own.
USED_BEFORE_TORCH = "import finufft, numpy; c = numpy.ones(9999); finufft.nufft1d1(c, c + 0j, 99)"
FORKED = """
import multiprocessing, os, signal, sys, threading
{first}
import numpy as np, torch, genfast

torch.set_num_threads(2)
os.register_at_fork(after_in_child=lambda: signal.alarm(60))
x, freq = torch.randn(20_000, 2), torch.randn(8000, 2)
genfast.functional.mean_embedding(x[:100], freq, 1.0)
assert ("finufft" in sys.modules) == bool("{first}")

def embedding():
    return genfast.functional.mean_embedding(x, freq, 1.0).numpy()

expected = embedding()
assert "finufft" in sys.modules

def keep_planning():
    while not done.is_set():
        embedding()

done = threading.Event()
(other := threading.Thread(target=keep_planning, daemon=True)).start()
for _ in range(20):
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_equal(embedding(), expected)
    )
    child.start()
    child.join()
    assert child.exitcode == 0
done.set()
other.join()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe on Linux only")
@pytest.mark.parametrize("first", ["", USED_BEFORE_TORCH], ids=["on first need", "before torch"])
def test_a_forked_child_gives_the_parents_bits(first):
    run_python(FORKED.format(first=first), timeout=120, env=os.environ | {"OMP_NUM_THREADS": "2"})
