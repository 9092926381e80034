"""Layers that are built on the meta device, and filled later."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from genfast import HadamardFrequencies
from genfast.nn import EnclosingBall, FourierFeatures, FourierLinear, SignProjection
from tests.support.layers import ALL_LAYERS, inputs

_GIVEN = np.random.default_rng(0).normal(size=(7, 3)).astype(np.float32), np.arange(7.0)
MAKERS = ALL_LAYERS | {
    "given frequencies": lambda **where: FourierFeatures.from_frequencies(*_GIVEN, **where),
    "given planes": lambda **where: SignProjection.from_planes(*_GIVEN, **where),
}


def _spoiled(layer):
    for tensor in layer.to_empty(device="cpu").state_dict().values():
        tensor.fill_(torch.nan)
    return layer


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_built_on_the_meta_device_and_filled_later(make):
    with torch.device("meta"):
        within = make()
    by_argument, expected = make(device="meta"), make()
    assert all(t.is_meta for t in within.state_dict().values())
    assert "3, " in repr(within)
    given = inputs(expected)
    assert within(*(x.to("meta") for x in given)).shape == expected(*given).shape
    expected.reset_parameters()
    _spoiled(within).apply(lambda module: module.reset_parameters())
    by_argument.to_empty(device="cpu").load_state_dict({}, strict=False)
    by_argument.reset_parameters()
    for layer in within, by_argument:
        assert_close(layer.state_dict(), expected.state_dict(), rtol=0, atol=0)


def test_hadamard_frequencies_alone():
    freq = _spoiled(HadamardFrequencies(3, 70, seed=0, device="meta"))
    freq.reset_parameters()
    assert torch.equal(freq.table, HadamardFrequencies(3, 70, seed=0).table)


def test_a_reset_leaves_loaded_features_and_given_planes_alone():
    trained = EnclosingBall(FourierFeatures(3, 8).fit_scale(torch.randn(9, 3)))
    ball = _spoiled(EnclosingBall(FourierFeatures(3, 8, device="meta")))
    for name, tensor in ball.state_dict().items():
        tensor.copy_(trained.state_dict()[name])
    FourierLinear(ball.features, 2)
    ball.reset_parameters()
    assert_close(ball.state_dict(), trained.state_dict())
    signs = SignProjection.from_planes(*_GIVEN)
    signs.reset_parameters()
    assert np.array_equal(signs.normals, _GIVEN[0])


def test_given_values_that_were_lost_cannot_pass_for_real():
    features = FourierFeatures.from_frequencies(*_GIVEN).to("meta").to_empty(device="cpu")
    features.reset_parameters()
    assert features(torch.ones(2, 3)).isnan().all()
    with pytest.warns(UserWarning, match="lost on the meta device"):
        SignProjection.from_planes(*_GIVEN).to("meta").to_empty(device="cpu").reset_parameters()
