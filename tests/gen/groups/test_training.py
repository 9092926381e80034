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
    model = grouped(generator_steps=600, lr=0.03).fit(PICTURES, names, allow_copies=True)
    samples, labels = model.sample(200, seed=0, return_labels=True)
    assert np.mean((labels == "flat") == classes_of(samples)) > 0.85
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


def test_the_bases_become_those_of_the_gradients():
    with seeded_weights(0):
        layer, axes = nn.Linear(5, 4, bias=False), [torch.randn(n, n).svd().U for n in (4, 5)]
        left, right = (each * 0.3 ** torch.arange(len(each)) for each in axes)
        adam, bases = torch.optim.Adam(layer.parameters(), betas=(0.0, 0.0)), Eigenbases(layer)
        for step in range(202):
            before, layer.weight.grad = layer.weight.clone(), left @ torch.randn(4, 5) @ right.T
            bases.step(adam)
            bases.follow(step, adam)
    for side, expected in zip(bases.sides, axes, strict=True):
        assert (side.basis.T @ expected).diagonal().abs().min() > 0.95
    # Without averages, Adam moves each coordinate by the learning rate.
    moved = bases.sides[0].basis.T @ (layer.weight - before) @ bases.sides[1].basis
    torch.testing.assert_close(moved.abs(), torch.full((4, 5), 1e-3), rtol=0.01, atol=0)
