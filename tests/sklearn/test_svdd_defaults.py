"""SVDD with no settings, on raw columns and on training rows that include anomalies."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, make_blobs
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score

from genfast.sklearn import SVDD

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def flagged(model, rows):
    return np.mean(model.predict(rows) == -1)


def assert_flags_a_tenth(model, count, dims, fits, change=np.asarray):
    shares = []
    for seed in range(fits):
        X, new = np.split(change(normal(count + 2000, dims, seed=seed)), [count])
        shares.append(flagged(model.set_params(random_state=seed).fit(X), new))
    error = 0.3 * ((1 / count + 1 / 2000) / fits) ** 0.5
    assert np.mean(shares) == pytest.approx(0.1, abs=3 * error)


@pytest.mark.parametrize(
    ("count", "dims", "fits"), [(500, 20, 2), (50, 200, 8), (200, 1, 4), (1500, 60, 1)]
)
def test_a_tenth_of_new_rows_is_flagged(count, dims, fits):
    assert_flags_a_tenth(SVDD(), count, dims, fits)


@pytest.mark.parametrize("change", [np.exp, np.round, np.signbit, np.float32])
def test_that_holds_for_skewed_and_discrete_columns(change):
    assert_flags_a_tenth(SVDD(), 500, 20, 1, change)


@pytest.mark.parametrize("settings", [{"nu": 0.1}, {"gamma": "adaptive"}], ids=str)
def test_that_holds_with_nu_or_gamma(settings):
    assert_flags_a_tenth(SVDD(**settings), 500, 20, 1)


def test_training_rows_do_not_vouch_for_themselves():
    X = normal(500, 20)
    X[:10] *= 3
    flags = SVDD(random_state=0).fit_predict(X) == -1
    assert flags[:10].all()
    assert flags.mean() == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize("nu", [0.01, 0.1, 0.4, 0.8])
def test_nu_is_the_share_of_training_rows_outside(nu):
    assert flagged(SVDD(nu=nu, random_state=0).fit(X := normal(500, 20)), X) == nu


def _with_anomalies(kind):
    rng = np.random.default_rng(0)
    if kind == "tumours":
        x, y = load_breast_cancer(return_X_y=True)
        return x[y == 1], rng.permutation(x[y == 0])[:40]
    if kind == "tight cluster":
        return normal(1900, 20), rng.normal(3, 0.5, (100, 20))
    x = make_blobs([1200, 500, 300], 6, cluster_std=[1, 0.5, 1.5], random_state=0)[0]
    if kind == "cluster":
        return x, rng.normal(15, 1, (100, 6))
    return x * 10.0 ** np.arange(6), rng.uniform(-10, 10, (100, 6)) * 10.0 ** np.arange(6)


@pytest.mark.parametrize("kind", ["tumours", "cluster", "tight cluster", "scattered"])
def test_anomalies_among_raw_training_rows_are_ranked_as_a_forest_ranks_them(kind):
    usual, anomalies = _with_anomalies(kind)
    X, new = np.r_[usual[::2], anomalies[::2]], np.r_[usual[1::2], anomalies[1::2]]
    is_usual = np.arange(len(new)) < len(usual) // 2
    ours, forest = (
        roc_auc_score(is_usual, model(random_state=0).fit(X).score_samples(new))
        for model in (SVDD, IsolationForest)
    )
    assert ours > max(0.9, forest - 0.04)


def test_each_column_may_have_its_own_unit():
    X, new, units = normal(500, 4), 2 * normal(500, 4, seed=1), [1e-8, 1, 1e3, 1e12]
    expected = SVDD(nu=0.1, random_state=0).fit(X).decision_function(new)
    found = SVDD(nu=0.1, random_state=0).fit(X * units).decision_function(new * units)
    assert (found - expected).std() < 0.1 * expected.std()


def test_a_column_that_is_constant_up_to_rounding_raises_no_alarms():
    shares = np.random.default_rng(0).dirichlet(np.ones(5), 2000) * 0.7
    X, new = np.split(np.c_[shares, shares.sum(1)], 2)
    model = SVDD(random_state=0).fit(X)
    assert flagged(model, new.astype(np.float32)) == pytest.approx(0.1, abs=0.04)
    assert flagged(model, new + np.eye(6)[5]) == 1


def test_a_few_rows_that_recur_are_normal_and_others_are_not():
    X = np.eye(4)[np.random.default_rng(0).integers(4, size=1000)]
    model = SVDD(random_state=0).fit(X)
    assert flagged(model, np.eye(4)) == 0
    assert flagged(model, [[1, 1, 0, 0], [0, 0, 0, 0]]) == 1


def test_farther_rows_score_lower():
    model = SVDD(random_state=0).fit(normal(500, 5))
    far = np.geomspace(20, 1e6, 20)[:, None] * np.ones(5)
    assert (np.diff(model.score_samples(far)) < 0).all()


def test_a_small_cluster_is_normal_at_a_small_rate():
    X, new = normal(2, 2000, 3)
    X[:80] += 10
    model = SVDD(false_alarm_rate=0.01, random_state=0).fit(X)
    assert flagged(model, new + 10) < 0.25
    assert flagged(model, new - 10) > 0.99


@pytest.mark.parametrize("share", [0.1, 0.15])
def test_a_distant_cluster_ranks_between_lone_rows_and_the_bulk(share):
    X, bulk = normal(2, 1200, 5)
    X[: round(share * len(X))] += 10
    model, lone = SVDD(random_state=0).fit(X), 5 * bulk / np.linalg.norm(bulk, axis=1)[:, None]
    for lower, higher in (lone, bulk + 10), (bulk + 10, bulk):
        scores = model.score_samples(np.r_[lower, higher])
        assert roc_auc_score(np.repeat([0, 1], len(bulk)), scores) > 0.8
    assert flagged(model, lone) > 0.8


@pytest.mark.parametrize("times_set", [0, 3])
def test_a_flag_that_is_hardly_ever_set_raises_an_alarm(times_set):
    X, new = 1000 * normal(2, 1500, 6)
    X[:, 0], new[:, 0] = np.arange(1500) < times_set, 0
    model = SVDD(random_state=0).fit(X)
    assert flagged(model, new) == pytest.approx(0.1, abs=0.04)
    assert flagged(model, new + np.eye(6)[0]) > 0.9


def test_many_rare_categories_hide_no_anomaly():
    shares = 1 / np.arange(1, 201)
    labels = np.random.default_rng(0).choice(200, 3000, p=shares / shares.sum())
    X, new = np.split(np.c_[normal(3000, 5), np.eye(200)[labels]], 2)
    model = SVDD(random_state=0).fit(X)
    assert flagged(model, new) == pytest.approx(0.1, abs=0.04)
    new[:, 0] = 6
    assert flagged(model, new) > 0.9


def test_rows_beyond_a_far_training_row_are_flagged_however_small_nu_is():
    X = np.r_[normal(200, 3), [[50, 50, 50]]]
    model = SVDD(nu=1e-6, random_state=0).fit(X)
    assert (flagged(model, X), flagged(model, [[1e4, 1e4, 1e4]])) == (0, 1)
