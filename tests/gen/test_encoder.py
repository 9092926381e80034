import copy

import numpy as np
import pytest
import torch
from torch import nn

import genfast
from tests.support.data import DATA
from tests.support.models import quick

from .pictures import MODES, PICTURES, Apply, assert_same_weights, on_pictures, painter, reader


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("network", [lambda: None, painter], ids=["default", "own"])
def test_an_encoder_stays_frozen_and_is_saved(network, mode, tmp_path):
    encoder, before = reader(), reader()
    model = on_pictures(generator=network(), encoder=encoder, **MODES[mode]).fit(PICTURES)
    assert_same_weights(encoder, before)
    assert encoder.training
    assert all(p.requires_grad and p.grad is None for p in encoder.parameters())
    assert len(model.ball.features.scale) == 6

    model.save(tmp_path)
    loaded = genfast.load(tmp_path, generator=network(), encoder=reader(seed=1))
    assert_same_weights(loaded.encoder, before)
    np.testing.assert_equal(*([m.sample(5, seed=0), m.score(PICTURES)] for m in (loaded, model)))
    with pytest.raises(ValueError, match=r"encoder=Sequential\(...\)"):
        genfast.load(tmp_path, generator=network())
    with pytest.raises(ValueError, match="does not fit the encoder"):
        genfast.load(tmp_path, generator=network(), encoder=nn.Linear(2, 2))


def test_the_ball_sees_only_the_encoder_s_output():
    model = quick(encoder=Apply(lambda x: x[:, :1].mul_(2))).fit(DATA)
    np.testing.assert_equal(model.score(DATA), model.score(DATA * [1, -50]))
    assert (model.score(DATA + 50) > 0).all()


def test_the_generator_learns_through_the_encoder():
    def error(**settings):
        model = quick(generator_steps=250, batch_size=128, **settings).fit(data)
        return abs(np.cos(20 * model.sample(4000, seed=0)).mean() - np.cos(20 * data).mean())

    # Stripes that the kernel on the rows is too wide to see. Signs in the noise can choose one.
    rng = np.random.default_rng(0)
    data = (rng.integers(3, size=(1000, 1)) * np.pi / 10) + rng.normal(0, 0.02, (1000, 1))
    settings = {"scale": 0.3, "coarse_to_fine": False, "noise": "mixed", "lr": 0.01}
    assert error(encoder=Apply(lambda x: (20 * x).cos()), **settings) < 0.7 * error(**settings)


@pytest.mark.parametrize(
    ("encoder", "cause"),
    [
        (nn.Linear(3, 2), r"fails on rows of shape \(2, 2\)"),
        (Apply(torch.detach), "must have a gradient"),
        (Apply(lambda x: x * 0), "differ between rows"),
        (Apply(lambda x: x.flatten()), "maps 2 rows"),
        (Apply(lambda x: (x, x)), "must return a tensor"),
        (torch.sin, "must be a torch.nn.Module"),
    ],
)
def test_an_unsuitable_encoder_is_named(encoder, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        quick(encoder=encoder).fit(DATA)


def test_a_checkpoint_of_another_encoder_is_refused(tmp_path):
    quick(encoder=(encoder := nn.Linear(2, 3))).fit(DATA, checkpoint=tmp_path / "state")
    quick(encoder=copy.deepcopy(encoder)).fit(DATA, checkpoint=tmp_path / "state")
    for other in None, nn.Linear(2, 3):
        with pytest.raises(ValueError, match="another encoder"):
            quick(encoder=other).fit(DATA, checkpoint=tmp_path / "state")


def test_an_encoder_where_there_is_no_place_for_one(tmp_path):
    with pytest.raises(ValueError, match="leave out code_dim"):
        quick(encoder=reader(), code_dim=4).fit(PICTURES)
    quick().fit(DATA).save(tmp_path)
    with pytest.raises(ValueError, match="leave out `encoder`"):
        genfast.load(tmp_path, encoder=reader())


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_frozen_script_is_an_encoder_but_a_function_is_not(tmp_path):
    encoders = reader(), torch.jit.freeze(torch.jit.script(reader().eval()))
    models = [on_pictures(encoder=each, generator_steps=1).fit(PICTURES) for each in encoders]
    np.testing.assert_allclose(*(model.score(PICTURES) for model in models), atol=1e-3)
    models[0].save(tmp_path)
    with pytest.raises(TypeError, match=r"encoder must be a torch\.nn\.Module"):
        genfast.load(tmp_path, generator=painter(), encoder=torch.sin)
