"""HadamardFrequencies as a matrix, a kernel and a layer's frequencies."""

import pytest
import torch
from sklearn.gaussian_process.kernels import Matern
from torch.testing import assert_close

import genfast
from benchmarks.harness import machine
from genfast import HadamardFrequencies
from genfast import functional as F
from genfast.nn import EnclosingBall, FourierFeatures, FourierLinear, MMDLoss
from tests.support import formulas
from tests.support.accuracy import kernel_error
from tests.support.memory import assert_peak_below


@pytest.mark.parametrize(
    "shape", [(1, 1), (3, 200), (64, 64), (130, 700), (784, 3000), (2100, 8)], ids=str
)
def test_the_dense_matrix(shape):
    freq = HadamardFrequencies(*shape, dtype=torch.float64)
    assert_close(freq.dense(), formulas.dense(freq))
    assert freq.dense().shape == freq.shape == shape[::-1]


def test_rows_are_orthogonal_with_chi_lengths_and_take_bandwidths_in_turn():
    rows = HadamardFrequencies(128, 128 * 50, scale_mixture=(1, 3), seed=0).dense()
    directions = torch.nn.functional.normalize(rows[:128])
    assert_close(directions @ directions.T, torch.eye(128))
    for squares in rows[::2].square().sum(1), rows[1::2].square().sum(1) / 9:
        assert (squares.mean().item(), squares.var().item()) == pytest.approx((128, 256), rel=0.1)


@pytest.mark.parametrize("dims", [65, 128, 784])
@pytest.mark.parametrize("count", [100, 8192])
@pytest.mark.parametrize("along_axes", [False, True])
def test_the_kernel_error_is_no_worse_than_independent_frequencies(dims, count, along_axes):
    directions = torch.eye(dims)[:60] if along_axes else torch.randn(60, dims)
    gaps = torch.nn.functional.normalize(directions) * torch.linspace(0.1, 3, 60)[:, None]
    exact, cosines = (-gaps.square().sum(1) / 2).exp(), (torch.arange(2 * count) < count).float()
    found = [F.feature_dot(gaps, HadamardFrequencies(dims, count), 1, cosines) for _ in range(30)]
    independent_variance = (1 - exact**2) ** 2 / (2 * count)
    assert (torch.stack(found) / count**0.5 - exact).square().mean() < independent_variance.mean()


def test_the_matern_kernel():
    x, layer = (
        torch.randn(30, 80).double() / 9,
        FourierFeatures(80, 50_000, kernel="matern", sampling="hadamard"),
    )
    assert kernel_error(layer, x, Matern(nu=1.5)(x)) < 0.006


def test_every_layer_takes_them():
    freq, x = HadamardFrequencies(5, 70, seed=0), torch.randn(9, 5)
    assert_close(FourierFeatures(5, 70, sampling="hadamard", seed=0).freq.table, freq.table)

    def outputs(freq):
        features = FourierFeatures.from_frequencies(freq, scale=0.5)
        ball = EnclosingBall(features)
        ball.fit_center(x)
        return features(x), FourierLinear(features, 2, seed=0)(x), MMDLoss(features)(x, -x), ball(x)

    assert_close(outputs(freq), outputs(freq.dense()))


def test_what_they_cannot_do_is_named():
    with pytest.raises(ValueError, match="laplacian"):
        FourierFeatures(3, 8, sampling="hadamard", kernel="laplacian")
    with pytest.raises(ValueError, match="learn_frequencies"):
        FourierFeatures(3, 8, sampling="hadamard", learn_frequencies=True)
    with pytest.raises(ValueError, match="coarse_to_fine"):
        genfast.GEN(sampling="hadamard", coarse_to_fine=True)
    freq = HadamardFrequencies(3, 8)
    with pytest.raises(ValueError, match="freq must have shape"):
        F.mean_embedding(torch.ones(2, 3), freq.table, 1)
    with pytest.raises(AttributeError, match="dense"):
        freq.norm()
    with pytest.raises(RuntimeError, match="not for in_features=200"):
        HadamardFrequencies(200, 256).load_state_dict(HadamardFrequencies(3, 256).state_dict())
    freq.table = freq.table[:-1]
    with pytest.raises(ValueError, match="freq's table"):
        F.mean_embedding(torch.ones(2, 3), freq, 1)


def test_a_million_frequencies_take_little_memory():
    freq, x = HadamardFrequencies(784, 2**20), torch.randn(256, 784, requires_grad=True)
    center = F.mean_embedding(x.detach() + 1, freq, 0.03)

    def step():
        return torch.autograd.grad(F.generator_loss(x, freq, 0.03, center, 1, target=center), x)

    assert_peak_below(machine.peak_bytes(step), 256)
