"""Models that fit in a fraction of a second."""

import contextlib
import itertools
from unittest import mock

import pytest
import torch

import genfast

QUICK = {
    "num_frequencies": 128,
    "ball_steps": 10,
    "generator_steps": 20,
    "batch_size": 32,
    "seed": 0,
}


def quick(**settings):
    return genfast.GEN(**{**QUICK, **settings})


def own_generator(noise_dim=16):
    layers = torch.nn.Linear(noise_dim, 32), torch.nn.BatchNorm1d(32), torch.nn.Tanh()
    return torch.nn.Sequential(*layers, torch.nn.Linear(32, 2))


def coded(**settings):
    return quick(**{"autoencoder_steps": 5} | settings)


def writing_format(version):
    """Within this context, a file is marked as one of that format: 4 or later."""
    return mock.patch("genfast.io.tensors.FORMAT_VERSION", version)


@contextlib.contextmanager
def interrupted_at(write):
    """Every step writes a checkpoint, and the write with this number ends the fit."""
    writes = itertools.count(1)

    def sync(_):
        if next(writes) == write:
            raise TimeoutError

    every_step = mock.patch("genfast.gen.training.checkpoints._SECONDS_BETWEEN_CHECKPOINTS", 0)
    with every_step, mock.patch("os.fsync", sync), pytest.raises(OSError, match="cannot write"):
        yield
