"""What was asked for stays with a model, and what a fit chose does not."""

import copy
import pickle

import numpy as np
import pytest
import torch
from sklearn.base import clone

import genfast
from tests.support.data import DATA, IMAGES
from tests.support.models import coded, own_generator, quick
from tests.support.programs import ROOT


def test_a_loaded_model_fits_as_one_that_was_never_saved(tmp_path):
    (model := coded(lr=1e-3).fit(IMAGES[:, :12, :12, 0])).save(tmp_path)
    loaded = pickle.loads(pickle.dumps(genfast.load(tmp_path)))
    assert (loaded.code_dim, loaded.lr, loaded.settings) == (None, 1e-3, model.settings)
    for data in DATA[:100], DATA[100:, :1]:
        assert loaded.fit(data).settings == model.fit(data).settings
        np.testing.assert_equal(loaded.sample(5, seed=0), model.sample(5, seed=0))


def test_what_is_set_after_loading_is_kept(tmp_path):
    quick().fit(DATA).save(tmp_path)
    changed = copy.copy(loaded := genfast.load(tmp_path))
    changed.scale, changed.noise_dim = loaded.settings["scale"], 5
    found = changed.fit(DATA[:, :1]).settings
    assert (found["scale"], found["noise_dim"]) == (loaded.settings["scale"], 5)
    assert loaded.scale is None


@pytest.mark.parametrize("name", ["model-1", "codes-2", "table-2", "hadamard-3"])
def test_an_earlier_format_keeps_only_what_no_fit_could_have_chosen(name):
    loaded = genfast.load(ROOT / f"tests/saved/{name}.safetensors")
    asked = loaded.get_params()
    assert [asked[key] for key in ("scale", "scale_mixture", "sampling", "lr")] == [None] * 4
    for key in "num_frequencies", "generator_steps", "nu", "seed":
        assert asked[key] == loaded.settings[key]


def test_a_clone_is_unfitted_and_has_the_settings_asked_for(tmp_path):
    assert clone(genfast.GEN()).get_params() == genfast.GEN().get_params()
    (fitted := quick(nu=0.1).fit(DATA)).save(tmp_path)
    for twin in clone(fitted), clone(genfast.load(tmp_path)):
        assert repr(twin) == repr(quick(nu=0.1))
        assert (twin.generator, twin._fitted) == (None, None)
    assert clone(fitted.set_params(scale_mixture=(1, 2))).scale_mixture == (1, 2)
    with pytest.raises(ValueError, match="not 'steps'"):
        fitted.set_params(steps=3)


def test_a_clone_has_a_copy_of_the_users_generator():
    twin = clone(model := quick(generator=own_generator()))
    assert twin.generator[0].weight is not model.generator[0].weight
    torch.testing.assert_close(twin.generator.state_dict(), model.generator.state_dict())
