import numpy as np
import pytest
from scipy import sparse
from scipy.stats import spearmanr
from sklearn.datasets import load_digits, make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import laplacian_kernel
from sklearn.svm import OneClassSVM
from sklearn.utils.estimator_checks import parametrize_with_checks

from benchmarks.harness import machine
from genfast.sklearn import SVDD
from tests.support.memory import assert_peak_below

quiet = pytest.mark.filterwarnings("error::UserWarning")
each_kind = pytest.mark.parametrize("gamma", [None, "adaptive"], ids=["density", "ball"])


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.mark.filterwarnings("ignore:.*mostly noise")
@pytest.mark.filterwarnings("ignore:.*different rows")
@parametrize_with_checks([SVDD(n_components=512), SVDD(nu=0.1, gamma="adaptive", n_components=512)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("nu", [0.01, 0.1, 0.5])
@pytest.mark.parametrize(
    "X",
    [normal(1000, 2), normal(1000, 20), make_moons(1000, noise=0.1, random_state=0)[0]],
    ids=["2-D", "20-D", "moons"],
)
@quiet
def test_it_converges_to_the_one_class_svm(X, nu):
    ours = SVDD(nu=nu, gamma="scale", n_components=16384, random_state=0).fit(X)
    exact = OneClassSVM(nu=nu, tol=1e-5).fit(X)
    new = np.concatenate([X, X[:300] + 0.3])
    assert spearmanr(ours.decision_function(new), exact.decision_function(new)).statistic >= 0.98
    np.testing.assert_allclose(
        ours.score_samples(X), exact.score_samples(X), atol=0.1 * ours.offset_[0]
    )
    assert (ours.predict(X) == -1).sum() == nu * len(X)


@quiet
def test_many_rows_of_one_column_converge_though_their_scores_are_flat(monkeypatch):
    # The settings of a fit too large for OneClassSVM to follow in a test.
    monkeypatch.setattr("genfast.sklearn._conjugate_gradients._ROWS", (2_000, 10_000))
    X = normal(10_000, 1)
    ours, exact = SVDD(nu=0.1, gamma="scale", random_state=0).fit(X), OneClassSVM(nu=0.1).fit(X)
    assert spearmanr(ours.score_samples(X), exact.score_samples(X)).statistic >= 0.98


def test_a_start_from_a_sample_reaches_the_same_ball(monkeypatch):
    X = normal(9000, 6)
    settings = {"nu": 0.1, "gamma": "scale", "n_components": 1024, "random_state": 0}
    warm = SVDD(**settings).fit(X).decision_function(X)
    monkeypatch.setattr("genfast.sklearn._conjugate_gradients._LEAST_SAMPLE", len(X))
    cold = SVDD(**settings, tol=1e-3).fit(X)
    assert (warm - cold.decision_function(X)).std() < 0.03 * warm.std()


@each_kind
def test_our_bandwidths_find_more_than_scale_does(gamma):
    x, y = load_digits(return_X_y=True)
    known = x[::2][y[::2] != 8]
    ours, theirs = (
        roc_auc_score(y[1::2] != 8, detector.fit(known).decision_function(x[1::2]))
        for detector in (SVDD(nu=0.1, gamma=gamma, random_state=0), OneClassSVM(nu=0.1))
    )
    assert ours > theirs + 0.1


@pytest.mark.parametrize("dims", [2, 20, 200])
@quiet
@pytest.mark.parametrize("settings", [{}, {"nu": 0.1, "gamma": "adaptive"}], ids=str)
def test_far_rows_are_outside(dims, settings):
    detector = SVDD(**settings, random_state=0).fit(normal(2000, dims))
    far = np.concatenate([normal(1000, dims) + 8, np.full((1, dims), 1e300)])
    assert (detector.predict(far) == -1).all()


def test_a_long_fit_does_not_collapse():
    X = normal(200, 2)
    detector = SVDD(nu=0.1, gamma="scale", tol=1e-3, max_iter=-1, random_state=0).fit(X)
    assert detector.decision_function(X).std() > 1e-3
    assert detector.predict([[8, 8]]) == -1


def test_scikit_learns_rules_for_gamma():
    assert SVDD(nu=0.1, gamma="scale").fit([[0], [4]]).gamma_ == 0.25
    assert SVDD(gamma="auto").fit(normal(9, 5)).gamma_ == 0.2


@pytest.mark.parametrize("settings", [{}, {"nu": 0.1, "gamma": "adaptive"}], ids=str)
def test_units_offsets_and_order_change_nothing(settings):
    X, model = normal(500, 3), SVDD(**settings, random_state=0)
    expected = model.fit(X).decision_function(X)
    np.testing.assert_equal(model.fit(X[::-1]).decision_function(X), expected)
    for moved in X * 1e-60, X * 1e60, X + 1e9:
        found = model.fit(moved).decision_function(moved)
        assert (found - expected).std() < 0.1 * expected.std()


@pytest.mark.parametrize("nu", [1e-6, 0.1, 1])
@pytest.mark.parametrize(
    "X", [normal(50, 2) * [1, 0], np.ones((9, 2)), np.ones((1, 2))], ids=["column", "equal", "one"]
)
@each_kind
@quiet
def test_degenerate_data_gives_finite_scores(X, nu, gamma):
    detector = SVDD(nu=nu, gamma=gamma, random_state=0).fit(X)
    assert np.isfinite(detector.decision_function(X)).all()
    assert (detector.predict(X) == 1).any()
    assert detector.predict([[50, 50]]) == -1


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
@pytest.mark.parametrize("gamma", [None, "scale"])
def test_sparse_rows_score_as_dense_ones(form, gamma, monkeypatch):
    monkeypatch.setattr("genfast.sklearn._svdd._NUMBERS_AT_ONCE", 1000)
    X = normal(200, 30).clip(1) - 1
    expected = SVDD(nu=0.1, gamma=gamma, random_state=0).fit(X).decision_function(X)
    found = SVDD(nu=0.1, gamma=gamma, random_state=0).fit(form(X)).decision_function(form(X))
    np.testing.assert_equal(found, expected)


@pytest.mark.parametrize("shape", [(10**6, 1000), (10, 10**6)])
def test_too_large_a_sparse_matrix_is_refused(shape):
    with pytest.raises(ValueError, match="TruncatedSVD"):
        SVDD().fit(sparse.csr_array(shape))


def test_one_weight_stands_for_every_row():
    X = normal(50, 2)
    one, each = (SVDD(random_state=0).fit(X, sample_weight=w) for w in (2.0, np.full(50, 2)))
    assert one.offset_ == each.offset_


def test_doubtful_fits_warn():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        SVDD(nu=0.1, gamma="adaptive", max_iter=1).fit(normal(300, 2))
    with pytest.warns(UserWarning, match="mostly noise"):
        SVDD(nu=0.1, gamma=100, n_components=256).fit(normal(200, 5))


@pytest.mark.parametrize(
    "bad",
    [{"nu": 0}, {"gamma": "wide"}, {"gamma": -1}, {"n_components": 0}, {"tol": 0}, {"max_iter": 0}],
    ids=str,
)
def test_bad_settings_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        SVDD(**bad).fit(normal(9, 2))


@pytest.mark.parametrize(
    ("gamma", "line"), [(None, "60000 rows: placing"), ("adaptive", "60000 rows, step")]
)
def test_progress_on_request_and_no_stored_features(capsys, gamma, line):
    X = normal(60_000, 20)  # whose features would take 940 MiB or more
    peak = machine.peak_bytes(lambda: SVDD(nu=0.1, gamma=gamma, verbose=True).fit(X) and [])
    assert line in capsys.readouterr().out
    SVDD().fit(X[:50])
    assert not capsys.readouterr().out
    assert_peak_below(peak, 200)


@pytest.mark.parametrize("gamma", [1e-5, 1e-9, "scale"])
def test_very_wide_kernels_converge(gamma):
    X = np.exp(normal(1000, 5))
    X[0, 0] = 9999 if gamma == "scale" else 1
    ours = SVDD(nu=0.1, gamma=gamma, random_state=0).fit(X)
    # In that limit the ball is one in X's own space, which libsvm resolves at this gamma.
    exact = OneClassSVM(nu=0.1, gamma=max(ours.gamma_, 1e-5), tol=1e-8).fit(X)
    assert spearmanr(ours.score_samples(X), exact.score_samples(X)).statistic >= 0.98


@pytest.mark.parametrize(("nu", "weight"), [(1e-12, 1), (0.1, 1e-170), (0.1, 1e200)])
@each_kind
def test_extreme_shares_and_weights(nu, weight, gamma):
    detector = SVDD(nu=nu, gamma=gamma, random_state=0)
    detector.fit(normal(300, 4), sample_weight=np.full(300, weight))
    assert (detector.predict(normal(50, 4) + 20) == -1).all()
    assert (detector.predict(normal(300, 4)) == -1).sum() == round(300 * nu)


def test_the_boundary_passes_through_rows_that_tie():
    model = SVDD(nu=0.5, gamma="adaptive", n_components=200, random_state=0)
    model.fit(rows := [[0.0], [1.0]])
    assert model.offset_[0] == pytest.approx(model.score_samples(rows).mean(), rel=1e-9)


@quiet
@pytest.mark.parametrize(("nu", "rate"), [(0.1, 0.05), (0.01, 0.05), (1, 0.2)])
@each_kind
def test_the_stated_share_of_new_normal_rows_is_flagged(nu, rate, gamma):
    X, new = np.split(normal(6000, 20), [1000])
    model = SVDD(nu=nu, gamma=gamma, false_alarm_rate=rate, random_state=0).fit(X)
    assert np.mean(model.predict(new) == -1) == pytest.approx(rate, abs=3 * (rate / 1000) ** 0.5)
    plain = SVDD(nu=nu, gamma=gamma, random_state=0).fit(X)
    np.testing.assert_array_equal(model.score_samples(new), plain.score_samples(new))


@quiet
def test_one_common_row_does_not_sink_the_threshold():
    rows = normal(6000, 5) + 3
    rows[::10] = 0
    model = SVDD(gamma="adaptive", false_alarm_rate=0.05, random_state=0).fit(rows[:1000])
    assert np.mean(model.predict(rows[1000:]) == -1) == pytest.approx(0.05, abs=0.025)
    # To a density that row is far out, but it is too common to be flagged at this rate.
    assert 0.01 < np.mean(model.set_params(gamma=None).fit(rows[:1000]).predict(rows) == -1) < 0.075


def test_a_false_alarm_rate_that_cannot_be_had():
    with pytest.raises(ValueError, match="false_alarm_rate"):
        SVDD(false_alarm_rate=5).fit(normal(50, 2))
    with pytest.raises(ValueError, match="two different rows"):
        SVDD(false_alarm_rate=0.1).fit(np.ones((50, 2)))
    with pytest.warns(UserWarning, match="at least 99 different rows"):
        SVDD(false_alarm_rate=0.01).fit(normal(50, 2))


@pytest.mark.parametrize("dims", [3, 12])
def test_the_laplacian_kernel_with_every_row_outside_is_a_density(dims):
    X = normal(300, dims)
    model = SVDD(nu=1, kernel="laplacian", gamma="adaptive", n_components=32768, random_state=0)
    model.fit(X)
    exact = laplacian_kernel(X, gamma=model.gamma_).sum(1)
    np.testing.assert_allclose(model.score_samples(X), exact, atol=0.2 * exact.max())
    assert spearmanr(model.score_samples(X), exact).statistic > 0.8
    with pytest.raises(ValueError, match="kernel must be 'rbf' or 'laplacian'"):
        SVDD(kernel="linear").fit(X)
