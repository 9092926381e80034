"""The CPU kernels choose cheaper routes for some inputs. None of them may change an answer."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from genfast import functional as F
from genfast.backends import cpu
from tests.support.accuracy import assert_accurate, evaluate
from tests.support.formulas import CASES, make_inputs

each_type = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


@pytest.fixture(params=cpu.INSTRUCTION_SETS, autouse=True)
def _instruction_set(request, monkeypatch, _clean_state):
    monkeypatch.setenv("GENFAST_CPU_ISA", request.param)
    torch.set_num_threads(2)


def _assert_same_rows_outside(x, freq, center, place):
    """With the sphere through one of the rows, as ball_distance_sq puts it."""
    distances = F.ball_distance_sq(x.detach(), freq, 1.0, center)
    radius_sq = distances.sort().values[place].clone().requires_grad_()
    loss = F.ball_hinge_loss(x.requires_grad_(), freq, 1.0, center, radius_sq, reduction="sum")
    on_x, on_radius = torch.autograd.grad(loss, (x, radius_sq))
    outside = distances > radius_sq
    assert -on_radius == outside.sum()
    assert not on_x[~outside].any()
    assert loss >= 0
    assert outside.any() or loss == 0


@each_type
@settings(max_examples=40)
@given(
    dims=st.sampled_from([1, 2, 4, 5, 33, 63]),
    count=st.sampled_from([1, 50, 777]),
    spread=st.sampled_from([1e-4, 1e-2, 1, 30, 1e3, 1e7]),
    length=st.sampled_from([0, 1e-20, 1e-3, 1, 1e6]),
    place=st.sampled_from([0, 150, 299]),
    threads=st.integers(1, 5),
)
def test_screening_puts_each_row_on_its_side(dtype, dims, count, spread, length, place, threads):
    torch.set_num_threads(threads)
    rng = torch.Generator().manual_seed(0)
    x, freq = (torch.randn(n, dims, generator=rng, dtype=dtype) for n in (300, count))
    center = F.mean_embedding(x[:9] * spread + 1, freq, 1.0) * length
    _assert_same_rows_outside(x * spread, freq, center, place)


@pytest.mark.parametrize("dims", [1, 8])
@pytest.mark.parametrize("offset", [0, 100, 600])
def test_screening_when_all_rough_cosines_err_alike(dims, offset):
    freq, center = torch.eye(dims)[:1].repeat(100, 1), torch.full((200,), -(200**-0.5))
    x = torch.zeros(8192, dims)
    x[:, 0] = offset + torch.linspace(0, 2 * math.pi, len(x))
    for place in range(0, len(x), 200):
        _assert_same_rows_outside(x, freq, center, place)


@each_type
@pytest.mark.parametrize("name", ["hinge", "generator"])
@pytest.mark.parametrize(("dims", "outside"), [(2, 0.1), (3, 1), (21, 0.5), (21, 0.8)])
def test_accuracy_with_enough_rows_to_screen_and_probe(name, dims, outside, dtype):
    case = CASES[name]
    assert_accurate(case, case.inputs(make_inputs(600, dims, 211, outside=outside, dtype=dtype)))


@pytest.mark.parametrize("name", ["hinge", "generator"])
@pytest.mark.parametrize("outside", [0.1, 1])
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_non_finite_row_is_not_screened_away(name, outside, bad):
    case = CASES[name]
    inputs = case.inputs(make_inputs(600, 2, 30, outside=outside))
    inputs["x"][7, 1] = bad
    ours, plain = (evaluate(f, inputs, ["x"]) for f in (case.ours, case.plain))
    assert ours["result"].isnan()
    torch.testing.assert_close(ours, plain, equal_nan=True, rtol=1e-4, atol=1e-4)


def test_a_misleading_sample_of_rows_costs_no_digits():
    """Only the evenly spaced rows are outside, and the hinge dwarfs the matching term."""
    rng = torch.Generator().manual_seed(0)
    x, freq = torch.randn(4096, 2, generator=rng) / 4, torch.randn(100, 2, generator=rng)
    center = F.mean_embedding(x, freq, 1.0)
    x[::256] += 3

    def gradient(weight):
        rows = x.clone().requires_grad_()
        loss = F.generator_loss(rows, freq, 1.0, center, 1.0, target=center, hinge_weight=weight)
        return torch.autograd.grad(loss, rows)[0].view(16, 256, 2)

    heavy, none = gradient(1e6), gradient(0.0)
    assert torch.equal(heavy[:, 1:], none[:, 1:])
    assert heavy[:, 0].norm() > 1e3 * none[:, 0].norm()


@each_type
@pytest.mark.parametrize("dims", [3, 5, 16, 27, 161, 700])
@pytest.mark.parametrize("count", [1, 2, 4, 139])
def test_a_row_has_the_same_result_alone_and_in_a_batch(count, dims, dtype):
    rng = torch.Generator().manual_seed(0)
    x, freq = (torch.randn(n, dims, generator=rng, dtype=dtype) for n in (75, count))
    # Every plane passes through the first row, so rounding decides its sides.
    offsets = -(freq @ x[0])
    for function in (
        lambda rows: F.fourier_features(rows, freq, 0.3),
        lambda rows: F.sign_projection(rows, freq, offsets),
        lambda rows: F.sign_projection(rows, freq, offsets, packed=True),
    ):
        whole = function(x)
        for rows in range(1, 11):
            assert torch.equal(function(x[:rows]), whole[:rows])


@each_type
@pytest.mark.parametrize("name", ["features", "cosines"])
@pytest.mark.parametrize(
    "shape",
    [
        (131, 2, 1),
        (131, 21, 2),
        (700, 333, 1),
        (131, 70, 4),
        (131, 70, 10),
        (3, 333, 777),
        (70, 70, 70),
    ],
    ids=str,
)
def test_few_rows_or_frequencies_and_kept_phases(shape, name, dtype):
    case = CASES[name]
    inputs = case.inputs(make_inputs(*shape, dtype=dtype))
    for wanted in ["x", "scale"], ["scale"], list(inputs):
        assert_accurate(case, inputs, wanted)
        leaves = {key: value.clone().requires_grad_(key in wanted) for key, value in inputs.items()}
        total, chosen = case.ours(**leaves).square().sum(), [leaves[key] for key in wanted]
        first = torch.autograd.grad(total, chosen, retain_graph=True)
        torch.testing.assert_close(torch.autograd.grad(total, chosen), first, rtol=0, atol=0)


def test_rows_that_threads_take_in_turns():
    x, freq, offsets = torch.randn(1601, 5), torch.randn(5003, 5), torch.randn(5003)
    parts = [F.cosine_features(rows, freq, 1.0, offsets) for rows in x.split(500)]
    assert torch.equal(F.cosine_features(x, freq, 1.0, offsets), torch.cat(parts))


def test_rows_far_outside_keep_their_small_gradients():
    """Most rows are outside, but those inside would have far larger gradients if they were too."""
    rng = torch.Generator().manual_seed(0)
    x, freq = torch.randn(512, 2, generator=rng) / 2, torch.randn(2**14, 2, generator=rng)
    x[160:] += 6
    center, target = F.mean_embedding(x[:160], freq, 1.0), F.mean_embedding(x, freq, 1.0)
    radius_sq = 0.95 + center @ center

    def gradient(weight):
        rows = x.clone().requires_grad_()
        loss = F.generator_loss(
            rows, freq, 1.0, center, radius_sq, target=target, hinge_weight=weight
        )
        return torch.autograd.grad(loss, rows)[0]

    inside = F.ball_distance_sq(x, freq, 1.0, center) < radius_sq
    assert 150 < inside.sum() < 170
    assert torch.equal(gradient(1e3)[inside], gradient(0.0)[inside])
