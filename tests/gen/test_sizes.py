"""Requests that no machine could hold are refused before any work."""

import numpy as np
import pytest
import torch

from genfast.gen import fit
from tests.support.data import ANIMALS, DATA, IMAGES
from tests.support.models import quick

SIZES = "num_frequencies batch_size noise_dim code_dim ball_steps generator_steps"
SIZES += " trained_frequencies"


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(fit, "summarize", None)


@pytest.mark.parametrize("name", SIZES.split())
@pytest.mark.parametrize("data", [DATA, IMAGES, ANIMALS], ids=["array", "images", "table"])
def test_a_setting_is_named_with_the_limit(data, name, no_training):
    error, cause = MemoryError, f"{name}={10**13} .* the limit"
    if data is ANIMALS and name == "code_dim":
        error, cause = ValueError, "leave out preset and code_dim"
    with pytest.raises(error, match=cause):
        quick(**{name: 10**13}).fit(data)


@pytest.mark.parametrize(
    "settings",
    [
        {"autoencoder_steps": 10**13},
        {"code_dim": 10**7},
        {"preset": "mnist", "batch_size": 10**9},
        {"preset": "frey", "noise_dim": 10**11},
    ],
    ids=str,
)
def test_settings_that_are_too_large_for_their_networks(settings, no_training):
    with pytest.raises(MemoryError, match="the limit"):
        quick(**settings).fit(IMAGES)


def test_too_many_rows():
    with pytest.raises(MemoryError, match="the limit"):
        quick().fit(DATA).sample(np.int64(2**62))
    with pytest.raises(MemoryError, match="the limit"):
        quick().fit(np.broadcast_to(1.0, (10**14, 2)))


@pytest.mark.parametrize("empty", [torch.empty, np.empty])
def test_the_allocators_error_says_what_to_lower(empty, monkeypatch):
    monkeypatch.setattr(fit, "summarize", lambda *_: empty(2**57))
    with pytest.raises(MemoryError, match="ran out of memory; lower batch_size"):
        quick().fit(DATA)
