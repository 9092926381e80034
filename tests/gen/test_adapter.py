"""How the user's network is fitted to the data's images."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import genfast
from tests.support.data import IMAGES

from .pictures import PICTURES, assert_same_weights, on_pictures, painter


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
    assert model._fitted.adapter.factor == pytest.approx(factor, rel=0.01)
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


@pytest.mark.parametrize(
    ("last", "data", "factor"),
    [(nn.Tanh, PICTURES / 127.5 - 1, 1), (nn.Tanh, PICTURES, 127), (nn.Identity, PICTURES, 1)],
)
def test_a_layer_of_zeros_does_not_hide_the_range(last, data, factor):
    network = nn.Sequential(nn.Linear(16, PICTURES[0].size), last())
    for weight in network.parameters():
        nn.init.zeros_(weight)
    model = on_pictures(generator=network, generator_steps=0).fit(data)
    assert model._fitted.adapter.factor == pytest.approx(factor, rel=0.01)


def _shaped(*shape):
    return nn.Sequential(nn.Linear(16, np.prod(shape)), nn.Unflatten(1, shape), nn.Sigmoid())


@pytest.mark.parametrize("shape", [(2, 10, 10), (3, 20)])
def test_rows_that_are_not_images_are_adapted_too(shape):
    data = np.moveaxis(np.random.default_rng(0).integers(101, size=(30, *shape)), 1, -1)
    model, made = on_pictures(generator=_shaped(*shape), generator_steps=1).fit(data), []
    model.generator.register_forward_hook(lambda _, inputs, outputs: made.append(outputs))
    np.testing.assert_allclose(model.sample(2), 100 * made[0].movedim(1, -1), rtol=1e-6)


@pytest.mark.parametrize("shape", [(3, 14, 12), (3, 168), (14, 12, 3), (2, 252)], ids=str)
def test_other_axes_are_refused_with_both_shapes(shape):
    with pytest.raises(
        ValueError, match=re.escape(f"{shape}, but the data's have shape (12, 14, 3)")
    ):
        on_pictures(generator=_shaped(*shape)).fit(IMAGES)


@pytest.mark.parametrize("shape", [(168, 3), (12, 42), (504,)], ids=str)
def test_merged_axes_are_split(shape):
    model = on_pictures(generator=_shaped(*shape), generator_steps=0).fit(IMAGES)
    assert model.sample(2).shape == (2, 12, 14, 3)


def test_a_wrapper_may_hide_the_argument_for_labels():
    class Conditional(nn.Embedding):
        def forward(self, noise, labels):
            return super().forward(labels) + noise[:, :1]

    network, labels = Conditional(2, PICTURES[0].size), np.arange(len(PICTURES)) % 2
    model = on_pictures(generator=nn.DataParallel(network), generator_steps=1).fit(PICTURES, labels)
    assert model._fitted.adapter.noise_kept is None
    with pytest.raises(TypeError, match="pass them to fit as y"):
        on_pictures(generator=network).fit(PICTURES)


def test_a_frames_columns_are_matched_by_name(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)) * [1, 9], columns=["a", 7])
    on_pictures(generator=nn.Linear(16, 2), generator_steps=1).fit(frame).save(tmp_path)
    model = genfast.load(tmp_path, generator=nn.Linear(16, 2))
    np.testing.assert_equal(model.score(frame[[7, "a"]]), model.score(frame.to_numpy()))
    with pytest.raises(ValueError, match=r"columns \['a'\], which are not among \['b', '7'\]"):
        model.score(frame.rename(columns={"a": "b"}))
    with pytest.raises(ValueError, match=r"\['staff_id'\] may identify someone"):
        model.fit(frame.assign(staff_id=np.resize(48_213_007 + 7919 * np.arange(20), 40)))
    with pytest.raises(TypeError, match=r"encode the columns \['kind'\]"):
        model.fit(frame.assign(kind="owl"))


def test_the_seed_covers_dropout():
    models = []
    for other_seed in 1, 2:
        network = nn.Sequential(nn.Dropout(), painter())
        state = torch.manual_seed(other_seed).get_state()
        models.append(on_pictures(generator=network).fit(PICTURES))
        assert torch.equal(torch.get_rng_state(), state)
    assert_same_weights(*(model.generator for model in models))
