"""The GPU back ends, as far as they can be checked without a GPU."""

import importlib.util
import json
import os
import sys
import time

import pybind11
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import genfast
from benchmarks.gpu import check
from genfast import functional as F
from genfast.backends import BACKENDS, select
from genfast.backends.protocol import Loss, Planes, Projection

from .cases import CASES, assert_accurate, each_case, make_inputs
from .programs import ROOT, needs, run

has_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")
without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="the real device is tested")


@pytest.fixture
def interpreter(monkeypatch, _clean_state):
    if torch.cuda.is_available() or not importlib.util.find_spec("triton"):
        pytest.skip("needs Triton's interpreter")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with genfast.backend("triton"):
        yield


@pytest.mark.slow
@without_gpu
@needs("cmake", "ninja", "g++")
def test_cuda_source_conforms_under_sanitizers(tmp_path):
    run(
        *("cmake", f"-S{ROOT}", f"-B{tmp_path}", "-GNinja", "-DCMAKE_CXX_COMPILER=g++"),
        "-DCMAKE_CXX_FLAGS=-O1 -fsanitize=address,undefined -fno-sanitize-recover=all",
        f"-DGENFAST_CUDA_EMULATOR={ROOT / 'tests/native/cuda_on_host'}",
        f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={tmp_path}",
        f"-DPython_EXECUTABLE={sys.executable}",
        f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
    )
    run("cmake", "--build", tmp_path, "--target", "_cuda")
    # The sanitizer must see torch's allocations, and find C++'s exceptions when it starts.
    libraries = (run("g++", f"-print-file-name={n}.so").strip() for n in ("libasan", "libstdc++"))
    environment = os.environ | {
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0",
        "GENFAST_TEST_EMULATED_CUDA": str(tmp_path),
    }
    suite = "tests/conformance", "-k", "cuda-emulated", "-q", "--tb=short", "--capture=sys"
    assert " passed" in run(sys.executable, "-m", "pytest", *suite, env=environment, timeout=1000)


@pytest.mark.slow
@has_triton
@pytest.mark.parametrize(("architecture", "most_shared"), [(80, 99 * 1024), (90, 227 * 1024)])
def test_every_kernel_compiles_and_fits(architecture, most_shared):
    """The limit for sm_80 is that of sm_86 and sm_89, which have the least shared memory."""
    module, in_full = "benchmarks.gpu.resources", architecture == 90
    options = ["--json"] if in_full else ["--json", "--largest"]
    kernels = json.loads(run(sys.executable, "-m", module, str(architecture), *options))
    tiled = [k for k in kernels if k.get("products")]
    native = [k for k in kernels if k["back end"] == "cuda"]
    assert len(tiled) == 9 * 3 * (2 if in_full else 1)  # kernels, widths and precisions
    assert sum(k["width"].startswith("Hadamard") for k in kernels) == 6 * (7 if in_full else 1)
    assert len(native) == (9 * 5 + 2 if importlib.util.find_spec("genfast._cuda") else 0)
    assert [k for k in kernels if k["shared bytes"] > most_shared] == []
    assert [k for k in (kernels if architecture == 90 else native) if k["stack bytes"]] == []
    expected = (True, False) if architecture == 90 else (False, True)
    assert [k for k in tiled if (k["wgmma"], k["mma.sync"]) != expected] == []


@needs("nvcc")
def test_the_cuda_module_is_built_and_loads_without_a_driver():
    module = importlib.import_module("genfast._cuda")
    assert bool(module.problem(0)) != torch.cuda.is_available()


def test_the_choice_for_gpu_tensors(monkeypatch):
    def chosen(dims, dtype=torch.float32, is_hadamard=False):
        return select(torch.device("cuda"), dtype, dims, is_hadamard)

    for name in "triton", "cuda":
        monkeypatch.setattr(f"genfast.backends.gpu.{name}._problem", lambda *_: None)
    assert [chosen(2), chosen(8), chosen(2, torch.float64)] == ["cuda", "triton", "reference"]
    with genfast.backend("cuda"), pytest.raises(RuntimeError, match="d up to 32"):
        chosen(33)
    assert [chosen(d, is_hadamard=True) for d in (2, 4096, 4097)] == [
        "triton",
        "triton",
        "reference",
    ]
    monkeypatch.setattr("genfast.backends.gpu.triton._problem", lambda *_: "not installed")
    assert [chosen(32), chosen(33)] == ["cuda", "reference"]


def test_the_interpreter_is_never_chosen_unasked(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setattr("genfast.backends.cpu._IMPORT_PROBLEM", "not built")
    assert select(torch.device("cpu"), torch.float32, 2) == "reference"


class _Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.seen.add(function)
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("dims", [2, 40])
def test_no_operator_needs_a_value_on_the_host(dims, interpreter):
    pool, backend = make_inputs(20, dims, 30), BACKENDS["triton"]
    p = Projection(pool["x"], pool["freq"], pool["scale"])
    with _Operators() as operators:
        backend.features_backward(
            p, pool["offsets"], 1.0, backend.features(p, pool["offsets"], 1.0), [True] * 4
        )
        for weight in pool["narrow"], pool["wide"]:
            backend.contract(p, weight, torch.ones(20, weight.shape[1]), [True] * 5)
        for target in None, pool["target"]:
            loss = Loss(pool["center"], pool["radius_sq"], target, 1.0, True, False)
            backend.enclosing_loss(p, loss, [True] * 6)
        backend.signs(
            p.x[None], Planes(p.freq[None], pool["offsets"][None]), torch.empty(1, 20, 30)
        )
    waiting = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    # Indexing is tagged for the sake of masks; ours takes integers.
    found = {op for op in operators.seen if waiting & set(op.tags)}
    assert found == {torch.ops.aten.index.Tensor}


def test_many_weights_across_several_blocks(interpreter, monkeypatch):
    monkeypatch.setattr("genfast.backends.gpu.blocks._BLOCK_PHASES", 600)
    monkeypatch.setattr("genfast.backends.protocol._LEAST_TILE_COLUMNS", 20)
    assert_accurate(CASES["dot_19"], CASES["dot_19"].inputs(make_inputs(70, 3, 50)))


@each_case("hinge", "generator")
def test_a_scratch_budget_too_small_for_splitting(case, interpreter, monkeypatch):
    monkeypatch.setattr("genfast.backends.gpu.sweeps.SCRATCH_BYTES", 1)
    assert_accurate(case, case.inputs(make_inputs(300, 40, 200)))


def test_triton_refuses_float64(interpreter):
    with pytest.raises(RuntimeError, match="no float64"):
        F.fourier_features(torch.ones(1, 1).double(), torch.ones(1, 1), 1.0)


@pytest.mark.slow
@has_triton
@needs("make", "cmake", "ninja")
def test_rehearsal_of_the_gpu_check(tmp_path):
    run("make", "gpu-check", f"PYTHON={sys.executable}", f"OUT={tmp_path}", "ARGS=--rehearse")
    steps = {
        step["step"]: step for step in json.loads((tmp_path / "report.json").read_text())["steps"]
    }
    assert all(
        steps[name]["table"]
        for name in ("speed", "signs", "memory", "crossover", "tiles", "training")
    )
    assert "say nothing about a GPU" in (tmp_path / "report.md").read_text()


def test_a_step_of_the_gpu_check_that_goes_wrong_keeps_what_it_printed():
    def outcome(*command):
        result = check.run(check.Step("step", list(command), 3), time.monotonic() + 60)
        return result["outcome"].split(":")[0], result["table"]

    printing = """echo '{"ms": 1}';"""
    assert outcome("sh", "-c", printing + "exit 1") == ("failed", [{"ms": 1}])
    assert outcome("sh", "-c", printing + "sleep 60") == ("ran out of time", [{"ms": 1}])
    assert outcome("no-such-program") == ("could not start", [])
