"""Sums that are computed as matrix products with blocks of features."""

import contextlib

import pytest
import torch

from genfast import HadamardFrequencies
from genfast.backends import BACKENDS
from genfast.functional._sums import COSINE_DOT
from genfast.ops.sums import FEATURE_DOT
from tests.support import formulas
from tests.support.accuracy import assert_accurate, error, evaluate
from tests.support.formulas import CASES, Case, dense, make_inputs


class _CosineDot(Case):
    def ours(self, **inputs):
        inputs |= {"freq": self.hadamard} if self.hadamard else {}
        return COSINE_DOT(*(inputs[name] for name in COSINE_DOT.names))


def _cosine_dot(x, freq, scale, offsets, weight):
    return formulas.cosine_features(x, freq, scale, offsets) @ weight


def _case(name, hadamard=None):
    if name == "cosines":
        return _CosineDot(_cosine_dot, {"offsets": "offsets", "weight": "half"}, hadamard=hadamard)
    return Case(CASES[name].formula, CASES[name].extra, hadamard=hadamard)


def _inputs(case, rows, device):
    pool = make_inputs(rows, 5, 70, device=device, freq=case.hadamard and dense(case.hadamard))
    pool["wide"] = pool["wide"].T.contiguous().T
    return case.inputs(pool | {"half": pool["wide"][:70]})


@pytest.fixture(autouse=True)
def _in_blocks(target, monkeypatch):
    monkeypatch.setattr(BACKENDS[target.backend], "prefers_blocks", lambda *_: True)


each_sum = pytest.mark.parametrize("name", ["dot_19", "sum_2", "cosines"])


@each_sum
@pytest.mark.parametrize("split", ["whole", "tiles", "wide tiles", "hadamard tiles"])
def test_accuracy(name, split, target, monkeypatch):
    if split == "hadamard tiles" and target.backend == "cuda":
        pytest.skip("no Hadamard kernels")
    if split == "wide tiles":
        monkeypatch.setattr("genfast.backends.blocks.WIDE", 5)
    if split != "whole":
        monkeypatch.setattr("genfast.backends.blocks._CPU_PHASES", 400)
        monkeypatch.setattr("genfast.backends.blocks._GPU_PHASES", 400)
        monkeypatch.setattr("genfast.backends.protocol._LEAST_TILE_COLUMNS", 40)
    hadamard = HadamardFrequencies(5, 70, seed=0).to(target.device)
    case = _case(name, hadamard if "hadamard" in split else None)
    assert_accurate(case, _inputs(case, 13, target.device))


@pytest.mark.parametrize("wanted", [None, ["offsets"], ["weight"], ["x"]], ids=str)
def test_cosines_in_the_fused_kernel(wanted, target, monkeypatch):
    monkeypatch.setattr(BACKENDS[target.backend], "prefers_blocks", lambda *_: False)
    inputs = _inputs(case := _case("cosines"), 13, target.device)
    assert_accurate(case, inputs | {"weight": inputs["weight"][:, :2]}, wanted)


@pytest.mark.parametrize("wanted", [["x"], ["weight"], ["x", "freq", "scale", "weight"]], ids=str)
def test_features_that_are_kept_change_no_bit(wanted, target, monkeypatch):
    if target.backend != "cpu":
        pytest.skip("only the cpu back end keeps them")
    inputs = CASES["dot_3"].inputs(make_inputs(9, 130, 20))
    assert_accurate(CASES["dot_3"], inputs, wanted)
    calls, features = [], BACKENDS["cpu"].features
    monkeypatch.setattr(BACKENDS["cpu"], "features", lambda *a: calls.append(1) or features(*a))
    leaves = [inputs[key].requires_grad_() for key in wanted]
    total = CASES["dot_3"].ours(**inputs).square().sum()
    first = torch.autograd.grad(total, leaves, retain_graph=True)
    assert len(calls) == 1
    torch.testing.assert_close(torch.autograd.grad(total, leaves), first, rtol=0, atol=0)
    assert len(calls) == 2


@each_sum
def test_no_rows(name, device):
    inputs = _inputs(case := _case(name), 3, device)
    inputs |= {key: inputs[key][:0] for key in {"x", "values"} & inputs.keys()}
    torch.testing.assert_close(evaluate(case.ours, inputs), evaluate(case.plain, inputs))


@contextlib.contextmanager
def _low_precision():
    torch.set_float32_matmul_precision("medium")
    try:
        yield
        assert torch.get_float32_matmul_precision() == "medium"
        assert torch.backends.mkldnn.matmul.fp32_precision == "bf16"
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("name", ["dot_19", "sum_2", "cosines", "gram"])
def test_torchs_setting_is_untouched_and_bfloat16_is_not_used(name, target, device, monkeypatch):
    if target.backend == "reference" or device != "cpu":
        pytest.skip("its own products follow torch's setting")
    monkeypatch.setattr("genfast._utils.matmul._SIDE", 33)
    inputs = _inputs(case := _case(name), 40, device)
    expected = evaluate(case.ours, inputs)
    # Not every processor has products of lower precision, so look at the operands too.
    seen = set()

    def watched(product):
        def call(first, *args, **kwargs):
            seen.add((first.dtype, torch.backends.mkldnn.matmul.fp32_precision))
            return product(first, *args, **kwargs)

        return call

    for method in "addmm_", "__matmul__":
        monkeypatch.setattr(torch.Tensor, method, watched(getattr(torch.Tensor, method)))
    with _low_precision():
        found = evaluate(case.ours, inputs)
    assert seen == {(torch.float64, "bf16")}
    assert max(error(found[key], expected[key].double()) for key in expected) < 1e-6


@pytest.mark.parametrize("name", ["dot_19", "cosines"])
def test_a_transposed_weight_is_not_copied(name, device):
    inputs = _inputs(case := _case(name), 3, device)
    weight = inputs["weight"] = inputs["weight"].T.contiguous().T.requires_grad_()
    with torch.profiler.profile(record_shapes=True) as profile:
        (grad,) = torch.autograd.grad(case.ours(**inputs).sum(), weight)
    copied = [event.input_shapes[0] for event in profile.events() if event.name == "aten::copy_"]
    assert not {tuple(weight.shape), tuple(weight.T.shape)} & set(map(tuple, copied))
    assert grad.stride() == weight.stride()


@pytest.mark.parametrize(("op", "name"), [(FEATURE_DOT, "dot_19"), (COSINE_DOT, "cosines")])
def test_the_operators_match_their_fakes(op, name, target):
    tensors = list(_inputs(_case(name), 3, target.device).values())
    arguments = tensors[-1].new_ones(3, 19), *tensors, [True] * len(tensors), target.backend
    torch.library.opcheck(op.backward_op, arguments, test_utils="test_faketensor")
