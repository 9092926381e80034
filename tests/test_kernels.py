"""Each kernel and each way of drawing frequencies, against the exact kernel."""

import math

import pytest
import torch
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from torch.testing import assert_close

from genfast.nn import FourierFeatures

KERNELS = {
    "gaussian": ({}, lambda x: rbf_kernel(x, gamma=0.5)),
    "laplacian": ({"kernel": "laplacian"}, lambda x: laplacian_kernel(x, gamma=1)),
    "cauchy": ({"kernel": "cauchy"}, lambda x: (1 / (1 + (x[:, None] - x) ** 2)).prod(2)),
    **{
        f"matern-{nu}": ({"kernel": "matern", "nu": nu}, Matern(nu=nu))
        for nu in (0.25, 0.5, 1.5, 2.5, math.inf)
    },
}


def kernel_error(layer, x, exact):
    features = layer(x.float()).double()
    return (features @ features.T - torch.as_tensor(exact)).square().mean().sqrt().item()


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


def test_a_scale_from_data():
    repeats = torch.tensor([0.0] * 50 + [2.0] * 50 + [90, 200, 500])[:, None]
    assert FourierFeatures(1, 8).fit_scale(repeats).scale == 1 / 2
    x = torch.tensor([[0.0], [4.0]])
    assert FourierFeatures(1, 8).fit_scale(x, rule="scale").scale ** 2 / 2 == pytest.approx(0.25)
    layer = FourierFeatures(1, 8, learn_scale=True)
    layer.log_gain.data += 1
    assert layer.fit_scale(x).scale.item() == 1 / 4
    assert layer.fit_scale(torch.cat([x[:1].expand(100_000, 1), 2 * x])).scale.item() == 1 / 8


@pytest.mark.parametrize("rule", ["median", "scale"])
def test_a_scale_for_each_input_undoes_their_units(rule):
    x, units = torch.randn(500, 3) * torch.tensor([1, 1, 0]), torch.tensor([1e-3, 1e3, 1])
    layer = FourierFeatures(3, 8, per_dimension=True)
    expected = layer.fit_scale(x, rule=rule).scale.clone()
    assert_close(layer.fit_scale(x * units, rule=rule).scale * units, expected)


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (torch.ones(5, 2), "two different rows"),
        (torch.ones(1, 2), "two different rows"),
        (torch.ones(0, 2), "two different rows"),
        (torch.eye(2) / 0, "NaN or infinite"),
        (torch.eye(3), "shape"),
    ],
)
def test_data_that_gives_no_scale(x, cause):
    with pytest.raises(ValueError, match=cause):
        FourierFeatures(2, 8).fit_scale(x)
