import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import genfast
from tests.support.data import ANIMALS, DATA
from tests.support.models import coded, quick

from .pictures import CLASSES, MODES, PICTURES, classes_of, on_pictures, painter

SIDES = np.where(np.arange(len(DATA)) % 4, "right", "left")
APART = DATA / 10 + np.where(SIDES == "left", -1, 1)[:, None]


class Conditional(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.shifts = nn.Linear(16, 2), nn.Embedding(2, 2)

    def forward(self, noise, labels):
        return self.body(noise) + self.shifts(labels)


@pytest.mark.parametrize(
    "network",
    [lambda: None, Conditional, lambda: nn.Linear(18, 2), lambda: nn.Linear(16, 2)],
    ids=["default", "second argument", "more inputs", "no inputs to spare"],
)
def test_samples_have_the_label_asked_for(network, tmp_path):
    torch.manual_seed(0)
    settings = {"generator_steps": 250, "num_frequencies": 2048, "lr": network() and 0.05}
    quick(generator=network(), **settings).fit(APART, SIDES).save(tmp_path)
    model = genfast.load(tmp_path, generator=network())
    assert model.labels == ["left", "right"]
    for given in "left", "right", SIDES:
        samples = model.sample(len(SIDES), given=given, seed=0)
        assert np.mean((samples[:, 0] < 0) == (given == "left")) > 0.97
    assert np.mean(model.sample(2000, seed=0)[:, 0] < 0) == pytest.approx(0.25, abs=0.04)


@pytest.mark.parametrize("mode", MODES)
def test_the_users_network_learns_labelled_images(mode):
    settings = {"generator": painter(18), "generator_steps": 500, "lr": 0.02, "batch_size": 64}
    model = on_pictures(**settings, **MODES[mode]).fit(PICTURES, CLASSES)
    assert np.mean(classes_of(model.sample(len(CLASSES), given=CLASSES, seed=0)) == CLASSES) > 0.8


@pytest.mark.filterwarnings("ignore:samples are blurry")
def test_the_default_image_model_keeps_labels_apart():
    model = coded(autoencoder_steps=150, code_dim=6, generator_steps=None).fit(PICTURES, CLASSES)
    assert np.mean(classes_of(model.sample(len(CLASSES), given=CLASSES, seed=0)) == CLASSES) > 0.97


def test_a_table_s_columns_follow_its_labels():
    model = quick().fit(ANIMALS.drop(columns="kind"), ANIMALS.kind)
    hens = model.sample(200, given="hen", seed=0, inside=True)
    assert len(hens) == 200
    assert (hens.home == "farm, mostly").mean() > 0.95


@pytest.mark.parametrize(
    "convert",
    [list, torch.tensor, pd.Series, pd.Categorical, pd.DataFrame, np.uint8, np.float32],
)
def test_labels_of_any_type_give_the_same_model(convert):
    labels = np.arange(len(DATA)) % 2
    found, expected = (quick(generator_steps=2).fit(DATA, y) for y in (convert(labels), labels))
    for given in 1, np.int8(1), torch.tensor(1), "1":
        np.testing.assert_equal(
            found.sample(5, given=given, seed=0), expected.sample(5, given=1, seed=0)
        )


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("up", "'up' is not a known label; the labels are 'left', 'right'"),
        (["left", None, "left"], "None is not a known label"),
        (["left"] * 2, "one for each of the 3 rows"),
    ],
)
def test_a_bad_request_is_named(given, cause):
    with pytest.raises(ValueError, match=cause):
        quick(generator_steps=0).fit(APART, SIDES).sample(3, given=given)


def test_a_model_without_labels_says_so():
    with pytest.raises(ValueError, match=r"no labels; train it with fit\(X, y\)"):
        quick(generator_steps=0).fit(DATA).sample(3, given=1)


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (SIDES[1:], "one label for each of the 300 rows"),
        (np.eye(300, 2), r"shape \(300, 2\)"),
        ([*[1] * 299, np.nan], "row 299 has nan"),
        (pd.array([None, *["a"] * 299]), "row 0 has"),
        ([*SIDES[1:], "lone"], "'lone' has only one row"),
    ],
)
def test_bad_labels_are_named(y, cause):
    with pytest.raises(ValueError, match=cause):
        quick().fit(DATA, y)


def test_a_continuous_target_is_refused():
    with pytest.raises(ValueError, match="2,000 different labels, and the limit is 1,000"):
        quick().fit(np.arange(2000.0), np.arange(2000) / 7)


def test_a_network_that_cannot_take_the_labels_is_told_how():
    with pytest.raises(ValueError, match="second argument, or take 6 inputs"):
        quick(generator=nn.Linear(3, 2), noise_dim=3).fit(DATA, np.arange(300) % 3)


def test_a_checkpoint_with_other_labels_is_refused(tmp_path):
    quick().fit(APART, SIDES, checkpoint=tmp_path / "state")
    for other in None, SIDES[::-1]:
        with pytest.raises(ValueError, match="other data"):
            quick().fit(APART, other, checkpoint=tmp_path / "state")


def test_a_rare_label_survives_data_that_memory_cannot_hold(monkeypatch):
    monkeypatch.setattr("genfast.data.rows._MOST_RESIDENT", 2000)
    data, y = np.random.default_rng(0).normal(size=(1000, 12, 12)), np.arange(1000) % 499 == 7
    model = coded(code_dim=0, generator_steps=1).fit(data + 50 * y[:, None, None], y)
    assert model.sample(9, given=True).mean() > 40 > 10 > model.sample(9, given=False).mean()


def test_floats_are_asked_for_as_they_are_written():
    model = quick(generator_steps=2).fit(DATA, np.resize(np.float32([0.1, 1]), len(DATA)))
    assert model.labels == [0.1, 1]
    expected = model.sample(2, given=model.labels, seed=0)
    for given in ["0.1", "1.0"], torch.tensor([0.1, 1]), [np.float32(0.1), 1.0]:
        np.testing.assert_equal(model.sample(2, given=given, seed=0), expected)
    with pytest.raises(ValueError, match="must be text or a number"):
        model.fit(DATA, np.zeros(len(DATA), "datetime64[ns]"))
