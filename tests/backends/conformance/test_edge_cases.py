import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

import genfast
from genfast import functional as F
from tests.support.accuracy import evaluate
from tests.support.formulas import CASES, each_case, make_inputs
from tests.support.worked_examples import unit_circle


@each_case()
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("dims", [2, 70])
def test_a_non_finite_row_spoils_itself_and_the_loss(case, bad, dims, target):
    inputs = case.inputs(make_inputs(20, target.dims(dims), 30, device=target.device))
    inputs["x"][7, 1] = bad
    ours, plain = evaluate(case.ours, inputs, ["x"]), evaluate(case.plain, inputs, ["x"])
    assert ours["result"].isnan().any()
    assert_close(ours, plain, equal_nan=True, rtol=1e-4, atol=1e-4)


@each_case("hinge", "generator")
@pytest.mark.parametrize("key", ["freq", "scale", "center", "radius_sq"])
def test_nan_in_the_ball_is_not_swallowed(case, key, device):
    inputs = case.inputs(make_inputs(20, 2, 30, device=device, outside=0))
    inputs[key].view(-1)[0] = math.nan
    assert case.ours(**inputs).isnan()


def test_a_nan_row_of_weight_zero_still_spoils_the_mean(device):
    x = torch.tensor([[0.0], [math.nan]], device=device)
    weights = torch.tensor([1.0, 0.0], device=device)
    assert F.mean_embedding(x, **unit_circle(device), weights=weights).isnan().all()


@each_case(*(name for name in CASES if name not in ("generator", "mmd")))
@pytest.mark.needs_no_kernel
def test_no_rows(case, device):
    pool = make_inputs(2, 3, 8, device=device)
    inputs = case.inputs(pool | {key: pool[key][:0] for key in ("x", "weights", "values")})
    wanted = [key for key in inputs if key not in ("y", "target")]
    ours = evaluate(case.ours, inputs, wanted)
    assert_close(ours.pop("result"), case.plain(**inputs), equal_nan=True)
    if case.function != "mmd_loss":  # whose NaN reaches freq and scale through y
        assert_close(ours, {key: torch.zeros_like(inputs[key]) for key in wanted})


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_slope_on_the_sphere_is_zero(reduction, device):
    x = torch.tensor([[0.5]], device=device)
    center = torch.zeros(2, device=device, requires_grad=True)
    radius_sq = torch.ones((), device=device, requires_grad=True)
    loss = F.ball_hinge_loss(
        x, **unit_circle(device), center=center, radius_sq=radius_sq, reduction=reduction
    )
    loss.backward()
    assert [loss.item(), radius_sq.grad.item(), *center.grad.tolist()] == [0, 0, 0, 0]


@pytest.mark.parametrize("size", [1e-30, 1e-3, 1e12])
def test_centres_of_any_size(size, device):
    pool = make_inputs(20, 2, 30, device=device)
    inputs = CASES["distance"].inputs({**pool, "center": pool["center"] * size})
    assert_close(CASES["distance"].ours(**inputs), CASES["distance"].plain(**inputs))


@each_case("features", "dot", "hinge", "generator")
def test_identical_bits_on_every_run(case, target):
    inputs = case.inputs(make_inputs(4097, 3, 130, device=target.device))
    first = evaluate(case.ours, inputs)
    for _ in range(1 if target.emulated else 19):
        assert_close(evaluate(case.ours, inputs), first, rtol=0, atol=0)


def test_several_python_threads(target):
    if target.backend == "triton" and target.emulated:
        pytest.skip("Triton's interpreter keeps its state in globals")
    case = CASES["generator"]
    problems = [
        case.inputs(make_inputs(200, 5, 400, device=target.device, seed=i)) for i in range(8)
    ]

    def solve(inputs):
        with genfast.backend(target.backend):
            return evaluate(case.ours, inputs)

    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(solve, problems)), [solve(inputs) for inputs in problems])


def test_a_lazily_negated_view(device):
    x = torch.tensor([[1j]], device=device).conj().imag.requires_grad_()
    assert F.fourier_features(x, **unit_circle(device))[0, 1].item() == pytest.approx(math.sin(-1))
