"""The regressor on few columns, where it chooses its own frequencies."""

import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import Matern

import genfast
from genfast._utils.progress import Progress
from genfast.sklearn import FourierGPRegressor
from genfast.sklearn._gp.kernel import unwarped
from genfast.sklearn._gp.kriging import solver
from genfast.sklearn._gp.kriging.field import Field
from genfast.sklearn._gp.kriging.fit import Kriging
from genfast.sklearn._gp.kriging.lattices import lattices_of
from genfast.sklearn._gp.kriging.mixture import Mixture
from genfast.sklearn._gp.kriging.neighbors import MISSING, earlier_neighbors
from genfast.sklearn._gp.kriging.trend import Trend
from genfast.sklearn._gp.reader import FitOptions, Reader
from genfast.sklearn._gp.rows import TrainingRows

COUNT = 1500


@pytest.fixture(autouse=True)
def _briefly(monkeypatch):
    monkeypatch.setattr("genfast.sklearn._gp.kriging.learning._STEPS", 100)
    monkeypatch.setattr("genfast.sklearn._gp.kriging.learning._BATCH", 96)
    # The rival, with 2,048 features, would take most of the time.
    monkeypatch.setattr("genfast.sklearn._gp.learning._EVIDENCE_BATCH", 256)
    monkeypatch.setattr("genfast.sklearn._gp.fit.USUAL", 256)


def rms(errors):
    return np.mean(errors**2) ** 0.5


def drawn(kernel, dims, noise):
    """Training rows, new rows, and the exact process's mean for the new ones."""
    rng = np.random.default_rng(0)
    X = rng.random((COUNT + 700, dims))
    K = kernel(X) + noise**2 * np.eye(len(X))
    y = np.linalg.cholesky(K) @ rng.normal(size=len(X))
    best = K[COUNT:, :COUNT] @ np.linalg.solve(K[:COUNT, :COUNT], y[:COUNT])
    return X[:COUNT], y[:COUNT], X[COUNT:], y[COUNT:], best


def kriged(X, y, weights=None):
    """Without the rival, and in the target's own units."""
    weights = np.ones(len(y)) if weights is None else weights
    levels, cpu = np.zeros(X.shape[1], int), torch.device("cpu")
    rows = TrainingRows.of(X, y[:, None], weights, levels, np.random.RandomState(0))
    options = FitOptions(None, None, None, cpu, Progress(False), False, X.shape[1])
    reader, space = Reader(np.zeros(1), np.ones(1), options), unwarped(rows, cpu)
    flat = Trend(space.arrays(), *np.zeros((2, len(space.kept))))
    how = len(rows), torch.Generator().manual_seed(0)
    field = Kriging(reader, rows, flat, X.std(0) > 0, *how).solved()

    def predict(new):
        return field.mean(new, cpu)[:, 0], np.hypot(*field.deviations(new, cpu))[:, 0]

    return predict


def _slanted(X):
    return Matern([0.03, 0.3], nu=1.5)(X @ np.array([[0.8, 0.6], [-0.6, 0.8]]))


@pytest.mark.parametrize(
    ("kernel", "dims", "noise"),
    [
        (Matern(0.2, nu=0.5), 2, 0.01),
        (Matern(0.06, nu=np.inf), 2, 0.01),
        (_slanted, 2, 0.03),
        (Matern(0.003, nu=2.5), 1, 0.1),
        (Matern(0.4, nu=1.5), 3, 0.03),
    ],
    ids=["rough", "smooth", "slanted", "series", "three columns"],
)
def test_it_is_nearly_the_exact_process_with_the_true_kernel(kernel, dims, noise):
    X, y, new, truth, best = drawn(kernel, dims, noise)
    mean, std = kriged(X, y)(new)
    assert rms(mean - truth) < 1.08 * rms(best - truth)
    assert 0.92 < np.mean(abs(mean - truth) < 1.96 * std) < 0.98


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_the_lattices_add_up_to_the_kernel_within_their_reach(dims):
    roots = torch.eye(dims) + torch.randn(3, dims, dims).tril(-1) / 2
    roots = (roots / torch.tensor([0.1, 0.3, 2])[:, None, None]).double()
    mixture = Mixture(torch.tensor([0.1, 1, 3]).double(), roots @ roots.mT, torch.tensor(0.0))
    lattices = lattices_of(mixture, 1000, 1e-5, 1 << 20)
    offsets = (2 * torch.rand(200, dims).double() - 1) * (1 + lattices.reaches[0])
    found = (offsets @ lattices.freq.T).cos() @ lattices.variances
    assert_allclose(found, mixture.at(offsets), atol=1e-5)
    coarse = lattices_of(mixture, 1000, 1e-5, 12**dims)
    assert coarse.variances.sum() + coarse.left_out == pytest.approx(4.1, abs=0.02)
    assert coarse.left_out > 0.01


def test_neighbours_are_the_nearest_earlier_rows():
    points = np.random.default_rng(0).random((500, 2))
    distances = np.where(np.tri(500, k=-1), cdist(points, points), np.inf)
    exact = np.where(np.isinf(np.sort(distances)), MISSING, distances.argsort())[:, :10]
    found = earlier_neighbors(points, np.arange(500), 10).numpy()
    assert ((found == exact) | (found == MISSING)).all()
    assert np.mean(found == exact) > 0.99


def test_a_solver_that_runs_out_of_steps_takes_the_rest_for_noise(monkeypatch):
    monkeypatch.setattr(solver, "_STEP_LIMITS", (15, 15))
    X, y, new, truth, _ = drawn(Matern(0.15, nu=np.inf), 2, 1e-5)
    mean, std = kriged(X, y)(new)
    assert rms(mean - truth) < 0.02
    assert np.mean(abs(mean - truth) < 1.96 * std) > 0.9


def test_weights_divide_the_noise():
    X, y, new, truth, best = drawn(Matern(0.2, nu=1.5), 2, 0.05)
    is_spoilt = np.arange(COUNT) % 5 == 0
    y = y + is_spoilt * np.random.default_rng(1).normal(0, 5, COUNT)
    mean, std = kriged(X, y, np.where(is_spoilt, 1e-4, 1))(new)
    assert rms(mean - truth) < 1.15 * rms(best - truth)
    assert 0.92 < np.mean(abs(mean - truth) < 1.96 * std) < 0.99


def test_exact_data_has_honest_intervals_within_and_beyond_its_range():
    rng = np.random.default_rng(0)
    x, new = rng.uniform(-1, 1, 600), np.r_[rng.uniform(-1, 1, 500), 1.1, 1.3, -1.5, 1e3]
    mean, std = kriged(x[:, None], 2.6 * x**3)(new[:, None])
    is_covered = abs(mean - 2.6 * new**3) < 1.96 * std
    assert is_covered[:500].mean() > 0.9
    assert (abs(mean - 2.6 * new**3) < 3 * std)[500:-1].all()
    assert std[-1] >= 1


def test_rows_far_from_the_others_are_not_lost():
    rng = np.random.default_rng(0)
    x = np.r_[1e4, 1e4, rng.random(COUNT)]
    y = np.where(x > 1, 3, np.sin(300 * x)) + rng.normal(0, 0.05, len(x))
    mean, std = kriged(x[:, None], y)(np.array([[1e4], [0.5]]))
    assert_allclose(mean, [3, np.sin(150)], atol=0.15)
    assert (std < 0.1).all()


def test_cycles_are_found_beside_a_column_of_two_values():
    rng = np.random.default_rng(0)
    X = np.c_[rng.random(3500), rng.integers(2, size=3500)]
    y = np.sin(1200 * X[:, 0]) + X[:, 1] + rng.normal(0, 0.05, 3500)
    assert rms(kriged(X[:3000], y[:3000])(X[3000:])[0] - y[3000:]) < 0.2


def _series(times):
    return np.sin(2 * np.pi * times / 60) + times / 20_000


@pytest.fixture
def series():
    """Six hundred cycles in seconds since 1970, a gap, a constant column and a wrong time."""
    rng = np.random.default_rng(0)
    times = rng.uniform(0, 36_000, 7000)
    times = times[abs(times - 9000) > 300]
    X, y = (
        np.c_[1.7e9 + times, np.ones(len(times))],
        _series(times) + rng.normal(0, 0.1, len(times)),
    )
    X[0, 0] = 0
    return X, y


def test_a_series_with_many_cycles(series):
    model = FourierGPRegressor(random_state=0).fit(*series)
    times = np.r_[10_000:35_000:7.0, 9000, 40_000, 1e300]
    mean, std = model.predict(new := np.c_[1.7e9 + times, 0 * times], return_std=True)
    assert rms((mean - _series(times))[:-3]) < 0.1
    assert model.noise_std_ == pytest.approx(0.1, rel=0.15)
    assert model.n_components_ > 2048
    assert model.length_scale_[1] == np.inf
    # In the gap, beyond the range, and far away.
    assert (std[-3:] > 0.6).all()
    assert np.isfinite([mean, std]).all()
    assert_allclose(model.predict(new[:1], True), [mean[:1], std[:1]], rtol=1e-8)
    for twin in pickle.loads(pickle.dumps(model)), FourierGPRegressor(random_state=0).fit(*series):
        assert_array_equal(twin.predict(new, True), (mean, std))


def test_it_works_on_the_direct_kernels_and_for_each_target(series):
    X, y = series[0][:3000], series[1][:3000]
    with genfast.backend("cpu"):
        model = FourierGPRegressor(frequency_steps=0, random_state=0).fit(X, np.c_[y, 0 * y])
        found = model.predict(series[0][3000:])
    assert [isinstance(part, Field) for part in model._posterior.parts] == [True, False]
    assert rms(found[:, 0] - series[1][3000:]) < 0.35
    assert not found[:, 1].any()


def test_random_features_stay_where_a_warping_helps_or_their_number_is_given(series):
    rng = np.random.default_rng(0)
    hidden = rng.random((600, 2))
    y = np.sin(12 * hidden[:, 0]) * hidden[:, 1] + rng.normal(0, 0.05, 600)
    assert FourierGPRegressor(random_state=0).fit(np.exp(9 * hidden), y).n_components_ <= 2048
    model = FourierGPRegressor(n_components=64, frequency_steps=0, random_state=0)
    assert model.fit(*series).n_components_ == 64


def test_a_field_has_a_trend_and_draws_paths_with_its_own_covariance(series, monkeypatch):
    monkeypatch.undo()  # A brief fit misjudges the noise, which paths are not corrected for.
    model = FourierGPRegressor(frequency_steps=0, random_state=0).fit(*(t[1:4000] for t in series))
    assert isinstance(model._posterior.parts[0], Field)
    new = np.c_[1.7e9 + np.array([5000, 9000, 9003, 9100, 100_000]), np.ones(5)]
    mean, cov = model.predict(new, return_cov=True, with_noise=False)
    draws, std = model.sample_y(new, 40), cov.diagonal() ** 0.5
    assert (abs(draws.mean(1) - mean) < 0.6 * std).all()
    assert_allclose(draws.std(1) / std, 1, atol=0.45)
    assert_allclose(np.corrcoef(draws), cov / std / std[:, None], atol=0.45)
    assert mean[-1] == pytest.approx(100_000 / 20_000, rel=0.25)
    assert cov[1, 2] > 0.8 * cov[1, 1]
