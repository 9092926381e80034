"""The Python around the GPU kernels, on Triton's interpreter."""

import functools
import types
import warnings

import pytest
import torch
from torch.testing import assert_close

import genfast
from genfast import functional as F
from genfast.backends import BACKENDS, select
from genfast.backends.gpu import cuda, probes, triton
from genfast.backends.protocol import Projection
from tests.support import groups
from tests.support.accuracy import assert_accurate, error, evaluate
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


@groups.each_grouped_case("cosines", "dot_own_freq", "sum_2", "mean")
@pytest.mark.parametrize(("processors", "dims"), [(1, 3), (3, 20)])
def test_groups_of_several_blocks(case, processors, dims, emulated, monkeypatch):
    """Splits of a shared gradient start and end within groups."""
    monkeypatch.setattr("genfast.backends.gpu.sweeps._processors", lambda device: processors)
    assert_accurate(case, case.inputs(groups.make_groups(2, 131, dims, 130)))


@pytest.mark.parametrize("harmonics", [1, 16, 35])
def test_any_number_of_harmonics_of_phases_near_0_and_pi(harmonics, emulated):
    """There a plainer recurrence would lose digits. The phases are exact."""
    x = (torch.arange(-3, 4)[:, None] * torch.pi + torch.randn(7, 5) / 100).view(1, -1, 1)
    p = Projection(x, torch.tensor([[1.0], [2.0]]), torch.ones(1))
    weight, wanted = torch.randn(1, 4, harmonics), [True, False, False, True]
    found = BACKENDS[emulated].harmonic_means(p, harmonics, weight, wanted)
    wide = Projection(*(t.double() for t in p))
    exact = BACKENDS["reference"].harmonic_means(wide, harmonics, weight.double(), wanted)
    assert max(error(found[n], exact[n]) for n in (0, 3)) < 1e-6


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16], ids=str)
def test_mixed_precision_rounds_both_operands_to_nearest(half, triton_interpreter):
    x, freq = torch.randn(20, 64) / 8, torch.randn(30, 64)
    expected = F.mean_embedding(x.to(half).float(), freq.to(half).float(), 1.0)
    with torch.autocast("cpu", half):
        assert_close(F.mean_embedding(x, freq, 1.0), expected, rtol=0, atol=2e-7)


@pytest.mark.parametrize(
    ("half", "dims", "x_sizes", "freq_sizes"),
    [
        (torch.bfloat16, 63, (1, 1), (1, 1)),
        (torch.bfloat16, 64, (4, 4), (4, 4)),
        (torch.bfloat16, 64, (12, 0.01), (12, 0.01)),
        (torch.float16, 64, (1e5, 1e5), (1e-6, 1e-6)),
    ],
    ids=["narrow", "large phases", "one large coordinate", "out of range"],
)
def test_what_mixed_precision_does_not_round(half, dims, x_sizes, freq_sizes, triton_interpreter):
    """The sizes are those of the first coordinate, and of the others."""
    inputs = {
        name: torch.randn(20, dims) * torch.tensor([first] + [others] * (dims - 1))
        for name, (first, others) in {"x": x_sizes, "freq": freq_sizes}.items()
    }
    mean = functools.partial(F.mean_embedding, scale=1.0)
    expected = evaluate(mean, inputs)
    with torch.autocast("cpu", half):
        assert_close(evaluate(mean, inputs), expected, rtol=0, atol=0)


@pytest.mark.parametrize("factor", [1e-12, 1e12])
def test_float16_loses_no_gradient_to_its_range(factor, triton_interpreter):
    def mean(x, freq):
        return F.mean_embedding(x, freq, 0.1) * factor

    inputs = {"x": torch.randn(20, 64), "freq": torch.randn(30, 64)}
    expected = evaluate(mean, inputs)
    with torch.autocast("cpu", torch.float16):
        found = evaluate(mean, inputs)
    assert all(1e-5 < error(found[key], expected[key]) < 1e-3 for key in inputs)


@pytest.mark.parametrize("grouped", [False, True])
def test_the_order_of_programs_changes_no_bit(grouped, emulated, monkeypatch):
    """The CUDA emulation reverses the order at each launch, and these steps have seven."""
    case = groups.CASES["sum_own_x"] if grouped else CASES["generator"]
    inputs = case.inputs(groups.make_groups(9, 20, 3, 30) if grouped else make_inputs(300, 20, 70))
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
