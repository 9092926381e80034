"""The Python around the GPU kernels, on Triton's interpreter."""

import functools
import types
import warnings

import pytest
import torch
from torch.testing import assert_close

import genfast
from genfast import functional as F
from genfast.backends import select
from genfast.backends.gpu import cuda, probes, triton
from tests.support.accuracy import assert_accurate, evaluate
from tests.support.formulas import CASES, each_case, make_inputs
from tests.support.programs import has_triton


@pytest.mark.filterwarnings("ignore:genfast cannot use")
def test_the_choice_for_gpu_tensors(monkeypatch):
    def chosen(dims, dtype=torch.float32, kind="dense"):
        return select(torch.device("cuda"), dtype, dims, kind)

    for name in "triton", "cuda":
        monkeypatch.setattr(f"genfast.backends.gpu.{name}._problem", lambda *_: None)
    assert [chosen(2), chosen(8), chosen(2, torch.float64)] == ["cuda", "triton", "reference"]
    with genfast.backend("cuda"), pytest.raises(RuntimeError, match="d up to 32"):
        chosen(33)
    assert [chosen(d, kind="hadamard") for d in (2, 4096, 4097)] == [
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


@has_triton
@pytest.mark.parametrize(
    ("capability", "compiler", "advice"),
    [((7, 5), "sh", "On a T4, the cuda back end"), ((9, 0), "no-such-cc", "Install gcc")],
)
def test_a_missing_piece_is_named_once(capability, compiler, advice, monkeypatch):
    def no_extension():
        raise ModuleNotFoundError

    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capability)
    monkeypatch.setenv("CC", compiler)
    monkeypatch.setattr(cuda, "_extension", no_extension)
    # Past the caches, which keep their answers for the real machine.
    for module in cuda, triton:
        monkeypatch.setattr(module, "_problem", module._problem.probe)
    once = functools.cache(probes.warn_once.probe)
    monkeypatch.setattr("genfast.backends.gpu.backend.warn_once", once)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        assert select(torch.device("cuda"), torch.float64, 2) == "reference"
        assert not seen
        for dims in 40, 40, 2, 3:
            assert select(torch.device("cuda"), torch.float32, dims) == "reference"
    first, second = (str(warning.message) for warning in seen)
    assert advice in first
    assert "Put nvcc" in second


@has_triton
def test_a_triton_that_cannot_start_is_passed_over(monkeypatch):
    def fail():
        raise RuntimeError("Python.h: No such file")

    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (9, 0))
    monkeypatch.setenv("CC", "sh")
    driver = types.SimpleNamespace(active=types.SimpleNamespace(get_current_target=fail))
    monkeypatch.setattr("triton.runtime.driver", driver)
    assert "python3-dev" in triton._problem.probe("cuda", 0, False)


def test_many_weights_across_several_blocks(triton_interpreter, monkeypatch):
    monkeypatch.setattr("genfast.backends.blocks._CPU_PHASES", 600)
    monkeypatch.setattr("genfast.backends.protocol._LEAST_TILE_COLUMNS", 20)
    assert_accurate(CASES["dot_19"], CASES["dot_19"].inputs(make_inputs(70, 3, 50)))


@each_case("hinge", "generator")
@pytest.mark.parametrize("dims", [1, 20])
def test_a_scratch_budget_too_small_for_splitting(case, dims, emulated, monkeypatch):
    monkeypatch.setattr("genfast.backends.gpu.sweeps.SCRATCH_BYTES", 1)
    assert_accurate(case, case.inputs(make_inputs(140, dims, 130)))


@each_case("generator", "cosines")
@pytest.mark.parametrize("dims", [3, 40])
def test_products_of_bfloat16_pieces(case, dims, triton_interpreter, monkeypatch):
    """A GPU's way, which is too slow for the interpreter to take in the conformance tests."""
    monkeypatch.setattr("genfast.backends.gpu.triton_launch._FULL_PRECISION", "bf16x6")
    assert_accurate(case, case.inputs(make_inputs(20, dims, 30)))


def test_the_order_of_programs_changes_no_bit(emulated, monkeypatch):
    """The CUDA emulation reverses the order at each launch, and this step has seven."""
    case = CASES["generator"]
    inputs = case.inputs(make_inputs(300, 20, 70))
    expected = evaluate(case.ours, inputs)
    if emulated == "triton":
        from triton.runtime.interpreter import interpreter_builder as builder

        go_to = builder.set_grid_idx
        monkeypatch.setattr(
            builder, "set_grid_idx", lambda x, y, z: go_to(builder.grid_dim[0] - 1 - x, y, z)
        )
    assert_close(evaluate(case.ours, inputs), expected, rtol=0, atol=0)


@each_case("hinge", "generator")
@pytest.mark.kernels
def test_more_rows_than_are_listed_at_a_time(case, emulated):
    assert_accurate(case, case.inputs(make_inputs(4200, 17, 5)), ["x", "scale", "center"])


def test_triton_refuses_float64(triton_interpreter):
    with pytest.raises(RuntimeError, match="no float64"):
        F.fourier_features(torch.ones(1, 1).double(), torch.ones(1, 1), 1.0)
