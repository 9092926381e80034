"""Results and gradients by transforms, against the plain formulas."""

import math

import pytest
import torch
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import genfast
from genfast import functional as F
from genfast.backends.nufft import backend, costs
from tests.support import formulas, groups
from tests.support.accuracy import assert_accurate, error, evaluate
from tests.support.formulas import CASES, each_case, make_inputs

pytestmark = pytest.mark.usefixtures("slow_kernels")
SUMS = [name for name in CASES if name not in ("features", "cosines", "gram", "weighted_gram")]


@each_case(*SUMS)
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((301, 1, 77), torch.float32),
        ((77, 2, 301), torch.float32),
        ((203, 3, 199), torch.float32),
        ((203, 2, 99), torch.float64),
    ],
    ids=str,
)
def test_every_sum_keeps_the_accuracy_rule(case, shape, dtype, plans):
    assert_accurate(case, case.inputs(make_inputs(*shape, dtype=dtype)), few=3)
    assert plans


@each_case("dot_3", "sum_2", "generator")
def test_each_gradient_can_be_wanted_alone(case, plans):
    inputs = case.inputs(make_inputs(150, 2, 90))
    for name in inputs:
        assert_accurate(case, inputs, [name], few=3)
    assert plans


@each_case("dot_3", "sum_2", "generator")
def test_a_dispatch_mode_changes_nothing(case, plans):
    """The first call of compiled code runs under one."""
    inputs = case.inputs(make_inputs(150, 2, 90))
    expected = evaluate(case.ours, inputs)
    plans.clear()
    with FlopCounterMode(display=False):
        assert_close(evaluate(case.ours, inputs), expected, rtol=0, atol=0)
    assert plans


@pytest.mark.parametrize("dims", [1, 2, 3])
@pytest.mark.parametrize("scale", [1, 5])
@pytest.mark.parametrize("upsampling", backend.CpuWithFinufft.rates.upsamplings)
def test_points_in_the_corners_of_their_boxes(dims, scale, upsampling, plans, monkeypatch):
    """A transform's error is largest there, and plain PyTorch has exact phases."""
    rates = backend.CpuWithFinufft.rates._replace(upsamplings=(upsampling,))
    monkeypatch.setattr(backend.CpuWithFinufft, "rates", rates)
    pool = make_inputs(400, dims, 300)
    pool["x"].sign_(), pool["freq"].sign_(), pool["scale"].fill_(scale)
    for case in CASES["dot"], CASES["sum_2"]:
        assert_accurate(case, case.inputs(pool), ["x", "freq"])
    assert plans


@pytest.mark.parametrize("name", groups.CASES)
def test_large_groups_take_transforms_one_by_one(name, plans):
    case = groups.CASES[name]
    assert_accurate(case, case.inputs(groups.make_groups(3, 40, 2, 50)), few=8)
    assert plans or name.startswith(("features", "cosines", "harmonics"))


@each_case("dot", "sum_2", "generator", "mmd")
def test_second_derivatives(case, plans):
    inputs = case.inputs(make_inputs(90, 2, 70, dtype=torch.float64))

    def second(function):
        leaves = {name: t.clone().requires_grad_() for name, t in inputs.items()}
        first = torch.autograd.grad(
            function(**leaves).square().sum(), leaves["x"], create_graph=True
        )
        plans.clear()
        return torch.autograd.grad(first[0].square().sum(), [*leaves.values()], allow_unused=True)

    exact = second(case.plain)
    for found, expected in zip(second(case.ours), exact, strict=True):
        assert error(found, expected) < 1e-10
    assert plans


@each_case("dot_3", "sum_2", "generator")
@pytest.mark.parametrize("rows", [700, 300])
def test_far_rows_and_a_heavy_tail_go_to_the_direct_kernels(case, rows, plans, monkeypatch):
    monkeypatch.setattr(backend.CpuWithFinufft, "slowdown", lambda *_: 500)
    freq = torch.randn(1000 - rows, 2, dtype=torch.float64)
    freq[[5, 77]] *= 1e5
    pool = make_inputs(rows, 2, len(freq), dtype=torch.float64, freq=freq)
    pool["x"][3, 1] = 3e4
    exact = evaluate(case.plain, case.inputs(pool))
    for name, found in evaluate(case.ours, case.inputs(pool)).items():
        assert error(found, exact[name]) < 1e-6, name  # Phases of 1e9 are rounded.
    assert plans
    assert max(points.abs().max() for plan in plans for points in plan[:2]) < 100


@each_case("dot_3", "sum_2", "generator")
@pytest.mark.parametrize("rows", [300, 100])
def test_a_grid_beyond_the_budget_is_cut_into_slabs(case, rows, plans, monkeypatch):
    monkeypatch.setattr(costs, "GRID_BYTES", 400_000)
    costs._best_for_steps.cache_clear()
    pool = make_inputs(rows, 1, 400 - rows, dtype=torch.float64)
    pool["scale"] *= 600
    plans.clear()
    case.ours(**case.inputs(pool))
    assert len(plans) > 2
    assert_accurate(case, case.inputs(pool))
    costs._best_for_steps.cache_clear()


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_weights_that_nearly_cancel(dims, plans):
    """A ridge regression's do, and then no absolute allowance helps."""
    x, freq = torch.randn(1500, dims), torch.randn(200, dims)
    features, weight = formulas.fourier_features(x.double(), freq.double(), 1), torch.randn(400)
    gram = features.T @ features
    weight = weight - torch.linalg.solve(gram + 1e-4 * torch.eye(400), gram @ weight.double())
    inputs = {"x": x, "freq": freq, "scale": torch.ones(dims), "weight": weight.float()}
    exact = evaluate(CASES["dot"].plain, inputs, ["x"], torch.float64)
    ours, plain = (evaluate(each, inputs, ["x"]) for each in (F.feature_dot, formulas.feature_dot))
    for name in exact:
        assert error(ours[name], exact[name]) < error(plain[name], exact[name]) > 5e-6
    assert plans


@pytest.mark.parametrize("scale", [1e-2, 1e-4, 1e-9])
def test_tiny_sines_keep_their_digits(scale, plans):
    pool = make_inputs(300, 2, 200)
    pool["scale"] *= scale
    pool["vector"][:200] = 0
    plans.clear()
    assert_accurate(CASES["dot"], CASES["dot"].inputs(pool), ["x"])
    assert bool(plans) == (scale > 1e-6)


@pytest.mark.parametrize(
    "change",
    [
        lambda pool: pool["x"].fill_(2),
        lambda pool: pool["x"][:, 1].zero_(),
        lambda pool: pool["x"].add_(1e4),
        lambda pool: pool["freq"].add_(40),
        lambda pool: pool["freq"][:, 0].mul_(1e-310),
        lambda pool: (pool["x"].mul_(1e200), pool["freq"].mul_(1e-200)),
        lambda pool: pool["scale"].mul_(torch.tensor([-1, 0])),
    ],
)
def test_boxes_that_are_flat_or_far_from_the_origin(change, plans):
    change(pool := make_inputs(300, 2, 200, dtype=torch.float64))
    plans.clear()
    for case in CASES["dot"], CASES["sum_2"]:
        assert_accurate(case, case.inputs(pool), [])
    assert plans


@each_case("dot_3", "sum_2", "hinge", "hinge_none", "generator")
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_values_that_are_not_finite_reach_the_same_results(case, value, plans):
    for name in case.inputs(pool := make_inputs(600, 2, 500)):
        inputs = {key: t.clone() for key, t in case.inputs(pool).items()}
        inputs[name].view(-1)[inputs[name].numel() // 3] = value
        with genfast.backend("cpu"):
            direct = evaluate(case.ours, inputs)
        plans.clear()
        assert_close(evaluate(case.ours, inputs), direct, rtol=1e-3, atol=1e-3, equal_nan=True)
        assert plans or name not in ("x", "freq")
        assert all(points.isfinite().all() for plan in plans for points in plan[:2])
