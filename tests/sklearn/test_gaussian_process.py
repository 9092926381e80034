"""The Gaussian-process regressor and classifier."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.datasets import make_friedman1
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, recall_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from benchmarks.harness.machine import peak_bytes
from genfast.sklearn import FourierGPClassifier, FourierGPRegressor
from genfast.sklearn._gp.warping import interpolated, knots_of, positions, warped
from tests.support.determinism import Unrepeatable
from tests.support.memory import assert_peak_below

NOISE = 0.1


def problem(count, seed=0):
    """Columns in their own units. One is skewed, one is irrelevant and one is constant."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, count))
    X = np.stack([1e6 + a / 1000, np.exp(2 * b), 50 * c, np.ones(count)], 1)
    return X, np.sin(2 * a) + b + NOISE * rng.normal(size=count)


X, y = problem(200)
NEW, TRUTH = problem(2000, seed=1)


def regressor(**settings):
    return FourierGPRegressor(**{"n_components": 256, "random_state": 0} | settings)


def error(predictions, truth=TRUTH):
    return np.mean((predictions - truth) ** 2) ** 0.5


def coverage(model):
    mean, std = model.predict(NEW, return_std=True)
    return np.mean(abs(mean - TRUTH) < 1.96 * std)


@pytest.fixture
def briefly(monkeypatch):
    monkeypatch.setattr("genfast.sklearn._gp.learning._EVIDENCE_STEPS", 12)
    monkeypatch.setattr("genfast.sklearn._gp.learning._EVIDENCE_BATCH", 256)


@pytest.mark.usefixtures("briefly")
@parametrize_with_checks(
    [
        kind(n_components=n)
        for kind in (FourierGPRegressor, FourierGPClassifier)
        for n in (None, 128)
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_raw_columns_need_no_tuning():
    model = FourierGPRegressor(random_state=0).fit(X, y)
    assert np.median(abs(model.predict(NEW) - TRUTH)) < 1.1 * NOISE
    assert 0.9 < coverage(model) < 0.99
    assert model.noise_std_ == pytest.approx(NOISE, rel=0.4)
    relative = model.length_scale_[:3] / X.std(0)[:3]
    assert relative[2] > 5 * relative[0]
    assert model.length_scale_[3] == np.inf


def test_far_from_the_data_it_stays_finite_and_says_so():
    mean, std = regressor().fit(X, y).predict([[1e6, 1, 0, 1], [1e300, 1, 0, 9]], return_std=True)
    assert np.isfinite([mean, std]).all()
    assert std[1] > 5 * std[0]


def test_pure_noise_is_not_fitted():
    rows, noise = np.split(np.random.default_rng(0).normal(size=(1060, 11)), [10], 1)
    mean, std = regressor().fit(rows[:60], noise[:60, 0]).predict(rows[60:], return_std=True)
    assert error(mean, noise[60:, 0]) < 1.15
    assert np.mean(abs(mean - noise[60:, 0]) < 1.96 * std) > 0.9


@pytest.mark.usefixtures("briefly")
def test_frequencies_are_kept_only_if_held_out_rows_gain():
    rows = np.random.default_rng(0).normal(size=(3000, 6))
    wave = np.sin(rows.sum(1))
    fixed, trained = (regressor(frequency_steps=n).fit(rows[:2000], wave[:2000]) for n in (0, 400))
    assert (fixed.learned_frequencies_, trained.learned_frequencies_) == (False, True)
    assert error(trained.predict(rows), wave) < error(fixed.predict(rows), wave) / 3


@pytest.mark.usefixtures("briefly")
def test_conjugate_gradients_take_over_for_many_features(monkeypatch):
    rows, settings = problem(2000), {"frequency_steps": 0, "n_components": 512}
    direct = regressor(**settings).fit(*rows)
    monkeypatch.setattr("genfast.sklearn._gp.fit.MOST_SOLVED_DIRECTLY", 128)
    monkeypatch.setattr("genfast.sklearn._gp.fit.USUAL", 128)
    iterated = regressor(**settings).fit(*rows)
    assert error(iterated.predict(NEW)) < 1.2 * error(direct.predict(NEW))
    assert 0.9 < coverage(iterated) < 0.99
    monkeypatch.setattr("genfast.sklearn._gp.features._MOST_ITERATIONS", 1)
    with pytest.warns(ConvergenceWarning):
        regressor(**settings).fit(X, y)


def test_several_targets_keep_their_own_units():
    model = regressor().fit(X, np.stack([y, 1e200 * y, np.full(len(y), 0.3)], 1))
    mean, std = model.predict(NEW, return_std=True)
    assert_allclose(mean[:, 1] / 1e200, mean[:, 0], atol=1e-4)
    assert_allclose(std[:, 1] / 1e200, std[:, 0], rtol=1e-3)
    assert_array_equal([mean[:, 2], std[:, 2]], [[0.3] * len(NEW), [0] * len(NEW)])


@pytest.mark.parametrize("copies", [1, 5], ids=["a model each", "shared models"])
def test_a_noisy_target_does_not_spoil_a_precise_one(copies):
    rng = np.random.default_rng(0)
    rows = rng.uniform(-2, 2, (1200, 2))
    truth = np.sin(2 * rows[:, 0]) * rows[:, 1]
    targets = truth[:200, None] + np.tile([1, 0.01], copies) * rng.normal(size=(200, 2 * copies))
    together = regressor().fit(rows[:200], targets).predict(rows[200:])
    for target in 0, 1:
        alone = regressor().fit(rows[:200], targets[:, target]).predict(rows[200:])
        assert error(together[:, target], truth[200:]) < 1.5 * error(alone, truth[200:])


@pytest.mark.parametrize(
    ("count", "wrong", "factor"),
    [(200, 1, 1000), (200, 5, 1000), (200, 2, -1), (200, 3, 10), (60, 1, 1e30), (400, 8, 100)],
)
def test_gross_errors_in_the_target_are_left_out(count, wrong, factor):
    rows, target = make_friedman1(count + 1000, noise=1, random_state=0)
    spoilt = target[:count] * np.where(np.arange(count) < wrong, factor, 1)
    clean, model = (regressor().fit(rows[:count], each) for each in (target[:count], spoilt))
    assert (clean.outliers_.tolist(), model.outliers_.tolist()) == ([], list(range(wrong)))
    mean, std = model.predict(rows[count:], return_std=True)
    assert error(mean, target[count:]) < 1.2 * error(clean.predict(rows[count:]), target[count:])
    assert 0.88 < np.mean(abs(mean - target[count:]) < 1.96 * std) < 0.995


@pytest.mark.parametrize("count", [2, 10])
def test_each_target_has_its_own_gross_errors(count):
    targets = np.tile(y[:, None], count)
    targets[7, 0], targets[9, 1] = 9999, -9999
    model = regressor().fit(X, targets)
    assert model.outliers_.tolist() == [7, 9]
    assert np.median(abs(model.predict(NEW) - TRUTH[:, None]), 0).max() < 1.5 * NOISE


@pytest.mark.parametrize(
    "extra",
    [
        lambda rows: np.exp(3 * rows[:, 0]),
        lambda rows: 100 * np.exp(-((rows[:, 0] / 0.03) ** 2)),
        lambda rows: 1000 * (rows[:, 0] >= np.sort(rows[:, 0])[-4]),
        lambda rows: 1000 * rows[:, 2],
        lambda rows: rows[:, 3],
    ],
    ids=["heavy tail", "spike", "step", "rare category", "heavy-tailed input"],
)
def test_extreme_targets_that_the_inputs_explain_are_kept(extra):
    rng = np.random.default_rng(0)
    rows = np.c_[rng.normal(size=(200, 2)), np.arange(200) < 2, rng.standard_cauchy(200)]
    target = rows[:, 1] + extra(rows) + NOISE * rng.normal(size=200)
    model, top = regressor().fit(rows, target), abs(target).argmax()
    assert model.outliers_.size == 0
    assert model.predict(rows[[top]]) == pytest.approx(target[top], rel=0.5)


def test_rare_large_values_among_zeros_keep_their_share_of_the_mean():
    claims = 1000.0 * (np.arange(len(X)) < 6)
    assert regressor().fit(X, claims).predict(NEW).mean() == pytest.approx(30, rel=0.5)


@pytest.mark.parametrize(
    ("slope", "period", "columns", "trend_column"),
    [(1.5, 1, 1, 0), (1.5, 0.7, 4, 0), (30, 1, 1, 0), (1.5, 2, 2, 1)],
)
def test_a_cycle_beneath_a_trend_is_not_taken_for_noise(slope, period, columns, trend_column):
    rng = np.random.default_rng(0)
    rows = rng.uniform(0, 20, (1480, columns))
    rows[:480, 0] = np.linspace(0, 20, 480)
    truth = slope * rows[:, trend_column] + 3 * np.sin(2 * np.pi * rows[:, 0] / period)
    model = regressor(n_components=1024).fit(rows[:480], truth[:480] + rng.normal(0, 0.2, 480))
    assert error(model.predict(rows[480:]), truth[480:]) < 0.3


@pytest.mark.parametrize(
    "total",
    [
        lambda shares: shares.sum(1),
        lambda shares: (0.1 * shares).sum(1),
        lambda shares: shares.sum(1) - 1,
        lambda shares: (100 * shares).astype(np.float32).sum(1),
    ],
    ids=["one", "a tenth", "zero", "in float32"],
)
def test_a_column_that_is_constant_up_to_rounding_is_ignored(total):
    shares = np.random.default_rng(0).dirichlet(np.ones(7), len(NEW))
    assert np.ptp(total(shares[: len(X)])) > 0
    model = regressor().fit(np.c_[X, total(shares[: len(X)])], y)
    assert model.length_scale_[-1] == np.inf
    exact, coarse = (np.c_[NEW, total(each)] for each in (shares, shares.astype(np.float32)))
    assert_array_equal(model.predict(coarse, True), model.predict(exact, True))


@pytest.mark.parametrize(
    ("offset", "step"), [(1.7e9, 1), (1.7e9, 1e-3), (1.7e18, 1e6), (1e7, 1), (0, 1e-20)]
)
def test_a_small_spread_on_a_large_offset_is_kept(offset, step):
    ticks = np.arange(16)[:, None]
    wave = np.sin(ticks[:, 0] / 3)
    model = regressor().fit(offset + step * ticks, wave)
    assert error(model.predict(offset + step * ticks), wave) < 0.05


def test_a_constant_target_and_constant_rows():
    assert_array_equal(
        regressor().fit(X, np.full(len(X), 0.1)).predict(NEW[:1], True), [[0.1], [0]]
    )
    mean, std = regressor().fit(np.ones((len(y), 4)), y).predict(NEW[:1], return_std=True)
    assert (*mean, *std) == pytest.approx((y.mean(), y.std()), rel=0.2)


def test_light_rows_count_for_little():
    is_spoilt = np.arange(len(y)) % 4 == 0
    model = regressor().fit(X, y + 5 * is_spoilt, np.where(is_spoilt, 1e-6, 1) * 1e300)
    assert np.median(abs(model.predict(NEW) - TRUTH)) < 1.5 * NOISE


def test_one_heavy_row_does_not_decide_the_kernel_or_the_intervals():
    model = regressor().fit(X, y, np.r_[1e6, np.ones(len(y) - 1)])
    assert np.median(abs(model.predict(NEW) - TRUTH)) < 1.5 * NOISE
    assert 0.9 < coverage(model) < 0.99
    assert model.predict(X[:1]) == pytest.approx(y[0], abs=1e-3)


def test_copies_do_not_pass_for_data_without_noise():
    once, often = (regressor().fit(np.repeat(X, n, 0), np.repeat(y, n)) for n in (1, 8))
    assert_array_equal(once.predict(NEW, True), often.predict(NEW, True))


def test_exact_data_leaves_doubt_in_a_gap_and_beyond_its_range():
    x, new = np.r_[0:4:30j, 8:12:30j], np.array([-2, -0.5, 5, 6, 7, 12.5, 14])
    mean, std = regressor(n_components=None).fit(x[:, None], np.sin(x)).predict(new[:, None], True)
    assert (abs(mean - np.sin(new)) < 3 * std).all()


def test_many_copies_are_evidence():
    bits = np.random.default_rng(0).integers(2, size=(100, 2))
    model = FourierGPClassifier(random_state=0).fit(bits, labels := bits[:, 0] ^ bits[:, 1])
    assert model.predict_proba(bits)[np.arange(100), labels].min() > 0.95


def test_probabilities_are_nearly_the_true_ones():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3400, 2))
    chance = expit(3 * (rows[:, 0] ** 2 - 1))
    labels = np.where(rng.random(len(rows)) < chance, "far", np.where(rows[:, 1] > 0, "up", "low"))
    truth = np.stack([chance, (1 - chance) * (rows[:, 1] <= 0), (1 - chance) * (rows[:, 1] > 0)], 1)
    found = FourierGPClassifier(n_components=256, random_state=0).fit(rows[:400], labels[:400])
    assert log_loss(labels[400:], found.predict_proba(rows[400:])) < 1.4 * log_loss(labels, truth)


@pytest.mark.parametrize(("count", "rare", "dims"), [(600, 30, 2), (400, 20, 5)])
def test_weights_lift_a_rare_class_as_in_logistic_regression(count, rare, dims):
    rng = np.random.default_rng(0)
    labels, truth = np.arange(count) < rare, np.arange(4000) < 2000
    rows, new = (rng.normal(size=(len(each), dims)) for each in (labels, truth))
    rows[labels, :2] += 1.3
    new[truth, :2] += 1.3
    models = FourierGPClassifier(n_components=256, random_state=0), LogisticRegression()
    ours, linear = (each.fit(rows, labels, np.where(labels, 19, 1)) for each in models)
    recalls = [recall_score(truth, each.predict(new), average=None) for each in (ours, linear)]
    assert_allclose(*recalls, atol=0.1)
    assert ours.predict_proba(new)[:, 1].mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.usefixtures("briefly")
@pytest.mark.parametrize("kind", [FourierGPRegressor, FourierGPClassifier])
@pytest.mark.parametrize("columns", [1, 4])
def test_a_fit_uses_no_operation_that_varies_on_a_gpu(kind, columns):
    rows, target = problem(1500)
    with Unrepeatable() as seen:
        model = kind(n_components=32, frequency_steps=2).fit(rows[:, :columns], 1 * (target > 0))
        model.predict(rows[:, :columns])
    assert not seen.operations


def test_the_repeatable_gradient_of_the_warping_is_the_usual_one():
    rows = np.tile(X, 5)
    places = positions(torch.tensor(rows), knots := knots_of(rows, torch.device("cpu")))
    table, pull = torch.randn_like(knots).requires_grad_(), torch.randn_like(places)
    found, expected = (
        torch.autograd.grad(each(places, table), table, pull) for each in (warped, interpolated)
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.usefixtures("briefly")
@pytest.mark.own_process
def test_a_memory_mapped_array_is_read_in_blocks(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("genfast.sklearn._gp.fit._MOST_ROWS_SAMPLED", 2000)
    monkeypatch.setattr("genfast.sklearn._gp.features._MOST_ROWS_COMPARED", 2000)
    monkeypatch.setattr("genfast.sklearn._gp.rows._NUMBERS_AT_ONCE", 1 << 16)
    rows = np.random.default_rng(0).integers(100, size=(200_000, 100), dtype=np.int8)
    np.save(tmp_path / "rows.npy", rows)
    mapped, target = np.load(tmp_path / "rows.npy", mmap_mode="r"), rows[:, 0] / 100
    model = regressor(frequency_steps=0, verbose=True)
    model.fit(mapped[:100], target[:100])  # A process's first fit imports modules.
    peak = peak_bytes(lambda: [model.fit(mapped, target)][:0])
    assert error(model.predict(mapped[:1000]), target[:1000]) < 0.1
    assert "solving" in capsys.readouterr().err
    assert_peak_below(peak, 76)  # a copy in float32


@pytest.mark.parametrize(
    ("model", "rows", "targets", "words"),
    [
        (regressor(), X[:1], y[:1], "two different rows"),
        (regressor(), np.where(X > 99, np.inf, X), y, "infinity"),
        (regressor(), X, np.where(y > 1, np.nan, y), "y contains NaN"),
        (regressor(), X, y.astype("datetime64[D]"), "y holds datetime64"),
        (regressor(noise_std=-1), X, y, "noise_std"),
        (regressor(), X, np.zeros((len(X), 1001)), "limit is 1,000"),
        (regressor(n_components=0), X, y, "n_components"),
        (regressor(frequency_steps=-1), X, y, "frequency_steps"),
        (regressor(device="cuda:99"), X, y, "no such GPU"),
        (FourierGPClassifier(), X, np.zeros(len(X)), "two classes"),
    ],
)
def test_bad_input_is_refused(model, rows, targets, words):
    with pytest.raises(ValueError, match=words):
        model.fit(rows, targets)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_fits_as_well_and_its_model_runs_on_the_cpu():
    model = regressor(device="cuda", frequency_steps=50).fit(*problem(2000))
    assert 0.9 < coverage(model) < 0.99
    assert_array_equal(model.predict(NEW), model.fit(*problem(2000)).predict(NEW))
    assert_allclose(model.predict(NEW), model.set_params(device="cpu").predict(NEW), atol=1e-6)


@pytest.mark.parametrize(("count", "columns"), [(1500, 1), (3000, 4)])
def test_intervals_hold_where_the_noise_is_low_and_where_it_is_high(count, columns):
    rng = np.random.default_rng(0)
    rows = rng.random((count + 5000, columns))
    target = np.sin(6 * rows[:, -1]) + (0.05 + 0.45 * rows[:, 0]) * rng.normal(size=len(rows))
    model = regressor(n_components=None, frequency_steps=0).fit(rows[:count], target[:count])
    mean, std = model.predict(rows[count:], return_std=True)
    is_covered, fifths = abs(mean - target[count:]) < 1.96 * std, (5 * rows[count:, 0]).astype(int)
    assert_allclose([is_covered[fifths == k].mean() for k in range(5)], 0.94, atol=0.04)


@pytest.mark.parametrize("n_components", [None, 256])
def test_a_trend_goes_on_with_widening_intervals(n_components):
    rng = np.random.default_rng(0)
    rows, new = rng.uniform(0, 10, (300, 2)), np.c_[[9, 12, 20, 50, -30], np.full(5, 5)]
    target = 2 * rows[:, 0] + np.sin(rows[:, 1]) + rng.normal(0, 0.3, 300)
    mean, std = regressor(n_components=n_components).fit(rows, target).predict(new, True)
    assert_allclose(mean, 2 * new[:, 0] + np.sin(5), rtol=0.05)
    assert (np.diff(std[:4]) > 0).all()


def test_a_rough_target_takes_more_features_than_rows():
    rng = np.random.default_rng(0)
    rows, sheet = rng.random((3600, 4)), rng.normal(size=(40, 40)).cumsum(0).cumsum(1) / 10
    truth = sheet[*(40 * rows[:, :2].T).astype(int)]
    target = truth + rng.normal(0, 0.2, 3600)
    many, few = (
        regressor(n_components=n, frequency_steps=0).fit(rows[:2600], target[:2600])
        for n in (None, 1024)
    )
    assert many.n_components_ > 2600
    errors = [error(each.predict(rows[2600:]), truth[2600:]) for each in (many, few)]
    assert errors[0] < 0.9 * errors[1]
