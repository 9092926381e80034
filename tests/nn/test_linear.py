"""FourierLinear, beside its features and a linear layer."""

import pytest
import torch
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close

from genfast.nn import FourierFeatures, FourierLinear


@pytest.mark.parametrize(
    "options",
    [{}, {"cosine_only": True}, {"normalize": False}, {"sampling": "hadamard"}, {"scale": [1, 2]}],
    ids=str,
)
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("leading", [(), (1,), (2, 3), (0,), (90,)], ids=str)
def test_it_equals_features_and_a_linear_layer(options, bias, leading):
    layer = FourierLinear(FourierFeatures(2, 30, **options), 5, bias=bias)
    x = torch.randn(*leading, 2)
    expected = torch.nn.functional.linear(layer.features(x), layer.weight, layer.bias)
    with torch.no_grad():
        found = layer(x)
    assert_close(found, expected)


def test_a_frozen_layer_passes_gradients_on():
    layer, x = FourierLinear(FourierFeatures(2, 30), 5), torch.randn(3, 2, requires_grad=True)
    expected = torch.autograd.grad(layer(x).sum(), (x, layer.bias))
    layer.weight.requires_grad_(False)
    assert_close(torch.autograd.grad(layer(x).sum(), (x, layer.bias)), expected)
    assert_close(torch.autograd.grad(layer(x.detach()).sum(), layer.bias)[0], expected[1])


@torch.no_grad()
@pytest.mark.parametrize("key", ["weight", "bias", "features.freq", "features.base_scale"])
def test_changed_and_freed_state_is_noticed(key):
    layer, x = FourierLinear(FourierFeatures(2, 30), 5), torch.randn(1, 2)
    before = layer(x)
    layer.state_dict()[key].mul_(2)
    assert not torch.equal(layer(x), before)
    layer.state_dict()[key].untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match=r"(?i)storage"):
        layer(x)


@pytest.mark.parametrize("key", ["weight", "bias"])
@pytest.mark.parametrize(
    "change", [torch.Tensor.half, lambda t: t[:1].clone()], ids=["cast", "cut"]
)
def test_state_that_changes_before_the_backward_pass_is_refused(key, change):
    layer, x = FourierLinear(FourierFeatures(2, 30), 5), torch.randn(3, 2, requires_grad=True)
    layer(x).sum().backward()
    total, parameter = layer(x).sum(), getattr(layer, key)
    parameter.data = change(parameter.data)
    with pytest.raises(RuntimeError, match=f"{key} should be"):
        total.backward()


@pytest.mark.parametrize(
    "tool", [parametrizations.weight_norm, lambda m: prune.l1_unstructured(m, "weight", 0.5)]
)
def test_a_weight_that_is_computed(tool):
    layer, x = tool(FourierLinear(FourierFeatures(2, 30), 5)), torch.randn(3, 2)
    assert_close(layer(x), layer.features(x) @ layer.weight.T + layer.bias)


def test_the_bias_does_not_decide_the_type():
    layer, x = FourierLinear(FourierFeatures(2, 30), 5), torch.randn(3, 2)
    expected = layer(x)
    layer.bias.data = layer.bias.data.double()
    assert_close(layer(x), expected)
