"""FourierLinear's operator, on both sides of the number of rows at which its way changes."""

import itertools

import pytest
import torch

from genfast.functional._linear import FOURIER_LINEAR
from tests.support import formulas
from tests.support.accuracy import assert_accurate, evaluate
from tests.support.formulas import make_inputs


class _Case:
    def __init__(self, gain):
        self.gain = gain

    def ours(self, x, freq, scale, weight, offsets=None, bias=None):
        return FOURIER_LINEAR(x, freq, scale, offsets, weight, bias, self.gain)

    def plain(self, x, freq, scale, weight, offsets=None, bias=None):
        if offsets is None:
            features = formulas.fourier_features(x, freq, scale)
        else:
            features = formulas.cosine_features(x, freq, scale, offsets)
        return torch.nn.functional.linear(self.gain * features, weight, bias)


def _inputs(target, rows, dims, count, outputs, cosines=False, dtype=torch.float32):
    pool = make_inputs(rows, target.dims(dims), count, dtype=dtype, device=target.device)
    inputs = {key: pool[key] for key in ("x", "freq", "scale", *["offsets"] * cosines)}
    rng, width = torch.Generator().manual_seed(2), count if cosines else 2 * count
    for key, shape in ("weight", (outputs, width)), ("bias", (outputs,)):
        inputs[key] = 1 + torch.randn(shape, generator=rng).to(pool["x"])
    return inputs


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("cosines", [False, True])
@pytest.mark.parametrize(
    "shape",
    [(1, 3, 5, 1), (7, 70, 131, 6), (64, 5, 83, 173), (65, 5, 83, 173), (90, 70, 31, 2)],
    ids=str,
)
def test_values_and_gradients(shape, cosines, dtype, target):
    assert_accurate(_Case(1.5 if cosines else 1.0), _inputs(target, *shape, cosines, dtype))


def test_a_long_row_on_several_threads(target):
    assert_accurate(_Case(1.0), _inputs(target, 3, 2, 301 if target.emulated else 20_011, 21))


@pytest.mark.parametrize(("rows", "cosines"), list(itertools.product([3, 70], [False, True])))
def test_each_gradient_alone_and_no_bias(rows, cosines, target):
    inputs = _inputs(target, rows, 70, 21, 3, cosines)
    for wanted in [[], *([name] for name in inputs)]:
        assert_accurate(_Case(2.0), inputs, wanted)
    del inputs["bias"]
    assert_accurate(_Case(2.0), inputs)


@pytest.mark.parametrize("key", ["x", "weight", "bias"])
def test_strided_tensors(key, target):
    inputs, case = _inputs(target, 3, 4, 21, 3), _Case(1.0)
    strided = torch.stack([inputs[key]] * 2, -1)[..., 1]
    found = evaluate(case.ours, inputs | {key: strided})
    torch.testing.assert_close(found, evaluate(case.plain, inputs))


@pytest.mark.parametrize("cosines", [False, True])
def test_second_derivatives(cosines, target):
    inputs, case = _inputs(target, 3, 2, 9, 2, cosines), _Case(1.5)

    def slopes(function):
        def call(**given):
            total = function(**given).square().sum()
            return torch.autograd.grad(total, given["x"], create_graph=True)[0]

        return evaluate(call, inputs)

    torch.testing.assert_close(slopes(case.ours), slopes(case.plain), rtol=1e-4, atol=1e-4)


def test_a_second_backward_pass_has_the_same_bits(target):
    leaves = {k: v.requires_grad_(k != "freq") for k, v in _inputs(target, 5, 70, 31, 4).items()}
    total = _Case(1.0).ours(**leaves).square().sum()
    del leaves["freq"]
    first = torch.autograd.grad(total, list(leaves.values()), retain_graph=True)
    again = torch.autograd.grad(total, list(leaves.values()))
    torch.testing.assert_close(again, first, rtol=0, atol=0)
