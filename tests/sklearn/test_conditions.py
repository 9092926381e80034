"""Every estimator under joblib, torch's modes, Ctrl-C, and requests that are too large."""

import contextlib

import joblib
import numpy as np
import pytest
import torch
from joblib.externals.loky import get_reusable_executor
from numpy.testing import assert_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from genfast.sklearn import (
    SVDD,
    FourierGPClassifier,
    FourierGPRegressor,
    RBFSampler,
    SignProjection,
)
from tests.support.planes import METHODS, gaussian

ESTIMATORS = [
    RBFSampler(random_state=0),
    SVDD(gamma=0.1, n_components=256, tol=0.5, random_state=0),
    *(SignProjection(method=method, n_planes=16, random_state=0) for method in METHODS),
]
each_estimator = pytest.mark.parametrize("estimator", ESTIMATORS, ids=str)
X = gaussian(100, 4)


def output(model, rows):
    return model.decision_function(rows) if isinstance(model, SVDD) else model.transform(rows)


def used_and_refitted(models, rows, mapped):
    torch.set_num_threads(2)
    assert rows.flags.writeable == models[0].random_weights_.flags.writeable != mapped
    return [output(m, rows) for model in models for m in (model, clone(model).fit(rows))]


def test_every_joblib_back_end_with_memory_mapped_arrays():
    rows = gaussian(1000, 4)
    torch.set_num_threads(2)
    models = [clone(estimator).fit(rows) for estimator in ESTIMATORS]
    expected = joblib.Parallel(backend="sequential")(
        [joblib.delayed(used_and_refitted)(models, rows, False)]
    )
    try:
        for name in "threading", "multiprocessing", "loky":
            job = joblib.delayed(used_and_refitted)(models, rows, name != "threading")
            found = joblib.Parallel(2, backend=name, max_nbytes=0, timeout=120)([job])
            assert_equal(found, expected)
    finally:
        get_reusable_executor(reuse=True).shutdown(kill_workers=True)


@contextlib.contextmanager
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def autocast():
    return torch.autocast("cpu")


@pytest.mark.parametrize("estimator", [*ESTIMATORS[:2], SVDD(random_state=0)], ids=str)
def test_autocast_rounds_no_wide_rows(estimator):
    rows = gaussian(100, 70).astype(np.float32) / 8
    expected = output(clone(estimator).fit(rows), rows)
    with autocast():
        assert_equal(output(clone(estimator).fit(rows), rows), expected)


@pytest.mark.parametrize("rows", [X, gaussian(40, 12).astype(np.float32)], ids=["few", "many"])
def test_torchs_modes_change_nothing(rows):
    for estimator in *ESTIMATORS, SVDD(nu=0.5, n_components=128, tol=0.5, random_state=0):
        expected = output(clone(estimator).fit(rows), rows)
        for mode in float64_by_default, torch.no_grad, torch.inference_mode, autocast:
            with mode():
                model = clone(estimator).fit(rows)
                np.testing.assert_array_equal(output(model, rows), expected, strict=True)
            assert_equal(output(model, rows), expected)


@pytest.mark.parametrize("kind", [FourierGPRegressor, FourierGPClassifier])
def test_a_gaussian_process_under_the_same_conditions(kind, monkeypatch):
    monkeypatch.setattr("genfast.sklearn._gp.learning._EVIDENCE_STEPS", 3)
    monkeypatch.setattr("genfast.sklearn._gp.fit._LEAST_ROWS_SPLIT", 0)
    monkeypatch.setattr("genfast.sklearn._gp.fit._LEAST_HELD_OUT", 20)
    model, y = kind(n_components=32, frequency_steps=3, random_state=0), 1 * (X[:, 0] > 0)

    def outputs():
        return model.predict_proba(X) if kind is FourierGPClassifier else model.predict(X, True)

    model.fit(X, y)
    expected, state = outputs(), torch.get_rng_state()
    for mode in (
        float64_by_default(),
        torch.no_grad(),
        torch.inference_mode(),
        torch.autocast("cpu"),
    ):
        with mode:
            model.fit(X, y)
            assert_equal(outputs(), expected)
    assert torch.equal(state, torch.get_rng_state())
    with pytest.raises(KeyboardInterrupt):
        model.set_params(random_state=Interrupting()).fit(gaussian(100, 6), y)
    with pytest.raises(MemoryError, match="the limit"):
        model.fit(np.broadcast_to(X[0], (10**14, 4)), y)
    with pytest.raises(MemoryError, match=r"n_components=\d+ .* the limit"):
        model.set_params(n_components=10**13).fit(X, y)
    assert_equal(outputs(), expected)


class Interrupting(np.random.RandomState):
    """Presses Ctrl-C in the first draw."""

    def draw(self, *args, **options):
        raise KeyboardInterrupt

    normal = standard_normal = permutation = choice = draw


@each_estimator
def test_an_interrupted_fit_changes_nothing(estimator):
    fitted, unfitted = clone(estimator).fit(X), clone(estimator)
    expected = output(fitted, X)
    for model in fitted, unfitted:
        with pytest.raises(KeyboardInterrupt):
            model.set_params(random_state=Interrupting()).fit(gaussian(50, 6))
    assert_equal(output(fitted, X), expected)
    with pytest.raises(NotFittedError):
        output(unfitted, X)
    assert not hasattr(unfitted, "n_features_in_")


@pytest.mark.parametrize(
    "estimator",
    [
        RBFSampler(n_components=10**13),
        RBFSampler(n_components=np.int64(2**62)),
        SVDD(n_components=10**13),
        *(SignProjection(method=method, n_planes=10**13) for method in METHODS),
        SignProjection(method="alpha", alpha=0.01, n_planes=10**30),
    ],
    ids=str,
)
def test_an_absurd_size_is_refused(estimator):
    with pytest.raises(MemoryError, match=r"n_(components|planes)=\d+ .* the limit"):
        estimator.fit(X)


def test_n_planes_is_only_a_ceiling_for_an_exact_shape():
    assert SignProjection(method="hull", n_planes=10**30).fit_transform(X[:4, :3]).shape == (4, 7)


@each_estimator
def test_too_many_rows_are_refused_unread(estimator):
    rows, model = np.broadcast_to(X[0], (10**14, 4)), clone(estimator)
    with pytest.raises(MemoryError, match="the limit"):
        (model.fit_predict if isinstance(model, SVDD) else model.fit_transform)(rows)
    with pytest.raises(MemoryError, match="the limit"):
        output(model.fit(X), rows)


def test_a_dense_copy_of_sparse_rows_counts(monkeypatch):
    monkeypatch.setattr("genfast._utils.memory._ALWAYS_FITS", 0)
    model, rows = RBFSampler(n_components=4).fit(X), sparse.csr_array(X)
    monkeypatch.setattr("genfast._utils.memory.memory_limit", lambda: X.nbytes)
    model.transform(X)
    for call in model.transform, SVDD(n_components=2).fit:
        with pytest.raises(MemoryError, match=r"shape \(100, 4\).* the limit"):
            call(rows)
