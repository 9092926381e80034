import pytest
import torch
from scipy.stats import spearmanr
from sklearn.svm import OneClassSVM
from torch.testing import assert_close

from benchmarks.paper.fits import PlainLoop
from genfast.data import Rows
from genfast.gen.training.ball import SplitBall
from genfast.nn import EnclosingBall, FourierFeatures


def _trained_ball(x, steps=400, nu=0.1, frequencies=1000, **options):
    ball = EnclosingBall(FourierFeatures(x.shape[1], frequencies, seed=0, **options), nu=nu)
    loop = PlainLoop()
    loop.rng.manual_seed(0)
    shared = SplitBall(ball, loop.split, step_frequencies=len(ball.center) // 2)
    shared.train(Rows(x), steps, 1024, loop)
    shared.fit_radius(x)
    return ball


def test_frequencies_stay_fixed():
    ball = EnclosingBall(FourierFeatures(2, 8, learn_scale=True)).requires_grad_(True)
    ball.fit_center(torch.randn(9, 2))
    ball.loss(torch.randn(9, 2)).backward()
    assert not ball.features.freq.requires_grad
    assert all(parameter.grad.any() for parameter in ball.parameters())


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
