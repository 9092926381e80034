"""Planes along the facets of each class's convex hull, and the limits on their number."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import ConvexHull
from scipy.stats import ortho_group

from tests.support.planes import each_shape, each_type, fit, gaussian, grid, signs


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
    for labels in [*"bbbbaaa"], np.array([*"bbbbaaa"], dtype=object):
        assert fit(x, labels, method=method).plane_classes_.tolist() == [*"bbbb"]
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
