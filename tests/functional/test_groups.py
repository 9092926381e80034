"""What `dim` and leading dimensions mean. The kernels' tests are in tests/backends/conformance."""

import pytest
import torch
from torch.testing import assert_close

from genfast import functional as F
from tests.support.groups import features


def _normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


FREQ = torch.linspace(-2, 2, 12, dtype=torch.float64).view(4, 3)


@pytest.mark.parametrize("dim", [0, 1, 2, -2, -4, (0, 2), [-2, 1], (0, 1, 2)], ids=str)
def test_dim_names_the_rows(dim):
    x, y, values = _normal(2, 5, 6, 3), _normal(2, 5, 6, 3), _normal(2, 5, 6).abs()
    phi, weights = features(x, FREQ, 1), values[..., None]
    assert_close(F.mean_embedding(x, FREQ, 1, dim=dim), phi.mean(dim))
    sums = (phi * weights).sum(dim)
    assert_close(F.feature_sum(x, FREQ, 1, values, dim=dim), sums)
    assert_close(F.feature_sum(x, FREQ, 1, weights, dim=dim), sums[..., None])
    assert_close(F.mean_embedding(x, FREQ, 1, weights=values, dim=dim), sums / weights.sum(dim))
    target = features(y, FREQ, 1).mean(dim)
    distances = (phi.mean(dim) - target).square().sum(-1)
    assert_close(F.mmd_loss(x, y, FREQ, 1, unbiased=False, dim=dim), distances)
    assert_close(F.matching_loss(x, FREQ, 1, target, unbiased=False, dim=dim), distances)


@pytest.mark.parametrize("of_x", [(), (1,), (5,), (2, 1)], ids=str)
@pytest.mark.parametrize("of_freq", [(), (1,), (5,), (2, 5)], ids=str)
@pytest.mark.parametrize("of_weight", [(), (5,), (7, 1, 1)], ids=str)
def test_leading_dimensions_broadcast(of_x, of_freq, of_weight):
    x, freq, weight = _normal(*of_x, 6, 3), _normal(*of_freq, 4, 3), _normal(*of_weight, 8, 2)
    leaves, phi = [t.requires_grad_() for t in (x, freq, weight)], features(x, freq, 1)
    assert_close(F.fourier_features(x, freq, 1), phi)
    found, expected = F.feature_dot(x, freq, 1, weight), phi @ weight
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(t.square().sum(), leaves) for t in (found, expected)))
    assert_close(F.feature_sum(x, freq, 1, expected, dim=-2), phi.mT @ expected)
    y = _normal(*of_weight, 9, 3)
    distances = (phi.mean(-2) - features(y, freq, 1).mean(-2)).square().sum(-1)
    with torch.no_grad():
        assert_close(F.mmd_loss(x, y, freq, 1, unbiased=False, dim=-2), distances)


def test_vectors_beside_a_batch_of_frequencies():
    x, freq, weight = _normal(6, 3), _normal(5, 4, 3), _normal(8)
    phi = features(x, freq, 1)
    assert_close(F.feature_dot(x, freq, 1, weight), phi @ weight)
    assert_close(F.feature_dot(x[0], freq, 1, weight), phi[:, 0] @ weight)
    assert_close(F.fourier_features(x[0], freq, 1), phi[:, 0])
    assert_close(F.feature_sum(x, freq, 1, x[:, 0]), phi.mT @ x[:, 0])
    assert_close(F.mean_embedding(x, freq, 1), phi.mean(1))


def test_without_dim_all_rows_are_one_sample():
    x, y = _normal(2, 5, 3), _normal(7, 3)
    target, loss = F.mean_embedding(y, FREQ, 1), F.mmd_loss(x, y, FREQ, 1, unbiased=False)
    assert_close(F.matching_loss(x, FREQ, 1, target, unbiased=False), loss)
    assert_close(
        F.matching_loss(x, FREQ, 1, target),
        F.generator_loss(x, FREQ, 1, target, 1.0, target=target, hinge_weight=0),
    )


def test_custom_ops_refuse_what_a_kernel_would_misread():
    ops, x, scale = torch.ops.genfast, _normal(2, 5, 3), _normal(3)
    for op, vectors in (
        (ops.grouped_feature_dot, _normal(2, 8)),
        (ops.grouped_feature_sum, x[..., 0]),
    ):
        with pytest.raises(RuntimeError, match="must have shape"):
            op(x, FREQ, scale, vectors, [False] * 4, "cpu")
    with pytest.raises(ValueError, match="harmonics must be"):
        ops.harmonic_means_backward(_normal(2, 8, 0), x, FREQ, scale, 0, [True] * 3, "cpu")


@pytest.mark.parametrize("dim", [-1, 2, 3, -4, (), (0, -3), 1.0, "rows"], ids=str)
def test_a_wrong_dim_is_named(dim):
    with pytest.raises((ValueError, TypeError), match="dim must"):
        F.mean_embedding(_normal(2, 5, 3), FREQ, 1, dim=dim)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: F.feature_dot(x, _normal(3, 4, 3), 1, _normal(8)), "x has .* freq has"),
        (lambda x: F.feature_dot(x, FREQ, 1, _normal(2, 7, 1)), "weight must have shape"),
        (lambda x: F.feature_sum(x, FREQ, 1, _normal(2, 4), dim=-2), "values must have shape"),
        (lambda x: F.feature_sum(x, FREQ, 1, _normal(5, 2), dim=(0, 1)), "values must have shape"),
        (lambda x: F.matching_loss(x, FREQ, 1, _normal(2, 7), dim=-2), "target must have shape"),
        (lambda x: F.matching_loss(x, FREQ, 1, _normal(2, 8)), "target must have shape"),
        (lambda x: F.matching_loss(x, FREQ, 1, _normal(3, 8), dim=-2), "target has"),
        (lambda x: F.mmd_loss(x, _normal(3, 5, 3), FREQ, 1, dim=-2), "x has .* y has"),
        (lambda x: F.mmd_loss(x, x[:, :1], FREQ, 1, dim=-2), "at least 2 rows in y"),
        (lambda x: F.ball_distance_sq(x, _normal(2, 4, 3), 1, _normal(8)), "freq must have shape"),
        (
            lambda x: F.mean_embedding(x, FREQ, 1, weights=torch.eye(5)[1::3].triu(2), dim=-2),
            "add up to zero",
        ),
    ],
)
def test_errors_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(_normal(2, 5, 3))
