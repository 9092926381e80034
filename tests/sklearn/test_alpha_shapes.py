"""Planes along the boundary of each class's α-shape."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.planes import circles, fit, grid, signs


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
