import pickle

import numpy as np
import pytest
import torch
from torch import nn

import genfast
from genfast._utils.tensors import seeded_weights
from genfast.gen.training.optim.soap import Eigenbases
from genfast.io import tensors as storage
from tests.gen.pictures import CLASSES, MODES, PICTURES, classes_of, on_pictures, painter
from tests.support.models import interrupted_at, writing_format


def grouped(**settings):
    return on_pictures(**MODES["grouped"] | settings)


def test_clusters_reach_the_network_through_its_noise(tmp_path):
    model = grouped(generator_steps=150).fit(PICTURES, allow_copies=True)
    assert np.isnan(model.history["hinge"]).all()
    assert model.labels is None
    noise, samples = model.noise_for_generator(300, seed=1), model.sample(300, seed=1)
    np.testing.assert_allclose(
        255 * model.generator(noise).detach().view(-1, 12, 12), samples, atol=2
    )
    assert (noise[:, :2].amax(1) > 2).all()
    assert 0.35 < classes_of(samples).mean() < 0.65
    model.save(tmp_path)
    for copy in genfast.load(tmp_path, generator=painter()), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(copy.sample(300, seed=1), samples)


def test_samples_come_with_their_labels():
    names = np.array(["upright", "flat"])[CLASSES]
    model = grouped(generator_steps=150).fit(PICTURES, names, allow_copies=True)
    samples, labels = model.sample(200, seed=0, return_labels=True)
    assert np.mean((labels == "flat") == classes_of(samples)) > 0.95
    assert 70 < sum(labels == "flat") < 130
    assert model.sample(2, given="flat", return_labels=True)[1].tolist() == ["flat"] * 2
    with pytest.raises(ValueError, match="no labels"):
        grouped().fit(PICTURES).sample(2, return_labels=True)


def test_a_step_takes_some_of_many_labels():
    model = grouped(generator=painter(16 + 50), hinge_weight=0.1).fit(PICTURES, np.arange(200) % 50)
    assert np.isfinite([model.history["matching"], model.history["hinge"]]).all()


@pytest.mark.parametrize("write", [7, 8, 20, 29])
def test_a_resumed_fit_has_the_same_bits_and_no_new_summary(write, tmp_path, monkeypatch):
    expected = grouped(generator_steps=30).fit(PICTURES)
    with interrupted_at(write):
        grouped(generator_steps=30).fit(PICTURES, checkpoint=tmp_path / "state")
    monkeypatch.setattr("genfast.gen.training.summary.exact_summary", None)
    found = grouped(generator_steps=30).fit(PICTURES, checkpoint=tmp_path / "state")
    torch.testing.assert_close(
        *(m.generator.state_dict() for m in (found, expected)), rtol=0, atol=0
    )


def test_a_checkpoint_of_format_7_goes_on_without_its_codes(tmp_path):
    """Its loss had one more view, between the patches and the ball's."""
    path, settings = tmp_path / "state", {"coarse_to_fine": True}
    expected = on_pictures(**settings).fit(PICTURES)
    with interrupted_at(12):
        on_pictures(**settings).fit(PICTURES, checkpoint=path)
    tensors, about = storage.read(path, "checkpoint")
    patches, ball = tensors["generator.objective.norms"]
    tensors["generator.objective.norms"] = torch.stack([patches, torch.tensor(9.0), ball])
    tensors["autoencoder.losses.value"] = torch.zeros(5)
    about["settings"]["hinge_weight"], about["resolved"]["plan"]["view_code_dim"] = 0.01, 16
    del about["resolved"]["plan"]["grouped"]
    with writing_format(7):
        storage.write(path, tensors, about, "checkpoint")
    found = on_pictures(**settings, hinge_weight=0.01).fit(PICTURES, checkpoint=path)
    np.testing.assert_array_equal(found.history["matching"], expected.history["matching"])


def test_steps_in_the_eigenbases_solve_what_adam_cannot():
    def loss_after_training(rotates):
        with seeded_weights(0):
            layer, mixing = nn.Linear(12, 6, bias=False), torch.linalg.qr(torch.randn(12, 12)).Q
            x = torch.randn(256, 12) * torch.logspace(0, -3, 12) @ mixing
            y = x @ torch.randn(12, 6)
        adam, bases = torch.optim.Adam(layer.parameters(), 0.05, eps=1e-12), Eigenbases(layer)
        for step in range(300):
            adam.param_groups[0]["lr"] = 0.05 * (1 - step / 300)
            adam.zero_grad()
            (loss := (layer(x) - y).square().mean()).backward()
            bases.step(adam)
            if rotates:
                bases.follow(step, adam)
        return loss.item()

    assert loss_after_training(True) < loss_after_training(False) / 10
