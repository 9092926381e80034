import copy

import numpy as np
import pytest
import torch
from scipy.stats import spearmanr
from sklearn.svm import OneClassSVM
from torch.testing import assert_close

from genfast import functional as F
from genfast.gen.rows import Rows
from genfast.gen.schedule import Schedule
from genfast.gen.settings import Settings
from genfast.gen.training import train_ball
from genfast.nn import EnclosingBall, FourierFeatures, SignProjection


def _trained_ball(x, steps=400, nu=0.1, frequencies=1000, **options):
    ball = EnclosingBall(FourierFeatures(x.shape[1], frequencies, seed=0, **options), nu=nu)
    rng = torch.Generator().manual_seed(0)
    settings = Settings(ball_steps=steps, batch_size=512)
    train_ball(ball, Rows(x), x, settings, rng, Schedule(progress=False, checkpoint=None))
    return ball


@pytest.mark.parametrize("learn_scale", [False, True, "shape"])
def test_state_carries_the_whole_layer(learn_scale):
    first = FourierFeatures(3, 20, scale=[1, 2, 3], learn_scale=learn_scale, seed=0)
    for parameter in first.parameters():
        parameter.data.normal_()
    second = FourierFeatures(3, 20, scale=[1, 1, 1], learn_scale=learn_scale, seed=1)
    second.load_state_dict(first.state_dict())
    x = torch.randn(5, 3)
    assert torch.equal(first(x), second(x))
    assert torch.equal(first(x), copy.deepcopy(first)(x))


def test_a_seed_is_local_and_none_is_global():
    state = torch.get_rng_state()
    assert torch.equal(FourierFeatures(2, 5, seed=1).freq, FourierFeatures(2, 5, seed=1).freq)
    assert torch.equal(state, torch.get_rng_state())
    unseeded = FourierFeatures(2, 5).freq
    assert torch.equal(unseeded, FourierFeatures(2, 5, seed=0).freq)  # the tests' global seed
    assert not torch.equal(unseeded, FourierFeatures(2, 5).freq)


def test_frequencies_stay_fixed():
    ball = EnclosingBall(FourierFeatures(2, 8, learn_scale=True)).requires_grad_(True)
    ball.fit_center(torch.randn(9, 2))
    ball.loss(torch.randn(9, 2)).backward()
    assert not ball.features.freq.requires_grad
    assert all(parameter.grad.any() for parameter in ball.parameters())


def test_a_learned_shape_keeps_the_size_and_its_bounds():
    layer = FourierFeatures(4, 8, scale=3.0, learn_scale="shape")
    layer.scale_shape.data = torch.tensor([-1e9, 1e9, 1e9, 1e9])
    assert layer.scale.log().mean().exp().item() == pytest.approx(3)
    assert ((layer.scale >= 1.5) & (layer.scale <= 6)).all()


def test_a_ball_in_float64_and_compiled():
    ball, x = EnclosingBall(FourierFeatures(2, 16)).double(), torch.randn(30, 2).double()
    ball.fit_center(x)
    ball.fit_radius(x)
    expected = (ball.features(x) - ball.center).square().sum(1) - ball.radius_sq
    assert_close(torch.compile(ball, fullgraph=True, backend="aot_eager")(x), expected)
    assert_close(ball.loss(x), 0.1 * ball.radius_sq + expected.relu().mean())


@pytest.mark.parametrize(("nu", "outside"), [(0.01, 10), (0.5, 500)])
def test_the_share_outside_is_nu(nu, outside):
    x = torch.randn(1000, 2)
    assert (_trained_ball(x, 50, nu)(x) > 0).sum() == outside


def test_a_ball_is_a_one_class_svm():
    x = torch.randn(600, 2) * torch.tensor([1.0, 2.0])
    ball = _trained_ball(x, 3000, frequencies=500)
    features = ball.features(x).numpy()
    svm = OneClassSVM(kernel="linear", nu=0.1, tol=1e-6).fit(features)
    optimum = EnclosingBall(ball.features, nu=0.1)
    optimum.center.data = torch.tensor(svm.coef_[0] / svm.dual_coef_.sum(), dtype=torch.float32)
    optimum.fit_radius(x)
    assert ball.loss(x).item() == pytest.approx(optimum.loss(x).item(), rel=1e-3)
    assert spearmanr(ball(x), -svm.decision_function(features)).statistic > 0.98


def test_long_training_does_not_collapse():
    x = torch.randn(200, 2)
    ball = _trained_ball(x, 4000, frequencies=200, learn_scale="shape")
    assert ball(x).std() > 1e-3
    assert ball(torch.tensor([8.0, 8.0])) > 0


@pytest.mark.parametrize(
    "bad",
    [
        {"in_features": 0},
        {"num_frequencies": 2.5},
        {"scale": -1},
        {"scale": [1, 2, 3]},
        {"scale": np.nan},
        {"scale_mixture": []},
        {"learn_scale": "yes"},
        {"seed": -1},
        {"gamma": 1, "lengthscale": 1},
        {"gamma": 1, "kernel": "matern"},
        {"lengthscale": 0},
        {"kernel": "rbf"},
        {"nu": 0.1},
        {"sampling": "sobol"},
    ],
    ids=str,
)
def test_bad_settings_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        FourierFeatures(**{"in_features": 2, "num_frequencies": 4, **bad})


def test_sign_planes_travel_in_the_state():
    first, second = SignProjection(3, 20, seed=0), SignProjection(3, 20, seed=1)
    x = torch.randn(5, 3)
    assert not torch.equal(first(x), second(x))
    second.load_state_dict(first.state_dict())
    assert torch.equal(first(x), second(x))
    assert_close(first.double()(x.double()), second(x).double())
    assert not list(first.parameters())


def test_only_planes_with_offsets_see_a_points_length():
    x = torch.randn(50, 3)
    for through_origin in False, True:
        layer = SignProjection(3, 20, through_origin=through_origin)
        assert torch.equal(layer(x)[:, 3:], layer(2 * x)[:, 3:]) == through_origin


def test_given_planes_are_copied_and_checked():
    normals, state = torch.eye(2), torch.get_rng_state()
    layer = SignProjection.from_planes(normals)
    normals.neg_()
    assert layer(torch.tensor([1.0, -1.0])).tolist() == [1, -1, 1, -1]
    assert torch.equal(state, torch.get_rng_state())
    with pytest.raises(ValueError, match="normals must"):
        SignProjection.from_planes([1, 2])
    with pytest.raises(ValueError, match="offsets must"):
        SignProjection.from_planes(normals, [1, 2, 3])


@pytest.mark.filterwarnings("error")
def test_planes_from_reversed_arrays_and_parameters():
    layer = SignProjection.from_planes(np.eye(2)[::-1], torch.nn.Parameter(torch.ones(2)))
    assert layer.normals.tolist() == [[0, 1], [1, 0]]
    assert not layer.offsets.requires_grad


@pytest.mark.parametrize("layer", [FourierFeatures, SignProjection])
def test_a_layer_of_integers_is_refused(layer):
    with pytest.raises(TypeError, match="floating-point"):
        layer(3, 2, dtype=torch.int64)


def test_signs_mapped_over_an_empty_batch():
    signs = torch.vmap(F.sign_projection)(torch.ones(0, 5, 3), torch.ones(0, 4, 3))
    assert signs.shape == (0, 5, 4)
