import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import kernel_approximation
from sklearn.utils.estimator_checks import parametrize_with_checks

from genfast.sklearn import RBFSampler

X = np.random.default_rng(0).normal(size=(70, 6))
FORMS = {
    "float64": X,
    "float32": X.astype(np.float32),
    "reversed": X[::-1, ::-1],
    "integers": (3 * X).astype(int),
    "bytes": (X > 0).astype(np.uint8),
    "one row": X[:1],
    "filled sparse": sparse.csc_matrix(X),
    "sparse": sparse.csr_array(X * (X > 2)),
    "sparse float32": sparse.coo_array(X * (X > 2), dtype=np.float32),
}


@parametrize_with_checks([RBFSampler()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("gamma", [0.3, "scale"])
@pytest.mark.parametrize("fitted_on", ["float64", "float32", "sparse"])
def test_the_output_is_scikit_learns(fitted_on, gamma):
    ours, theirs = (
        kind(gamma=gamma, n_components=131, random_state=4).fit(FORMS[fitted_on])
        for kind in (RBFSampler, kernel_approximation.RBFSampler)
    )
    np.testing.assert_equal(vars(ours), vars(theirs))
    for rows in FORMS.values():
        expected = theirs.transform(rows)
        tolerance = 1e-6 if expected.dtype == np.float32 else 1e-13
        np.testing.assert_allclose(ours.transform(rows), expected, atol=tolerance, strict=True)


def test_gamma_scale():
    ours, given = (RBFSampler(gamma=g, random_state=0).fit([[0], [4]]) for g in ("scale", 0.25))
    np.testing.assert_equal(ours.random_weights_, given.random_weights_)


def test_frames_in_and_out():
    frame = pd.DataFrame(X, columns=list("abcdef"), index=range(100, 170))
    ours, theirs = (
        kind(n_components=3, random_state=0).set_output(transform="pandas").fit_transform(frame)
        for kind in (RBFSampler, kernel_approximation.RBFSampler)
    )
    pd.testing.assert_frame_equal(ours, theirs)


def test_wide_sparse_rows_are_not_made_dense():
    rows = sparse.eye_array(200_000, format="csr")
    assert RBFSampler(n_components=2).fit_transform(rows).shape == (200_000, 2)
