import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import genfast
from genfast.sklearn import SignProjection
from tests.support.planes import (
    METHODS,
    circles,
    each_method,
    each_type,
    fit,
    gaussian,
    grid,
    signs,
)


@parametrize_with_checks([SignProjection(method=method, n_planes=40) for method in METHODS])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_it_loads_on_first_use():
    code = (
        "import genfast, sys; assert 'sklearn' not in sys.modules; genfast.sklearn.SignProjection"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_grid_search_over_a_pipeline():
    pipeline = make_pipeline(SignProjection(random_state=0), LinearSVC())
    search = GridSearchCV(pipeline, {"signprojection__method": METHODS}, cv=2, error_score="raise")
    assert search.fit(*circles(0)).score(*circles(1)) >= 0.98
    assert search.cv_results_["mean_test_score"].min() >= 0.97


def test_planes_through_the_origin_cannot_see_radius():
    model, x = fit(circles(0)[0], through_origin=True), circles(1)[0]
    assert_array_equal(signs(model, x), signs(model, 2 * x))


@each_method
@each_type
def test_the_result_is_the_rows_then_their_signs(method, dtype):
    x = gaussian(300, 5).astype(dtype)
    model = fit(x, x[:, 0] > 0, method=method, n_planes=50)
    sides = np.where(x.astype(float) @ model.normals_.T + model.offsets_ >= 0, 1, -1)
    assert_array_equal(model.transform(x[::-1]), np.c_[x, sides][::-1].astype(dtype), strict=True)
    assert_allclose(np.linalg.norm(model.normals_, axis=1), np.ones(50), rtol=1e-6)
    layer = genfast.nn.SignProjection.from_planes(model.normals_, model.offsets_)
    assert_array_equal(layer(torch.from_numpy(x)), model.transform(x))


@each_method
@pytest.mark.parametrize(("dims", "size", "shift"), [(2, 1, 0), (60, 1e-6, 0), (3, 1e6, 1e8)])
def test_no_fitted_rows_sign_is_left_to_rounding(method, dims, size, shift):
    x = gaussian(40, dims) * size + shift
    model = fit(x, method=method, n_planes=60)
    with genfast.backend("reference"):
        layer = genfast.nn.SignProjection.from_planes(model.normals_, model.offsets_).float()
        one_at_a_time = torch.stack([layer(row)[dims:] for row in torch.from_numpy(x).float()])
    assert_array_equal(one_at_a_time, signs(model, x))
    assert np.abs(x @ model.normals_.T + model.offsets_).min(axis=0).max() < 2e-3 * size


@each_method
def test_an_outlier_or_a_far_origin_does_not_push_planes_off_the_data(method):
    near = gaussian(200, 2)
    for x in np.r_[[[1e6, 0]], near].astype(np.float32), near + 1e9:
        model = fit(x, np.arange(len(x)) == 0, method=method)
        gaps = np.abs(x.astype(float) @ model.normals_.T + model.offsets_).min(axis=0)
        assert np.median(gaps) < 0.01


def test_column_names_and_frames():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(gaussian(9, 2), columns=["a", "b"])
    twice = make_pipeline(SignProjection(n_planes=2), SignProjection(n_planes=1))
    names = twice.set_output(transform="pandas").fit_transform(frame).columns
    assert names.tolist() == ["a", "b", *(f"signprojection{i}" for i in range(3))]


def test_read_only_input_raises_no_warning():
    x = gaussian(9, 2)
    x.flags.writeable = False
    with warnings.catch_warnings(action="error"):
        assert fit(x).transform(x).shape == (9, 258)


@pytest.mark.parametrize(
    "settings",
    [
        {"n_planes": 0},
        {"n_planes": 1, "method": "hull"},
        {"method": "convex"},
        {"through_origin": "no"},
        {"alpha": -1},
        {"alpha": "best"},
        {"subspace_dim": 0},
        {"subspace_dim": 11},
    ],
    ids=str,
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        fit(grid(2, 2), [0, 0, 1, 1], **settings)


@pytest.mark.parametrize("every", [2000, 30])
def test_gross_errors_do_not_hide_their_column_from_random_planes(every):
    (x, y), (new, labels) = circles(0), circles(1)
    x[::every, 0] = 9999
    model = fit(x, n_planes=64)
    assert LinearSVC().fit(signs(model, x), y).score(signs(model, new), labels) > 0.95
