"""What GEN chooses for a setting that is left out."""

import numpy as np
import pytest
import torch

import genfast
from genfast.backends import BACKENDS


@pytest.mark.parametrize(("dims", "sampling"), [(64, "independent"), (65, "hadamard")])
def test_the_trainer_chooses_by_width_and_learns(dims, sampling, tmp_path):
    data = np.random.default_rng(0).normal(size=(400, 3)) @ np.random.default_rng(1).normal(
        size=(3, dims)
    )
    model = genfast.GEN(num_frequencies=1000, ball_steps=10, generator_steps=150, seed=0).fit(data)
    assert model.settings["sampling"] == sampling
    assert model.history["matching"][-10:].mean() < 0.05 * model.history["matching"][0]
    model.save(tmp_path)
    np.testing.assert_equal(genfast.load(tmp_path).score(data), model.score(data))


def test_presets_and_back_ends_without_kernels_stay_dense(monkeypatch):
    def chosen(**settings):
        model = genfast.GEN(ball_steps=0, generator_steps=0, **settings)
        return model.fit(torch.randn(20, 70)).settings["sampling"]

    assert chosen(preset="frey") == "independent"
    assert chosen(preset="frey", num_frequencies=6000) == "hadamard"
    monkeypatch.setattr(
        BACKENDS["cpu"], "refusal", lambda *request: "no kernels" if "hadamard" in request else None
    )
    assert chosen() == "independent"
