"""Small, smooth images in two classes, and networks that make and read them."""

import numpy as np
import torch
from torch import nn

from genfast._utils.tensors import seeded_weights
from tests.support.models import coded

SIDE = 12
MODES = {
    "trained": {"trained_frequencies": 32, "num_frequencies": 512},
    "grouped": {"num_frequencies": 1024, "step_frequencies": 256},
}


def _bars(count=200):
    """A soft bar, which is upright in class 0 and lies flat in class 1."""
    rng, classes = np.random.default_rng(0), np.arange(count) % 2
    profiles = np.exp(-(((np.arange(SIDE) - rng.uniform(0, SIDE - 1, (count, 1))) / 2) ** 2))
    upright = profiles[:, None].repeat(SIDE, 1)
    bars = np.where(classes[:, None, None], upright.swapaxes(1, 2), upright)
    return (255 * bars).astype(np.uint8), classes


PICTURES, CLASSES = _bars()


def classes_of(pictures):
    pictures = np.float32(pictures)
    return np.int64(pictures.mean(2).std(1) > pictures.mean(1).std(1))


def painter(inputs=16, last=nn.Sigmoid):
    with seeded_weights(0):
        return nn.Sequential(nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, SIDE**2), last())


def reader(seed=0):
    with seeded_weights(seed):
        layers = nn.Flatten(), nn.Linear(SIDE**2, 6), nn.BatchNorm1d(6), nn.Dropout()
        return nn.Sequential(*layers)


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def on_pictures(**settings):
    return coded(**{"generator": painter(), "ball_steps": 5} | settings)


def assert_same_weights(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
