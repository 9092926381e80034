"""Images generated in the code space of an autoencoder."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

import genfast
from tests.support.models import quick


def test_a_generator_behind_an_encoder_makes_no_static():
    shades = np.linspace(0, 1, 200, dtype=np.float32)[:, None, None] + np.zeros((8, 8), np.float32)
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.Unflatten(1, (8, 8)))
    settings = {"autoencoder_steps": 100, "generator_steps": 300, "lr": 0.02}
    samples = quick(generator=network, code_dim=1, **settings).fit(shades).sample(100, seed=0)
    assert samples.std((1, 2)).mean() < 0.15 < samples.mean((1, 2)).std()


@pytest.mark.slow
def test_a_code_space_gives_new_digits_of_every_class():
    data = load_digits()
    images = np.kron(data.images * 15, np.ones((2, 2))).astype(np.uint8)
    steps = {"autoencoder_steps": 400, "ball_steps": 20, "generator_steps": 200}
    model = genfast.GEN(**steps, num_frequencies=2048, seed=0).fit(images)
    real, new = (torch.tensor(x).flatten(1).float() for x in (images, model.sample(2000, seed=0)))
    distance, nearest = torch.cdist(new, real).min(1)
    spacing = torch.cdist(real, real).kthvalue(2).values.median()
    assert 0.7 < distance.median() / spacing < 1.4
    assert np.bincount(data.target[nearest]).min() > 120
