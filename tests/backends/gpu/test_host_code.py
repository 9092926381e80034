"""The Python around the GPU kernels, on Triton's interpreter."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import genfast
from genfast import functional as F
from genfast.backends import BACKENDS, select
from genfast.backends.loss import Loss
from genfast.backends.protocol import Planes, Projection
from tests.support.accuracy import assert_accurate
from tests.support.formulas import CASES, each_case, make_inputs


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


class _Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.seen.add(function)
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("dims", [2, 40])
def test_no_operator_needs_a_value_on_the_host(dims, triton_interpreter):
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


def test_many_weights_across_several_blocks(triton_interpreter, monkeypatch):
    monkeypatch.setattr("genfast.backends.gpu.backend._BLOCK_PHASES", 600)
    monkeypatch.setattr("genfast.backends.protocol._LEAST_TILE_COLUMNS", 20)
    assert_accurate(CASES["dot_19"], CASES["dot_19"].inputs(make_inputs(70, 3, 50)))


@each_case("hinge", "generator")
def test_a_scratch_budget_too_small_for_splitting(case, triton_interpreter, monkeypatch):
    monkeypatch.setattr("genfast.backends.gpu.sweeps.SCRATCH_BYTES", 1)
    assert_accurate(case, case.inputs(make_inputs(300, 40, 200)))


def test_triton_refuses_float64(triton_interpreter):
    with pytest.raises(RuntimeError, match="no float64"):
        F.fourier_features(torch.ones(1, 1).double(), torch.ones(1, 1), 1.0)
