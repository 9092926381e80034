"""Derivatives beyond the first, which must reach no back end but that of the forward pass."""

import dataclasses

import pytest
import torch

from genfast import HadamardFrequencies
from genfast import functional as F
from genfast.backends import BACKENDS
from tests.support.formulas import dense, each_case, fourier_features, make_inputs
from tests.support.groups import (
    GroupedCase,
    assert_accurate,
    each_grouped_case,
    features,
    make_groups,
)


def _with_gradients(function, names):
    """The gradients themselves, as one result, so that its own are second derivatives."""

    def gradients(**inputs):
        result = function(**inputs)
        leaves = [inputs[name] for name in names if name in inputs]
        total = (result + 0.1 * result.square()).sum()
        grads = torch.autograd.grad(total, leaves, create_graph=True)
        return torch.cat([grad.flatten() for grad in grads])

    return gradients


def _differentiated(case, names):
    return GroupedCase(*(_with_gradients(f, names) for f in (case.ours, case.plain)), {})


@each_case()
@pytest.mark.parametrize("dims", [2, 50])
@pytest.mark.parametrize("first", ["x", "all"])
def test_second_derivatives(case, dims, first, target, monkeypatch):
    if target.emulated and (dims, first) != (2, "all"):
        pytest.skip("too slow when emulated")
    monkeypatch.setattr("genfast.ops.primitive.BLOCK_PHASES", 500)
    inputs = case.inputs(make_inputs(23, target.dims(dims), 37, device=target.device))
    assert_accurate(_differentiated(case, ["x"] if first == "x" else list(inputs)), inputs)


@each_grouped_case()
def test_second_derivatives_of_groups(case, target, monkeypatch):
    monkeypatch.setattr("genfast.ops.primitive.BLOCK_PHASES", 200)
    inputs = case.inputs(make_groups(3, 7, 8, 13, device=target.device))
    assert_accurate(_differentiated(case, list(inputs)), inputs)


@each_case("features", "cosines", "dot", "dot_19", "sum_2", "mmd")
@pytest.mark.parametrize("unfused", [0, 10_000])
def test_third_derivatives(case, unfused, target, monkeypatch):
    monkeypatch.setattr("genfast.ops.features._MOST_UNFUSED", unfused)
    monkeypatch.setattr("genfast.ops.primitive.BLOCK_PHASES", 100)
    inputs = case.inputs(make_inputs(11, 3, 13, device=target.device))
    assert_accurate(_differentiated(_differentiated(case, ["x"]), ["x", "freq"]), inputs)
    assert_accurate(_differentiated(_differentiated(case, ["x"]), ["x"]), inputs, ["x"])


@each_case("features", "dot_3", "mean")
def test_hadamard_frequencies(case, target):
    if target.backend == "cuda":
        pytest.skip("no Hadamard kernels")
    hadamard = HadamardFrequencies(5, 70, seed=0).to(target.device)
    case = dataclasses.replace(case, hadamard=hadamard)
    inputs = case.inputs(make_inputs(9, 5, 70, device=target.device, freq=dense(hadamard)))
    assert_accurate(_differentiated(case, list(inputs)), inputs)


def test_a_gradient_that_nobody_asked_for_is_left_out(target, device, monkeypatch):
    x = torch.rand(60, 2, device=device).requires_grad_()
    freq, weight = torch.randn(7, 2, device=device), torch.randn(14, device=device).requires_grad_()
    (slopes,) = torch.autograd.grad(F.feature_dot(x, freq, 1.0, weight).sum(), x, create_graph=True)
    backend, asked = BACKENDS[target.backend], []
    contract = backend.contract
    monkeypatch.setattr(backend, "contract", lambda *a: asked.append(a[3][0]) or contract(*a))
    torch.autograd.grad(slopes.sum(), weight, retain_graph=True)
    assert asked == [False]
    slopes.sum().backward()
    assert asked == [False, True]


def test_a_laplacian_is_made_of_sums_alone(target, device, monkeypatch):
    monkeypatch.setattr(BACKENDS[target.backend], "features", None)
    x, freq = torch.rand(60, 2, device=device).requires_grad_(), torch.randn(70, 2, device=device)
    weight = torch.randn(140, device=device, requires_grad=True)
    (slopes,) = torch.autograd.grad(F.feature_dot(x, freq, 1.0, weight).sum(), x, create_graph=True)
    laplacian = sum(
        torch.autograd.grad(slopes[:, i].sum(), x, create_graph=True)[0][:, i] for i in range(2)
    )
    (grad,) = torch.autograd.grad(laplacian.sum(), weight)
    factors = -freq.square().sum(1).repeat(2)
    close = {"rtol": 1e-4, "atol": 1e-4}
    torch.testing.assert_close(laplacian, F.feature_dot(x, freq, 1.0, factors * weight), **close)
    torch.testing.assert_close(grad, 60 * factors * F.mean_embedding(x, freq, 1.0), **close)


@pytest.mark.parametrize("half", [0, 1])
def test_small_phases_keep_their_digits(half, device):
    def of_half(function):
        return lambda x, freq: function(x, freq, 1e-4).chunk(2, 1)[half]

    case = GroupedCase(of_half(F.fourier_features), of_half(fourier_features), {})
    inputs = {"x": torch.randn(9, 2, device=device), "freq": torch.randn(30, 2, device=device)}
    for wanted in ["x"], ["x", "freq"]:
        assert_accurate(_differentiated(case, ["x"]), inputs, wanted)


@pytest.mark.parametrize("first", [["x"], ["x", "freq", "scale"]], ids=str)
@pytest.mark.parametrize("freq", ["freq", "freqs"])
def test_the_gradient_of_a_later_layer_alone(first, freq, device, monkeypatch):
    monkeypatch.setattr("genfast.ops.features._MOST_UNFUSED", 0)
    monkeypatch.setattr("genfast.ops.features._CHUNK_ELEMENTS", 900)
    pool = make_groups(2, 11, 3, 13, device=device)
    given = {"freq": pool[freq], "scale": pool["scale"]}

    def with_layer(function):
        def run(x, weight):
            leaves = {k: t.detach().to(x).requires_grad_() for k, t in (given | {"x": x}).items()}
            return _with_gradients(lambda **each: function(**each) @ weight, first)(**leaves)

        return run

    case = GroupedCase(with_layer(F.fourier_features), with_layer(features), {})
    assert_accurate(case, {"x": pool["x"], "weight": pool["weight_3"][0]}, ["weight"])
