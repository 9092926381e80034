"""Each kernel and each way of drawing frequencies, against the exact kernel."""

import math

import pytest
import torch
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel

from genfast.nn import FourierFeatures
from tests.support.accuracy import kernel_error

KERNELS = {
    "gaussian": ({}, lambda x: rbf_kernel(x, gamma=0.5)),
    "laplacian": ({"kernel": "laplacian"}, lambda x: laplacian_kernel(x, gamma=1)),
    "cauchy": ({"kernel": "cauchy"}, lambda x: (1 / (1 + (x[:, None] - x) ** 2)).prod(2)),
    **{
        f"matern-{nu}": ({"kernel": "matern", "smoothness": nu}, Matern(nu=nu))
        for nu in (0.25, 0.5, 1.5, 2.5, math.inf)
    },
}


@pytest.mark.parametrize("mixture", [(1,), (0.5, 3)], ids=str)
@pytest.mark.parametrize("sampling", ["independent", "orthogonal", "quasi-random"])
@pytest.mark.parametrize("name", KERNELS)
def test_features_approximate_the_exact_kernel(name, sampling, mixture):
    options, kernel = KERNELS[name]
    x, lengthscale = torch.randn(30, 3).double(), torch.tensor([1.0, 2.0, 4.0])
    layer = FourierFeatures(
        3, 50_000, lengthscale=lengthscale, scale_mixture=mixture, sampling=sampling, **options
    )
    exact = sum(kernel((factor * x / lengthscale).numpy()) for factor in mixture) / len(mixture)
    assert kernel_error(layer, x, exact) < 1.3 / math.sqrt(50_000)
    assert layer.half().freq.isfinite().all()


@pytest.mark.parametrize(("sampling", "dims"), [("orthogonal", 32), ("quasi-random", 2)])
@pytest.mark.parametrize("mixture", [(1,), (1, 2)], ids=str)
def test_spreading_the_frequencies_lowers_the_error(sampling, dims, mixture):
    x = torch.randn(60, dims).double() / math.sqrt(2 * dims)
    exact = sum(rbf_kernel(factor * x, gamma=0.5) for factor in mixture) / len(mixture)

    def error(how):
        layers = (FourierFeatures(dims, 512, sampling=how, scale_mixture=mixture) for _ in range(9))
        return sum(kernel_error(layer, x, exact) for layer in layers)

    assert error(sampling) < 0.8 * error("independent")


@pytest.mark.parametrize(
    ("options", "kernel"),
    [
        ({"gamma": 1}, math.exp(-1)),
        ({"gamma": 1, "cosine_only": True}, math.exp(-1)),
        ({"scale": math.sqrt(2)}, math.exp(-1)),
        ({"lengthscale": 2}, math.exp(-1 / 8)),
        ({"gamma": 2, "kernel": "laplacian"}, math.exp(-2)),
        ({"gamma": 3, "kernel": "cauchy"}, 1 / 4),
    ],
    ids=str,
)
def test_the_kernel_between_0_and_1(options, kernel):
    at_0, at_1 = FourierFeatures(1, 100_000, seed=0, **options)(torch.tensor([[0.0], [1.0]]))
    assert (at_0 @ at_1).item() == pytest.approx(kernel, abs=0.01)
