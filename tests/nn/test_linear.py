"""FourierLinear without gradients, which has a shorter way for one block of features."""

import pytest
import torch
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
