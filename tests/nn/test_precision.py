"""Layers in other types than float32."""

import copy
import io

import pytest
import torch
from torch.testing import assert_close

from genfast import HadamardFrequencies
from genfast import functional as F
from genfast.nn import EnclosingBall, FourierFeatures, FourierLinear, SignProjection
from tests.support.layers import inputs, with_signs

each_half = pytest.mark.parametrize("half", [torch.float16, torch.bfloat16], ids=str)
FINE = {"scale": 32.1, "normalize": False, "seed": 0}


@with_signs
@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16], ids=str)
def test_a_type_by_argument_or_by_moving(make, dtype):
    exact = make()
    for layer in make(dtype=dtype), make().to(dtype), make().half().type(dtype):
        given = [x.requires_grad_() for x in inputs(layer, dtype)]
        found = layer(*given)
        assert found.dtype == dtype
        assert_close(found.float(), exact(*(x.float() for x in given)), atol=0.05, rtol=0)
        found.sum().backward()
        assert all(t.grad.dtype == t.dtype for t in (*given, *layer.parameters()))
        assert {t.dtype for t in layer.double().state_dict().values()} == {torch.float64}


@with_signs
@each_half
def test_under_autocast(make, half):
    layer = make()
    given = [x.requires_grad_() for x in inputs(layer, torch.float32)]
    with torch.autocast("cpu", half):
        found = layer(*given)
    follows = isinstance(layer, (FourierFeatures, FourierLinear))
    assert_close(found, layer(*given).to(half if follows else torch.float32))
    found.sum().backward()
    assert {t.grad.dtype for t in (*given, *layer.parameters())} == {torch.float32}


@with_signs
def test_a_float64_default(make):
    expected = make(dtype=torch.float64)
    given = inputs(expected, torch.float64)
    torch.set_default_dtype(torch.float64)
    try:
        found = make()(*given)
    finally:
        torch.set_default_dtype(torch.float32)
    assert_close(found, expected(*given), atol=1e-6, rtol=0)


@each_half
@pytest.mark.parametrize(
    "options",
    [{}, {"learn_frequencies": True}, {"sampling": "hadamard"}, {"cosine_only": True}],
    ids=str,
)
def test_half_precision_does_not_round_the_phases(half, options):
    def make(**where):
        return FourierFeatures(2, 256, learn_scale=True, **FINE, **options, **where)

    exact, x = make(), torch.randn(100, 2).to(half)
    exact.log_gain.data += 0.3
    exact(x).sum().backward()
    loaded = make(dtype=half)
    loaded.load_state_dict(exact.state_dict())
    torch.save(loaded, file := io.BytesIO())
    with torch.serialization.safe_globals([FourierFeatures, HadamardFrequencies]):
        reopened = torch.load(io.BytesIO(file.getvalue()))
    for layer in copy.deepcopy(exact).to(half), loaded, reopened:
        assert layer(x).dtype == half
        assert (layer(x) - exact(x)).abs().max() < 0.01
    before = exact(x)
    assert torch.equal(exact.to(half).float()(x), before)
    assert exact.log_gain.grad.dtype == torch.float32


@each_half
def test_given_frequencies_and_planes_are_not_rounded(half):
    freq, offsets, x = torch.randn(256, 2), torch.randn(256), torch.randn(1000, 2).to(half)
    layer = FourierFeatures.from_frequencies(freq, offsets, scale=32.1, dtype=half)
    assert torch.equal(layer(x), F.cosine_features(x, freq, 32.1, offsets).to(half))
    signs = SignProjection.from_planes(freq, offsets, dtype=half)
    assert torch.equal(signs(x)[:, 2:], F.sign_projection(x, freq, offsets))


@each_half
def test_hadamard_frequencies_alone_count_as_their_modules_type(half):
    freq, x = HadamardFrequencies(2, 256), torch.randn(9, 2).to(half)
    expected = F.fourier_features(x, freq, 32.0).to(half)
    assert torch.equal(F.fourier_features(x, freq.to(half), 32.0), expected)
    assert torch.equal(FourierFeatures.from_frequencies(freq, scale=32.0)(x), expected)


def test_the_parameters_of_a_subclass_are_cast():
    class Own(FourierFeatures):
        def __init__(self):
            super().__init__(2, 8)
            self.gain, self.head = torch.nn.Parameter(torch.ones(16)), torch.nn.Linear(16, 1)

    assert {p.dtype for p in Own().half().parameters()} == {torch.float16}


@pytest.mark.parametrize("sampling", ["independent", "hadamard"])
@pytest.mark.parametrize("learn_scale", [False, "shape"])
def test_a_function_of_a_half_layers_tensors_has_its_type(sampling, learn_scale):
    def make(**where):
        options = {"per_dimension": True, "cosine_only": True, "learn_scale": learn_scale}
        return FourierFeatures(2, 8, sampling=sampling, **options, **where)

    x, half = torch.ones(3, 2).half(), torch.float16
    for layer in make(dtype=half), make().half(), copy.deepcopy(make().half()):
        assert F.cosine_features(x, layer.freq, layer.scale, layer.offsets).dtype == half
        layer.float()
        assert F.cosine_features(x, layer.freq, layer.scale, layer.offsets).dtype == torch.float32


def test_assigned_state_brings_its_type():
    layer = FourierFeatures(2, 8, dtype=torch.float16)
    layer.load_state_dict(FourierFeatures(2, 8).double().state_dict(), assign=True)
    assert layer(torch.ones(2)).dtype == torch.float64


def test_a_learned_scale_that_something_else_has_rounded():
    layer = FourierFeatures(2, 8, learn_scale=True)
    with pytest.raises(RuntimeError, match="log_gain has been rounded"):
        torch.func.functional_call(layer, {"log_gain": torch.ones(()).half()}, torch.ones(2))


@each_half
@pytest.mark.parametrize("fitted", ["before the cast", "after it"])
def test_a_half_ball_leaves_its_share_outside(half, fitted):
    ball, x = EnclosingBall(FourierFeatures(20, 4096), nu=0.1), torch.randn(2000, 20)
    if fitted == "after it":
        ball, x = ball.to(half), x.to(half)
    ball.fit_center(x)
    ball.fit_radius(x)
    scores = ball.to(half)(x.to(half))
    assert (scores.dtype, ball.loss(x.to(half)).dtype) == (half, half)
    assert (scores > 0).float().mean() == pytest.approx(0.1, abs=0.005)


def test_a_ball_that_something_else_has_rounded():
    ball = EnclosingBall(FourierFeatures(2, 8))
    rounded = {name: parameter.bfloat16() for name, parameter in ball.named_parameters()}
    with pytest.raises(RuntimeError, match="center has been rounded"):
        torch.func.functional_call(ball, rounded, torch.ones(2))


def test_a_half_model_compiles():
    torch.compiler.reset()
    layer, x = (
        FourierFeatures(2, 8, learn_scale=True, per_dimension=True).half(),
        torch.ones(2).half(),
    )
    assert_close(torch.compile(layer, fullgraph=True, backend="eager")(x), layer(x))
