"""Under autocast, and for half-precision arguments."""

import math

import pytest
import torch
from torch.testing import assert_close

from genfast import functional as F
from genfast.backends import BACKENDS
from genfast.nn import FourierFeatures, FourierLinear
from tests.support.accuracy import error, evaluate
from tests.support.formulas import each_case, make_inputs
from tests.support.groups import each_grouped_case, make_groups
from tests.support.worked_examples import unit_circle

each_half = pytest.mark.parametrize("half", [torch.bfloat16, torch.float16], ids=str)
_LIKE_A_PRODUCT = "fourier_features", "cosine_features", "feature_dot", "feature_sum"


def _under_autocast(function, device, half):
    def run(**inputs):
        with torch.autocast(device, half):
            return function(**inputs)

    return run


def _assert_no_worse_than_plain(ours, plain, inputs, device, half):
    """Returns our result. One number's error is a matter of chance, and only has to be small."""
    exact = evaluate(plain, inputs, dtype=torch.float64)
    found, theirs = (evaluate(_under_autocast(f, device, half), inputs) for f in (ours, plain))
    for key, value in found.items():
        by_chance = torch.finfo(half).eps if value.numel() == 1 else 0
        assert error(value, exact[key]) <= max(error(theirs[key], exact[key]), by_chance), key
    return found["result"]


@each_case()
@each_half
@pytest.mark.parametrize("size", [(20, 8, 30), (70, 67, 97), (101, 131, 50), (17, 270, 7)], ids=str)
def test_the_error_is_at_most_plain_pytorchs(case, half, size, target):
    if target.emulated and (half, size) != (torch.bfloat16, (70, 67, 97)):
        pytest.skip("too slow when emulated")
    rows, dims, count = size
    # Rounding would move rows across the sphere, which is no error of the arithmetic.
    pool = make_inputs(rows, target.dims(dims), count, device=target.device, outside=1)
    result = _assert_no_worse_than_plain(
        case.ours, case.plain, case.inputs(pool), target.device, half
    )
    assert result.dtype == (half if case.function in _LIKE_A_PRODUCT else torch.float32)


@each_grouped_case("cosines", "dot_own_x", "dot_19", "sum_2", "mean", "matching", "harmonics")
def test_groups(case, target):
    inputs = case.inputs(make_groups(9, 17, target.dims(79), 50, device=target.device))
    _assert_no_worse_than_plain(case.ours, case.plain, inputs, target.device, torch.bfloat16)


@each_half
@pytest.mark.parametrize("options", [{}, {"cosine_only": True}, {"normalize": False}], ids=str)
@pytest.mark.parametrize(("rows", "outputs"), [(3, 5), (70, 3), (70, 200)])
def test_a_linear_layer(half, options, rows, outputs, target):
    dims = target.dims(130)
    features = FourierFeatures(dims, 40, scale=0.2, seed=0, **options)
    layer = FourierLinear(features, outputs, seed=0, device=target.device)
    state = {"x": torch.randn(rows, dims, device=target.device), **dict(layer.named_parameters())}

    def ours(x, **parameters):
        return torch.func.functional_call(layer, parameters, x)

    def plain(x, weight, bias):
        phases = (x * layer.features.scale) @ layer.features.freq.to(x).T
        if features.cosine_only:
            found = (phases + layer.features.offsets).cos() * math.sqrt(2 / 40)
        else:
            found = torch.cat([phases.cos(), phases.sin()], 1)
            found = found / math.sqrt(40) if features.normalize else found
        return torch.nn.functional.linear(found, weight, bias)

    assert _assert_no_worse_than_plain(ours, plain, state, target.device, half).dtype == half
    with torch.no_grad(), torch.autocast(target.device, half):
        assert layer(state["x"]).dtype == half


def test_phases_stay_in_float32(device):
    with torch.autocast(device, dtype=torch.bfloat16):
        features = F.fourier_features(torch.tensor([[257.0]], device=device), **unit_circle(device))
    assert features[0, 0].item() == pytest.approx(math.cos(257), abs=2**-9)


def test_wide_phases_stay_in_float32(target):
    """Operands that bfloat16 holds exactly, and phases that it does not."""
    x, freq = (torch.randn(n, target.dims(64), device=target.device).bfloat16() for n in (40, 70))
    expected = F.mean_embedding(x.float(), freq.float(), 1.0)
    with torch.autocast(target.device, torch.bfloat16):
        assert_close(F.mean_embedding(x.float(), freq.float(), 1.0), expected, rtol=0, atol=1e-6)


def test_rows_far_from_the_origin_are_not_rounded(target):
    x, freq = (torch.randn(n, target.dims(64), device=target.device) for n in (40, 70))
    expected = F.mean_embedding(x + 100, freq, 1.0)
    with torch.autocast(target.device, torch.bfloat16):
        assert_close(F.mean_embedding(x + 100, freq, 1.0), expected)


@pytest.mark.float64
@each_case("features", "dot_3", "generator")
def test_float64_is_left_alone(case, device):
    inputs = case.inputs(make_inputs(70, 40, 30, dtype=torch.float64, device=device))
    found = evaluate(_under_autocast(case.ours, device, torch.bfloat16), inputs)
    assert_close(found, evaluate(case.ours, inputs), rtol=0, atol=0)


@each_case("features", "dot_3", "mean", "distance")
@pytest.mark.parametrize("cause", ["autocast", "arguments"])
def test_both_passes_take_the_twin_of_the_back_end(case, cause, target, monkeypatch):
    for kernel in "features", "features_backward", "contract", "ball_distance_sq":
        monkeypatch.setattr(BACKENDS[target.backend], kernel, None)
    inputs = case.inputs(make_inputs(20, 8, 30, device=target.device))
    if cause == "autocast":
        found = evaluate(_under_autocast(case.ours, target.device, torch.bfloat16), inputs)
    else:
        found = evaluate(case.ours, inputs, dtype=torch.bfloat16)
    assert error(found["x"], evaluate(case.plain, inputs, dtype=torch.float64)["x"]) < 0.05


@each_case("features", "dot_3", "mmd")
def test_compiled(case, device):
    inputs = case.inputs(make_inputs(20, 8, 30, device=device))
    torch.compiler.reset()
    compiled = torch.compile(case.ours, fullgraph=True, backend="aot_eager")
    found, expected = (
        evaluate(_under_autocast(f, device, torch.bfloat16), inputs) for f in (compiled, case.ours)
    )
    assert_close(found, expected)
