"""Planes for columns of very different sizes, or far from the origin."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import ConvexHull
from scipy.stats import ortho_group
from sklearn.datasets import make_circles
from sklearn.linear_model import RidgeClassifier

from tests.support.planes import each_method, each_shape, each_type, fit, gaussian, grid, signs

pytestmark = pytest.mark.filterwarnings("error")
SIZES = [1e12, 1, 1], [1, 1e-12, 1], [1, 1e30, 1e9], [1e-30, 1e30, 1], [1e15, 1, 1e-15, 1]


@each_type
@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_a_hull_is_the_same_in_any_units(sizes, dtype):
    x, probes = gaussian(200, len(sizes)), 2 * gaussian(300, len(sizes), seed=1)
    model = fit((x * sizes).astype(dtype), method="hull", n_planes=10**6, subspace_dim=None)
    equations = ConvexHull(x).equations
    assert_allclose(np.linalg.norm(model.normals_, axis=1), np.ones(len(equations)), rtol=1e-6)
    assert (signs(model, (x * sizes).astype(dtype)) == -1).all()
    outside = (probes @ equations[:, :-1].T + equations[:, -1] > 0).sum(axis=1)
    assert_array_equal((signs(model, (probes * sizes).astype(dtype)) > 0).sum(axis=1), outside)


@each_type
@pytest.mark.parametrize("sizes", [[1e5, 1], [1e-3, 1e9]], ids=str)
def test_random_planes_draw_a_circle_in_any_units(sizes, dtype):
    x, y = make_circles(600, noise=0.05, factor=0.5, random_state=0)
    found = signs(fit(x := (x * sizes).astype(dtype), n_planes=64), x).astype(np.float64)
    assert RidgeClassifier().fit(found[:400], y[:400]).score(found[400:], y[400:]) > 0.95


def test_sizes_at_the_ends_of_float64s_range():
    assert len(fit(gaussian(200, 3) * [1e200, 1, 1e-50], method="hull").normals_) == 48
    with pytest.raises(ValueError, match="rescale"):
        fit(gaussian(200, 3) * [1e200, 1, 1e-200], method="hull")


@each_type
def test_shadows_separate_classes_that_differ_in_a_small_column(dtype):
    y = np.arange(200) % 2
    x = gaussian(200, 8) + 12 * np.outer(y, np.arange(8) == 1)
    x = (x * [1e20, 1e-12, 1, 1, 1, 1, 1, 1e15]).astype(dtype)
    model = fit(x, y, method="hull", n_planes=64)
    assert_array_equal((signs(model, x)[:, model.plane_classes_ == 0] > 0).any(axis=1), y)


@each_type
def test_a_flat_class_stays_flat(dtype):
    x = (grid(4, 2) @ ortho_group.rvs(5, random_state=0)[:2] + 5) * [1e12, 1, 1e-12, 1, 1]
    model = fit(x := x.astype(dtype), method="hull")
    assert_array_equal(signs(model, x), -np.ones((16, 4)))


@each_method
@each_type
def test_a_huge_constant_column_changes_nothing(method, dtype):
    x = np.c_[gaussian(200, 2), np.full(200, 1e30 / 3)].astype(dtype)
    model = fit(x, method=method)
    assert not model.normals_[:, 2].any()
    assert np.abs(x @ model.normals_.T + model.offsets_).min(axis=0).max() < 1e-4
    assert len(model.normals_) == len(fit(x[:, :2], method=method).normals_)


@each_shape
def test_a_column_that_is_lost_to_its_offset_is_named(method):
    with pytest.warns(UserWarning, match="column 1 of X"):
        fit((gaussian(200, 3) + np.array([0, 2e6, 0])).astype(np.float32), method=method)


def test_one_huge_entry_leaves_no_row_outside():
    x = gaussian(200, 3)
    x[0, 0] = 1e30
    assert (signs(fit(x, method="hull"), x) == -1).all()


def test_a_large_column_does_not_widen_the_margins_of_others():
    x = np.r_[grid(2, 2), [[0, 0]] * 5] * [1e30, 1]
    x[4:, 0] = 1e29
    model = fit(x, method="hull")
    assert (signs(model, x) == -1).all()
    assert signs(model, [[0, -1e-3], [5e29, -1e-3]]).max(axis=1).tolist() == [1, 1]


@pytest.mark.parametrize("sizes", [*SIZES[:3], [1e10, 1], [1e15, 1e15, 1, 1, 1]], ids=str)
def test_an_alpha_shape_that_would_lose_a_column_is_refused(sizes):
    x = gaussian(200, len(sizes)) * sizes
    with pytest.raises(ValueError, match="standardise the columns"):
        fit(x, method="alpha")
