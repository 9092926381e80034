"""Which code runs, and where it can run."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import genfast
from genfast import functional as F
from genfast.backends import cpu, select
from tests.support.accuracy import evaluate
from tests.support.formulas import CASES, make_inputs
from tests.support.programs import run_python


def _chosen(device="cpu"):
    return select(torch.device(device), torch.float32, 2)


def test_kernels_are_the_default_where_they_run():
    assert (_chosen("cpu"), _chosen("meta")) == ("cpu", "reference")


def test_the_block_outranks_the_environment_in_its_own_thread(monkeypatch):
    monkeypatch.setenv("GENFAST_BACKEND", "reference")
    with genfast.backend("cpu"), ThreadPoolExecutor(1) as pool:
        assert (_chosen(), pool.submit(_chosen).result()) == ("cpu", "reference")
    assert _chosen() == "reference"


def test_a_named_back_end_never_falls_back():
    x = torch.ones(1, 1, device="meta")
    with genfast.backend("cpu"), pytest.raises(RuntimeError, match=r"cannot run: .* on meta"):
        F.fourier_features(x, x, 1.0)


@pytest.mark.parametrize("variable", ["GENFAST_BACKEND", "GENFAST_CPU_ISA"])
def test_unknown_names_are_refused(variable, monkeypatch):
    monkeypatch.setenv(variable, "quantum")
    with pytest.raises((ValueError, RuntimeError), match=f"{variable} is 'quantum'"):
        F.fourier_features(torch.ones(1, 1), torch.ones(1, 1), 1.0)


def test_the_override_reaches_different_code(monkeypatch):
    inputs, results = CASES["dot"].inputs(make_inputs(300, 9, 500)), set()
    for isa in cpu.INSTRUCTION_SETS[:2]:  # with and without fused multiply-add
        monkeypatch.setenv("GENFAST_CPU_ISA", isa)
        results.add(evaluate(CASES["dot"].ours, inputs, [])["result"].numpy().tobytes())
    assert len(results) == len(cpu.INSTRUCTION_SETS[:2])


def test_without_the_extension_the_reference_runs_and_says_why():
    code = """
        import sys
        sys.modules["genfast._C"] = None
        from genfast.cli import doctor
        print(*(line for line, _ in doctor.examine()))
    """
    report = run_python(code)
    assert "Tensors on cpu use the reference back end" in report
    assert "the compiled extension did not load" in report


def test_without_the_extension_a_layer_trains():
    code = """
        import sys
        sys.modules["genfast._C"] = None
        import torch
        from genfast.nn import FourierFeatures, FourierLinear
        layer, x = FourierLinear(FourierFeatures(2, 9), 1), torch.randn(3, 2)
        layer(x).sum().backward()
        print(torch.allclose(layer.weight.grad, layer.features(x).sum(0), atol=1e-6))
    """
    assert run_python(code).split() == ["True"]


def test_import_loads_only_torch_and_numpy():
    code = """
        import sys, numpy, torch
        before = set(sys.modules)
        import genfast
        print(*{name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
    """
    assert set(run_python(code).split()) <= {"genfast", "torch", "numpy"}


def test_threads_follow_torch():
    code = """
        import os, torch, genfast
        x, freq, center = torch.ones(512, 2), torch.ones(4096, 2), torch.ones(8192)
        for threads in 1, 3:
            torch.set_num_threads(threads)
            before = len(os.listdir("/proc/self/task"))
            genfast.functional.ball_distance_sq(x, freq, 1.0, center)
            print(len(os.listdir("/proc/self/task")) - before)
    """
    assert run_python(code).split() == ["0", "2"]


def test_a_forked_loader_worker_after_threads_in_the_parent():
    code = """
        import torch, genfast
        torch.set_num_threads(2)
        x, freq = torch.randn(1000, 4), torch.randn(3000, 4)

        def embed(_=None):
            return genfast.functional.mean_embedding(x, freq, 1.0)

        expected = embed()
        loader = torch.utils.data.DataLoader(
            range(4), collate_fn=embed, num_workers=2, multiprocessing_context="fork", timeout=60
        )
        print(sum(torch.allclose(found, expected, atol=1e-7) for found in loader))
    """
    assert run_python(code).split() == ["4"]
