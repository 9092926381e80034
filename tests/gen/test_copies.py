"""A generator that has learned its examples by heart is refused."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits

from tests.support.models import coded, quick

DIGITS = np.kron(load_digits().images * 15, np.ones((2, 2))).astype(np.uint8)
ROWS = np.random.default_rng(0).normal(size=(400, 20))


class Recalls(torch.nn.Module):
    """Gives one of these rows, with some noise."""

    def __init__(self, rows, noise):
        super().__init__()
        self.rows, self.noise = torch.nn.Parameter(torch.tensor(rows).float()), noise

    def forward(self, noise, labels=None):
        chosen = (noise[:, 0].abs() * 1e4).long() % len(self.rows)
        return self.rows[chosen] + self.noise * noise[:, 1:]


def _fit(network, data, y=None, **options):
    return quick(generator=network, noise_dim=21, generator_steps=0).fit(data, y, **options)


@pytest.mark.parametrize("repeats", [1, 4])
def test_ten_images_are_refused_unless_copies_are_allowed(repeats, tmp_path):
    model, images = coded(autoencoder_steps=300, generator_steps=0), DIGITS[:10].repeat(repeats, 0)
    with pytest.raises(ValueError, match=r"near copies of the 10 training examples.*allow_copies"):
        model.fit(images, checkpoint=tmp_path / "state")
    model.fit(images, checkpoint=tmp_path / "state", allow_copies=True)
    assert model.sample(2).shape == (2, 16, 16)


def test_any_generator_that_copies_is_refused():
    with pytest.raises(ValueError, match="near copies of the 400"):
        _fit(Recalls(ROWS, 0.1), ROWS)
    new = np.random.default_rng(1).normal(size=ROWS.shape)
    assert _fit(Recalls(new, 0.1), ROWS).sample(3).shape == (3, 20)


@pytest.mark.parametrize(
    ("side", "repeats", "noise"), [(8, 4, 0), (8, 500, 0), (16, 500, 0), (16, 4, 5)]
)
def test_images_that_are_entered_again_count_once(side, repeats, noise):
    ten = DIGITS[:10, :: 16 // side, :: 16 // side].astype(float)
    images = ten.repeat(repeats, 0)
    images += noise * np.random.default_rng(0).normal(size=images.shape)
    images = images.clip(0, 255).astype(np.uint8)
    network = Recalls(ten.reshape(10, -1), 1.0)
    with pytest.raises(ValueError, match="near copies of the 10 training"):
        quick(generator=network, noise_dim=side**2 + 1, generator_steps=0).fit(images)


@pytest.mark.parametrize("count", [40, 400])
def test_new_images_of_a_smooth_family_are_no_copies(count):
    places = np.random.default_rng(0).uniform(3, 13, count + 2000)
    images = np.exp(-((np.arange(16) - places[:, None, None]) ** 2) / 8).repeat(16, 1)
    network = Recalls(images[count:].reshape(2000, -1), 0.0)
    quick(generator=network, noise_dim=257, generator_steps=0).fit(images[:count])


@pytest.mark.parametrize("dims", [2, 3])
def test_a_generator_that_has_hardly_spread_makes_no_copies(dims):
    rows, rng = ROWS[:200, :dims], np.random.default_rng(1)
    for centre in rows[:12]:
        network = Recalls(centre + 0.1 * rng.normal(size=(500, dims)), 0.0)
        quick(generator=network, noise_dim=dims + 1, generator_steps=0).fit(rows)


def test_copies_within_one_label_are_refused():
    y = np.where(np.arange(len(ROWS)) < 6, "rare", "usual")
    with pytest.raises(ValueError, match="the 6 training examples with the label 'rare'"):
        _fit(Recalls(ROWS[:6], 0.1), ROWS, y)


def test_rows_that_many_share_are_no_copies():
    common = ROWS[:8]
    assert _fit(Recalls(common, 0.0), common.repeat(50, 0)).sample(3).shape == (3, 20)


def test_a_rare_label_borrows_the_spread_of_the_others():
    y = np.arange(200) < 2
    model = coded(code_dim=0, generator_steps=0).fit(DIGITS[:200], y)
    samples = model.sample(200, given=True, seed=0).reshape(200, -1)
    rows = DIGITS[:200].reshape(200, -1)
    spacing = np.median(np.sort(cdist(rows, rows))[:, 1])
    assert cdist(samples, rows[:2]).min() > spacing / 2


def test_blurry_samples_get_a_warning_and_no_refusal():
    images = np.random.default_rng(0).integers(256, size=(40, 12, 14), dtype=np.uint8)
    with pytest.warns(RuntimeWarning, match=r"blurry: only 0\.\d+ times as far"):
        coded().fit(images)
