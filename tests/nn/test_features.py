"""FourierFeatures: its state, its seed and its scale."""

import copy

import numpy as np
import pytest
import torch

from genfast.nn import FourierFeatures


@pytest.mark.parametrize("learn_scale", [False, True, "shape"])
def test_state_carries_the_whole_layer(learn_scale):
    first = FourierFeatures(3, 20, scale=[1, 2, 3], learn_scale=learn_scale, seed=0)
    for parameter in first.parameters():
        parameter.data.normal_()
    second = FourierFeatures(3, 20, scale=[1, 1, 1], learn_scale=learn_scale, seed=1)
    second.load_state_dict(first.state_dict())
    x = torch.randn(5, 3)
    assert torch.equal(first(x), second(x))
    assert torch.equal(first(x), copy.deepcopy(first)(x))


def test_a_seed_is_local_and_none_is_global():
    state = torch.get_rng_state()
    assert torch.equal(FourierFeatures(2, 5, seed=1).freq, FourierFeatures(2, 5, seed=1).freq)
    assert torch.equal(state, torch.get_rng_state())
    unseeded = FourierFeatures(2, 5).freq
    assert torch.equal(unseeded, FourierFeatures(2, 5, seed=0).freq)  # the tests' global seed
    assert not torch.equal(unseeded, FourierFeatures(2, 5).freq)


def test_a_learned_shape_keeps_the_size_and_its_bounds():
    layer = FourierFeatures(4, 8, scale=3.0, learn_scale="shape")
    layer.scale_shape.data = torch.tensor([-1e9, 1e9, 1e9, 1e9])
    assert layer.scale.log().mean().exp().item() == pytest.approx(3)
    assert ((layer.scale >= 1.5) & (layer.scale <= 6)).all()


@pytest.mark.parametrize(
    "bad",
    [
        {"in_features": 0},
        {"num_frequencies": 2.5},
        {"scale": -1},
        {"scale": [1, 2, 3]},
        {"scale": np.nan},
        {"scale_mixture": []},
        {"learn_scale": "yes"},
        {"seed": -1},
        {"gamma": 1, "lengthscale": 1},
        {"gamma": 1, "kernel": "matern"},
        {"lengthscale": 0},
        {"kernel": "rbf"},
        {"smoothness": 0.1},
        {"sampling": "sobol"},
    ],
    ids=str,
)
def test_bad_settings_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        FourierFeatures(**{"in_features": 2, "num_frequencies": 4, **bad})
