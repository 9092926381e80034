"""Trained frequencies, slices of fixed ones, and the views that both see."""

from unittest import mock

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from torch.testing import assert_close

import genfast
from genfast import functional as F
from genfast.gen.config import Settings
from genfast.gen.networks import draw_noise
from genfast.gen.training.ball import SplitBall
from genfast.gen.training.loss.trained import TrainedMatching
from genfast.gen.training.splits import Shard, Unsplit
from genfast.nn import EnclosingBall, FourierFeatures
from genfast.nn._ball_solver import FrankWolfe
from tests.gen.pictures import CLASSES, MODES, PICTURES, on_pictures, painter
from tests.support.data import ANIMALS, DATA
from tests.support.models import quick


def _distance(points, others):
    """The median distance from a point to the nearest of the others."""
    points, others = (np.float32(rows).reshape(len(rows), -1) for rows in (points, others))
    return np.median(KDTree(others).query(points)[0])


@pytest.mark.parametrize("mode", MODES)
def test_an_untrained_network_learns_images(mode):
    settings = MODES[mode] | {"lr": 0.02, "step_frequencies": 2048, "autoencoder_steps": 0}
    before, after = (
        on_pictures(generator_steps=steps, **settings).fit(PICTURES).sample(300, seed=0)
        for steps in (0, 500)
    )
    assert _distance(after, PICTURES) < 0.75 * _distance(before, PICTURES)
    assert _distance(PICTURES, after) < 0.6 * _distance(PICTURES, before)


def test_batch_normalisation_ends_with_the_statistics_of_many_batches():
    linear, norm, frozen = torch.nn.Linear(16, 2), *(torch.nn.BatchNorm1d(2) for _ in range(2))
    # It would remember only its last batch.
    norm.momentum, frozen.train = 1.0, lambda mode=True: frozen
    frozen.training = False
    network = torch.nn.Sequential(linear, norm, frozen)
    quick(generator=network, generator_steps=100, batch_size=16).fit(DATA)
    inputs = linear(draw_noise(Settings(noise_dim=16), 20_000, torch.Generator())).detach()
    assert ((norm.running_mean - inputs.mean(0)).abs() < 0.1 * inputs.std(0)).all()
    assert (norm.momentum, frozen.running_var.tolist()) == (1, [1, 1])


def test_trained_frequencies_beat_as_many_fixed_ones():
    def distance(trained):
        settings = {"num_frequencies": 32, "autoencoder_steps": 0, "trained_frequencies": trained}
        model = on_pictures(generator_steps=700, lr=0.02, **settings).fit(PICTURES)
        return _distance(model.sample(300, seed=0), PICTURES)

    assert distance(32) < 0.7 * distance(0)


def test_frequencies_move_but_never_grow(monkeypatch):
    seen, limit = {}, TrainedMatching.limit_lengths

    def watched(term):
        limit(term)
        seen.setdefault(term, term.freq.detach().clone())
        assert (term.freq.norm(dim=1, keepdim=True) <= term._longest * 1.0001).all()

    monkeypatch.setattr(TrainedMatching, "limit_lengths", watched)
    on_pictures(**MODES["trained"]).fit(PICTURES)
    assert [term.scaled.view.per_row for term in seen] == [1, 9]
    assert not any(torch.allclose(term.freq, first, atol=0.05) for term, first in seen.items())


@pytest.mark.parametrize("data", [DATA, ANIMALS], ids=["array", "table"])
def test_our_own_generators_can_have_trained_frequencies(data):
    model = quick(trained_frequencies=16).fit(data)
    assert np.isfinite(model.history["matching"]).all()
    assert model.sample(4).shape == (4, data.shape[1])


@pytest.mark.parametrize("sampling", ["independent", "hadamard"])
def test_slices_average_to_the_whole_loss(sampling):
    ball = EnclosingBall(FourierFeatures(5, 512, sampling=sampling)).requires_grad_(False)
    x, real = torch.randn(2, 40, 5)
    ball.fit_center(real)
    whole, split = Shard.whole(ball, ball.center), Unsplit()
    slices = whole.slices(150)
    assert {each.freq.count for each in slices} == {128 if sampling == "hadamard" else 150}
    slices = whole.slices(128)
    for measure in lambda s: s.distances(x), lambda s: split.matching(s, x, len(x)):
        assert_close(torch.stack([measure(each) for each in slices]).mean(0), measure(whole))


def test_a_step_takes_each_slice_in_turn_and_never_all():
    settings = {"num_frequencies": 256, "step_frequencies": 64, "coarse_to_fine": False}
    with mock.patch.object(F, "generator_loss", wraps=F.generator_loss) as loss:
        quick(generator_steps=8, **settings).fit(DATA)
    used = [call.args[1].stored for call in loss.call_args_list]
    assert [len(freq) for freq in used] == [64] * 8
    assert len(torch.cat(used[:4]).unique(dim=0)) == 256
    assert_close(used[:4], used[4:])


def test_the_ball_and_the_generator_use_the_fused_hinge():
    with mock.patch.object(F, "ball_hinge_loss", wraps=F.ball_hinge_loss) as hinge:
        on_pictures(ball_steps=3, generator_steps=4, **MODES["trained"]).fit(PICTURES)
    assert [call.args[0].requires_grad for call in hinge.call_args_list] == [False] * 3 + [True] * 4


def test_a_slice_finds_the_rows_that_move_the_ball():
    def gradient(step_frequencies):
        ball = EnclosingBall(FourierFeatures(3, 4096, scale=0.5, seed=0), nu=0.05)
        ball.fit_center(x)
        solver = FrankWolfe(ball.center, ball.features.parameters(), ball.nu, 1)
        return SplitBall(ball, Unsplit(), step_frequencies).backward(solver, x), ball.center.grad

    x = torch.randn(400, 3, generator=torch.Generator().manual_seed(0))
    assert_close(gradient(512), gradient(4096))


@pytest.mark.parametrize("trained", [8, 0])
def test_triton_s_kernels_take_the_same_steps(trained, monkeypatch):
    def history():
        sizes = {"num_frequencies": 32, "step_frequencies": 16, "batch_size": 4, "ball_steps": 1}
        settings = {"trained_frequencies": trained, "generator_steps": 2, "autoencoder_steps": 1}
        model = on_pictures(generator=painter(18), **sizes, **settings)
        return model.fit(PICTURES[:8], CLASSES[:8]).history

    pytest.importorskip("triton")
    if torch.cuda.is_available():
        pytest.skip("test_graphs.py runs these steps on the GPU itself")
    expected = history()
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with genfast.backend("triton"):
        found = history()
    for name in "ball_loss", "matching", "hinge":
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-2, atol=1e-4)
