"""Fits on a stand-in for a GPU, which refuses mixed devices as CUDA does."""

import functools
from unittest import mock

import pytest
import torch

import genfast
from tests.support import other_device
from tests.support.data import ANIMALS, DATA
from tests.support.models import coded
from tests.support.programs import run_python

from .test_repeatable import FITS

OTHER = other_device.NAME


def _the_stand_in_refuses():
    x = torch.ones(3, device=OTHER)
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(3)
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(3)[x.long()]
    with pytest.raises(RuntimeError, match="generator"):
        x.normal_(generator=torch.Generator())
    with pytest.raises(TypeError, match="CPU"):
        x.numpy()


def _fit_resume_and_load(folder, settings, *data):
    """The device is named without its index, which a GPU's random generator is found by."""
    steps = {"autoencoder_steps": 2, "ball_steps": 2, "generator_steps": 2}
    checkpoint = folder / "checkpoint"
    checkpoint.unlink(missing_ok=True)
    with mock.patch("genfast.gen.training.generator._global_rng_of", return_value=None) as rng_of:
        for _ in range(2):
            model = coded(device=OTHER, **steps, **settings).fit(*data, checkpoint=checkpoint)
    assert {call.args[0].index for call in rng_of.call_args_list} <= {0}
    assert rng_of.called or "generator" not in settings
    model.save(folder)
    own = {name: settings[name] for name in ("generator", "encoder") if name in settings}
    for each in model, genfast.load(folder, device=OTHER, **own):
        assert each.ball.center.device.type == OTHER
        assert len(each.sample(5, seed=0)) == 5
        assert len(each.score(data[0])) == len(data[0])


def everything(folder):
    other_device.install()
    _the_stand_in_refuses()
    fit = functools.partial(_fit_resume_and_load, folder)
    for make in FITS.values():
        fit(*make())
    fit({"likelihood_steps": 2}, ANIMALS)
    fit({}, torch.tensor(DATA, device=OTHER), torch.arange(len(DATA), device=OTHER) % 2)
    with mock.patch("genfast.data.rows._MOST_RESIDENT", DATA.size // 2):
        fit(*FITS["labels"]())


@pytest.mark.slow
def test_no_fit_mixes_devices(tmp_path):
    code = f"""
        import pathlib, {__name__} as test
        test.everything(pathlib.Path({str(tmp_path)!r}))
        print("done")
    """
    assert run_python(code).split() == ["done"]
