import itertools
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import ConvexHull
from scipy.stats import ortho_group
from sklearn.datasets import make_circles
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import genfast
from genfast.sklearn import SignProjection

METHODS = "random", "hull", "alpha"
each_method = pytest.mark.parametrize("method", METHODS)
each_shape = pytest.mark.parametrize("method", METHODS[1:])
each_type = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def grid(side, dims):
    return np.array(list(itertools.product(range(side), repeat=dims)), dtype=float)


def gaussian(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def fit(x, y=None, **settings):
    return SignProjection(random_state=0, **settings).fit(x, y)


def signs(model, x):
    return model.transform(x)[:, model.n_features_in_ :]


def circles(seed):
    return make_circles(2000, noise=0.08, factor=0.5, random_state=seed)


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


@each_shape
@each_type
@pytest.mark.parametrize(("side", "dims"), [(2, 2), (2, 3), (5, 2), (4, 3), (3, 4)])
def test_coplanar_facets_are_merged(method, dtype, side, dims):
    turned = grid(side, dims) @ ortho_group.rvs(dims, random_state=0)
    for x in grid(side, dims).astype(dtype), turned.astype(dtype):
        model = fit(x, method=method, subspace_dim=None)
        assert_array_equal(signs(model, x), -np.ones((len(x), 2 * dims)))


@each_type
def test_points_scattered_on_a_cubes_sides(dtype):
    x = np.r_[gaussian(3000, 3).clip(-1, 1), 2 * grid(2, 3) - 1] @ ortho_group.rvs(
        3, random_state=0
    )
    assert len(fit(x.astype(dtype), method="hull").normals_) == 6


def test_a_finely_sampled_curve_is_not_merged_away():
    angles = np.linspace(0, 0.1, 2000)
    model = fit(np.c_[np.cos(angles), np.sin(angles)], method="hull", n_planes=10**6)
    assert len(model.normals_) == 2000


@pytest.mark.parametrize("dims", [2, 3, 5])
def test_an_exact_hull_is_qhulls(dims):
    x, probes = gaussian(60, dims) * np.arange(1, dims + 1), gaussian(500, dims, seed=1)
    model, equations = (
        fit(x, method="hull", n_planes=10**6, subspace_dim=None),
        ConvexHull(x).equations,
    )
    outside = (probes @ equations[:, :-1].T + equations[:, -1] > 0).sum(axis=1)
    assert len(model.normals_) == len(equations)
    assert_array_equal((signs(model, probes) > 0).sum(axis=1), outside)


@each_shape
@each_type
@pytest.mark.parametrize("count", [2, 50])
@pytest.mark.parametrize("dims", [1, 2, 3, 100])
def test_a_class_on_a_line(method, dtype, count, dims):
    start, along = gaussian(2, dims)
    x = (start + np.linspace(0, 1, count)[:, None] * along).astype(dtype)
    model = fit(x, method=method)
    assert_allclose(sorted(model.normals_ @ along / np.linalg.norm(along)), [-1, 1], rtol=1e-5)
    assert (signs(model, x) == -1).all()
    assert signs(model, [start + 1.1 * along]).sum() == 0


@each_shape
def test_a_flat_class_gets_planes_within_its_subspace(method):
    basis = ortho_group.rvs(30, random_state=0)[:2]
    model = fit(grid(4, 2) @ basis + 5, method=method)
    assert_allclose(np.linalg.norm(model.normals_ @ basis.T, axis=1), np.ones(4))


@each_shape
def test_a_class_of_one_point_has_no_planes(method):
    x = np.r_[grid(2, 2), [[0.1, 7.3]] * 3]
    assert fit(x, [*"aaaabbb"], method=method).plane_classes_.tolist() == [*"aaaa"]
    with pytest.raises(ValueError, match="no class has a shape"):
        fit(x[4:], method=method)


@pytest.mark.parametrize("subspace_dim", ["auto", 1, 3])
def test_wide_data_gets_subspace_hulls(subspace_dim):
    x, y = gaussian(1000, 784).astype(np.float32), np.arange(1000) % 3
    model = fit(x, y, method="hull", n_planes=301, subspace_dim=subspace_dim)
    assert np.bincount(model.plane_classes_).tolist() == [101, 100, 100]
    outside = signs(model, x) > 0
    own = y[:, None] == model.plane_classes_
    assert not outside[own].any()
    assert outside[~own].any()


@each_shape
@pytest.mark.parametrize("shape", [(1000, 784), (1000, 8), (100_000, 10)])
def test_an_exact_shape_that_would_explode_is_refused(method, shape):
    with pytest.raises(ValueError, match="subspace_dim='auto'"):
        fit(gaussian(*shape), method=method, subspace_dim=None)


def test_a_budget_keeps_the_largest_facets_and_passes_on_what_is_left():
    triangle, angles = [[0, 0], [1, 0], [0, 1]], np.linspace(0, np.pi, 50)
    x = np.r_[triangle, np.c_[np.cos(angles), np.sin(angles)]]
    model = fit(x, [0] * 3 + [1] * 50, method="hull", n_planes=10)
    assert model.plane_classes_.tolist() == [0] * 3 + [1] * 7
    assert_allclose(model.normals_[3], [0, -1], atol=1e-9)


def test_alpha_on_the_unit_square():
    for alpha in 0, 1, 2**0.5:
        assert_array_equal(
            signs(fit(grid(2, 2), method="alpha", alpha=alpha), [[0.5, 0.5]]), [[-1] * 4]
        )
    with pytest.raises(ValueError, match=r"limit is 1\.41421"):
        fit(grid(2, 2), method="alpha", alpha=2)


@pytest.mark.parametrize("alpha", [3, "auto"])
def test_an_alpha_shape_follows_a_hole(alpha):
    x, y = circles(0)
    model = fit(x[y == 0], method="alpha", alpha=alpha)
    # The centre is outside the ring: beyond its inner facets, and behind its outer ones.
    inner = model.offsets_ > 0
    assert inner.sum() >= 10
    assert 0.7 < np.median(model.offsets_[inner]) < 0.9 < 1 < -np.median(model.offsets_[~inner])
    assert fit(x[y == 0], method="hull").offsets_.max() < -1


def test_the_automatic_alpha_follows_the_datas_units():
    small, large = (fit(circles(0)[0] * size, method="alpha") for size in (1, 1000))
    assert_allclose(small.plane_alphas_, 1000 * large.plane_alphas_)


def test_an_alpha_shape_on_a_line_has_each_runs_ends():
    model = fit([[0], [1], [2], [10], [11]], method="alpha", alpha=1)
    assert_allclose(sorted(-model.offsets_ / model.normals_[:, 0]), [0, 2, 10, 11], atol=1e-3)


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


def test_a_curve_in_three_dimensions_does_not_explode():
    turn = np.linspace(0, 2 * np.pi, 10_000)
    helix = np.column_stack([np.cos(turn), np.sin(turn), turn])
    assert len(fit(helix, method="alpha", n_planes=16).normals_) == 16
    with pytest.raises(ValueError, match="subspace_dim='auto' or 2"):
        fit(helix, method="alpha", subspace_dim=None)


@pytest.mark.parametrize("x", [3 * grid(2, 2), np.random.default_rng(0).normal(size=(50, 10))])
def test_the_limit_that_an_error_names_works(x):
    with pytest.raises(ValueError, match="limit is") as refusal:
        fit(x, method="alpha", alpha=1e3)
    limit = float(str(refusal.value).split("limit is ")[1].split(";")[0])
    assert len(fit(x, method="alpha", alpha=limit).normals_) >= 3
