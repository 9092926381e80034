"""How the user's network is fitted to the data's images."""

import numpy as np
import pytest
import torch
from torch import nn

import genfast
from tests.gen.pictures import PICTURES, assert_same_weights, on_pictures, painter
from tests.support.data import IMAGES


@pytest.mark.parametrize(
    ("last", "data", "factor"),
    [
        (nn.Sigmoid, PICTURES, 254),
        (nn.Sigmoid, PICTURES // 16, 15),
        (nn.Sigmoid, PICTURES // 128, 1),
        (nn.Sigmoid, PICTURES / 255, 1),
        (nn.Tanh, PICTURES, 127),
        (nn.Tanh, PICTURES / 127.5 - 1, 1),
        (nn.Identity, PICTURES, 1),
        (nn.ReLU, PICTURES, 1),
    ],
)
def test_a_bounded_output_is_stretched_only_if_it_cannot_reach_the_pixels(last, data, factor):
    model = on_pictures(generator=painter(last=last), generator_steps=0).fit(data)
    assert model._fitted.wiring.factor == pytest.approx(factor, rel=0.01)
    assert_same_weights(model.generator, painter(last=last))


@pytest.mark.parametrize("is_last", [True, False])
def test_channels_move_to_where_the_data_has_them(is_last, tmp_path):
    def network():
        shape = (3, 12, 14) if is_last else (12, 14, 3)
        return nn.Sequential(nn.Linear(16, IMAGES[0].size), nn.Unflatten(1, shape), nn.Sigmoid())

    data = (IMAGES if is_last else np.moveaxis(IMAGES, 3, 1)) / 255
    on_pictures(generator=network(), generator_steps=1).fit(data).save(tmp_path)
    model, made = genfast.load(tmp_path, generator=network()), []
    model.generator.register_forward_hook(lambda _, inputs, outputs: made.append(outputs))
    samples = model.sample(2)
    np.testing.assert_allclose(samples, made[0].movedim(*((1, 3) if is_last else (3, 1))))


def test_a_checkpoint_keeps_the_stretch(tmp_path):
    expected = on_pictures().fit(PICTURES, checkpoint=tmp_path / "state").sample(3, seed=0)
    unlike = painter()
    with torch.no_grad():
        unlike[0].weight.fill_(torch.nan)
    found = on_pictures(generator=unlike).fit(PICTURES, checkpoint=tmp_path / "state")
    np.testing.assert_equal(found.sample(3, seed=0), expected)
