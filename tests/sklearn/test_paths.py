"""The regressor's covariance, its draws of the function, and exact or stated noise."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern

from benchmarks.models.optimization import branin, regret
from genfast.sklearn import FourierGPRegressor

RNG = np.random.default_rng(0)
X, NEW = RNG.random((120, 2)), RNG.uniform(0.02, 0.98, (12, 2))
NOISE = RNG.normal(0, 0.1, len(X))


def wave(x):
    return np.sin(7 * x[:, 0]) * np.cos(5 * x[:, 1])


def fitted(count, noise, **settings):
    model = FourierGPRegressor(random_state=0, **settings)
    return model.fit(X[:count], wave(X[:count]) + noise * NOISE[:count])


@pytest.mark.parametrize(
    ("count", "noise", "settings"),
    [(20, 0, {}), (120, 0, {}), (120, 1, {}), (120, 1, {"n_components": 256})],
    ids=["few exact rows", "many exact rows", "noise", "features"],
)
def test_draws_have_the_predicted_mean_and_covariance(count, noise, settings):
    model = fitted(count, noise, **settings)
    mean, cov = model.predict(NEW, return_cov=True, with_noise=False)
    draws, std = model.sample_y(NEW, 1500), cov.diagonal() ** 0.5
    assert_allclose((draws.mean(1) - mean) / std, 0, atol=0.12)
    assert_allclose(np.cov(draws) / std / std[:, None], cov / std / std[:, None], atol=0.2)


def test_the_rough_kernel_draws_with_its_covariance():
    model = FourierGPRegressor(random_state=0).fit(X, (X[:, 0] > 0.5) * (X[:, 1] > 0.3) + NOISE / 2)
    assert model._posterior.parts[0].space["roughness"][0] > 0.1
    std = model.predict(NEW, return_std=True, with_noise=False)[1]
    assert_allclose(model.sample_y(NEW, 1500).std(1), std, rtol=0.1)


@pytest.mark.parametrize("noise", [0, 0.1])
def test_it_agrees_with_scikit_learn_on_few_rows(noise):
    y = wave(X[:40]) + 10 * noise * NOISE[:40]
    exact = GaussianProcessRegressor(
        ConstantKernel() * Matern([0.3] * 2, nu=2.5), alpha=noise**2 + 1e-10
    )
    mean, cov = exact.fit(X[:40], y).predict(NEW, return_cov=True)
    draws = FourierGPRegressor(noise_std=noise, random_state=0).fit(X[:40], y).sample_y(NEW, 1500)
    std = cov.diagonal() ** 0.5
    assert_allclose((draws.mean(1) - mean) / std, 0, atol=0.6)
    assert_allclose(draws.std(1) / std, 1.1, atol=0.4)
    assert_allclose(np.corrcoef(draws), cov / std / std[:, None], atol=0.2)


def test_the_covariance_has_the_variances_of_new_observations():
    model = fitted(120, 1)
    twice = np.repeat(NEW, 2, 0)
    cov, std = model.predict(twice, return_cov=True)[1], model.predict(twice, return_std=True)[1]
    assert_allclose(cov.diagonal(), std**2)
    assert cov[0, 0] - cov[0, 1] == pytest.approx(0.01, rel=0.6)
    assert np.linalg.eigvalsh(cov).min() > 0
    with pytest.raises(ValueError, match="not both"):
        model.predict(NEW, return_std=True, return_cov=True)


@pytest.mark.parametrize("settings", [{}, {"n_components": 64}])
def test_a_path_is_one_function_with_a_gradient(settings):
    paths = fitted(120, 1, **settings).sample_paths(3, random_state=0)
    x = torch.tensor(np.r_[NEW[:3], [[1.2, -0.1]]], requires_grad=True)
    assert torch.autograd.gradcheck(paths, x, eps=1e-7, atol=1e-3, rtol=1e-3)
    assert_allclose(paths(x[:1]).detach(), paths(x)[:1].detach(), atol=1e-8)
    assert_allclose(single := paths(x.detach().float()), paths(x).detach(), atol=1e-3)
    assert single.dtype == torch.float32


def test_each_target_has_its_own_draws():
    model = FourierGPRegressor(random_state=0).fit(X[:30], wave(X[:30])[:, None] * [1, 100])
    draws, cov = model.sample_y(NEW, 400), model.predict(NEW, return_cov=True)[1]
    assert (draws.shape, cov.shape) == ((12, 2, 400), (12, 12, 2))
    assert_allclose(draws.var(2), cov.diagonal().T, rtol=0.4)
    assert_array_equal(model.sample_y(NEW, 400), draws)
    assert not np.allclose(model.sample_y(NEW, 400, random_state=1), draws)


@pytest.mark.parametrize("count", [8, 120])
def test_a_stated_noise_is_kept(count):
    assert fitted(count, 1, noise_std=0.3).noise_std_ == pytest.approx(0.3)
    model, y = fitted(count, 1, noise_std=0), wave(X[:count]) + NOISE[:count]
    mean, std = model.predict(X[:count], return_std=True)
    assert (model.noise_std_, *mean, *std) == pytest.approx((0, *y, *0 * y), abs=1e-3)
    assert_allclose(model.sample_y(X[:count], 2), np.c_[y, y], atol=1e-3)


def test_noise_is_found_only_where_it_is():
    assert FourierGPRegressor().fit(X[:40], branin(X[:40])).noise_std_ == 0
    assert fitted(60, 1).noise_std_ == pytest.approx(0.1, rel=0.5)


def test_expected_improvement_gets_close_to_the_minimum():
    found = regret(lambda: FourierGPRegressor(random_state=0), seed=0)
    assert found.regret < 1e-5
    assert found.coverage > 0.9


def test_a_narrow_peak_in_exact_data_is_no_gross_error():
    x = np.r_[[[0.5, 0.5]], X[:30]]
    y = x[:, 0] - 3 * np.exp(-((x - 0.5) ** 2).sum(1) / 0.002)
    assert FourierGPRegressor(random_state=0).fit(x, y).outliers_.size == 0
    assert FourierGPRegressor(random_state=0).fit(x, np.r_[-9999, y[1:]]).outliers_.tolist() == [0]


def test_few_rows_of_a_skewed_column_are_warped():
    x = np.exp(2 * np.random.default_rng(0).normal(size=(500, 2)))
    model = FourierGPRegressor(random_state=0).fit(x[:25], np.log(x[:25, 0]) + NOISE[:25])
    assert model.score(x, np.log(x[:, 0])) > 0.6


def test_two_rows_leave_doubt():
    assert FourierGPRegressor().fit([[0], [1]], [0, 1]).predict([[2]], True)[1] > 0.4


def test_weights_divide_a_stated_noise():
    y, models = wave(X[:20]), [FourierGPRegressor(noise_std=each) for each in (1, 0.05)]
    found = models[0].fit(X[:20], y, np.full(20, 400)).predict(NEW, True)
    assert_allclose(found, models[1].fit(X[:20], y).predict(NEW, True), atol=1e-4)


def test_one_draw_has_the_doubt_of_an_empty_cell_and_of_a_far_one():
    model = FourierGPRegressor(n_components=256, random_state=0).fit(X, 3 * X[:, 0] + NOISE)
    new = [[np.nan, 0.5], [2, 0.5]]
    draws = np.hstack([model.sample_y(new, random_state=seed) for seed in range(100)])
    assert_allclose(draws.std(1), model.predict(new, True, with_noise=False)[1], rtol=0.3)


def test_second_derivatives_are_refused():
    paths = fitted(20, 0).sample_paths()
    with pytest.raises(NotImplementedError, match="second derivatives"):
        torch.autograd.functional.hessian(lambda x: paths(x).sum(), torch.rand(1, 2))


def test_few_rows_with_a_slight_noise():
    model = FourierGPRegressor(random_state=0).fit(X[:40], X[:40, 0] + NOISE[:40] / 20)
    assert model.outliers_.size == 0
    assert_allclose(model.predict(NEW), NEW[:, 0], atol=0.02)
