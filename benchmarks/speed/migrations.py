"""The layers and estimators, beside the lines of other packages that they replace."""

import functools
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn import kernel_approximation
from sklearn.linear_model import SGDOneClassSVM
from sklearn.pipeline import make_pipeline
from sklearn.svm import OneClassSVM
from torch import Tensor

from benchmarks.harness.comparisons import Comparison, Contest, Step, agreeing, with_gradients
from benchmarks.harness.turns import OURS
from genfast.nn import FourierFeatures, FourierLinear, MMDLoss
from genfast.sklearn import SVDD, RBFSampler

from .peers import gaussian_encoding

SKLEARN, EXACT, PIPELINE = "scikit-learn", "OneClassSVM", "RBFSampler + SGDOneClassSVM"
GPYTORCH, RFF, RFF_LINEAR, EAGER = (
    "RFFKernel",
    "GaussianEncoding",
    "GaussianEncoding + Linear",
    "eager",
)


def _normal(rows: int, dims: int, dtype: str) -> Any:
    return np.random.default_rng(0).normal(size=(rows, dims)).astype(dtype)


def _sampler(rows: Any, width: int) -> Contest:
    def transforming(kind: Any) -> Step:
        sampler = kind(gamma="scale", n_components=width, random_state=0).fit(rows)
        return lambda: [torch.from_numpy(sampler.transform(rows))]

    steps = {OURS: transforming(RBFSampler), SKLEARN: transforming(kernel_approximation.RBFSampler)}
    return agreeing(steps, steps[SKLEARN]())


def _detector(count: int, dtype: str) -> Contest:
    rows, ours = _normal(count, 20, dtype), SVDD(random_state=0)
    gamma = SVDD().fit(rows[:5000]).gamma_
    sampler = kernel_approximation.RBFSampler(gamma=gamma, n_components=ours.n_components)
    models = {
        OURS: ours,
        EXACT: OneClassSVM(nu=ours.nu),
        PIPELINE: make_pipeline(sampler, SGDOneClassSVM(nu=ours.nu)),
    }

    def fit_and_score(model: Any) -> list[Tensor]:
        return [torch.from_numpy(model.fit(rows).decision_function(rows))]

    def is_right(name: str, found: list[Tensor]) -> bool:
        outside, lengths = found[0].numpy() < 0, np.linalg.norm(rows, axis=1)
        # Stochastic descent only comes near the share: 0.09 to 0.12, for nu = 0.1.
        tolerance = 0.05 if name == PIPELINE else 0.002
        return bool(
            abs(outside.mean() - ours.nu) < tolerance
            and lengths[outside].mean() > np.quantile(lengths, 0.8)
        )

    return Contest({n: functools.partial(fit_and_score, m) for n, m in models.items()}, is_right)


def _encoding(with_head: bool) -> Contest:
    x = torch.rand(65536, 2)
    theirs = gaussian_encoding(sigma=10.0, input_size=2, encoded_size=1024 if with_head else 256)
    features = FourierFeatures.from_rff(theirs)
    if not with_head:
        return agreeing({OURS: lambda: [features(x)], RFF: lambda: [theirs(x)]}, [theirs(x)])
    ours, incoming = FourierLinear(features, 3), torch.randn(len(x), 3)
    forwards = {
        OURS: lambda: ours(x),
        RFF_LINEAR: lambda: torch.nn.functional.linear(theirs(x), ours.weight, ours.bias),
    }
    steps = {
        n: with_gradients(f, *ours.parameters(), incoming=incoming) for n, f in forwards.items()
    }
    return agreeing(steps, steps[RFF_LINEAR]())


def _kernel() -> Contest:
    from gpytorch.kernels import RFFKernel

    x, theirs = torch.randn(4096, 32, requires_grad=True), RFFKernel(4096, num_dims=32)
    ours, incoming = (
        FourierFeatures.from_gpytorch(theirs.requires_grad_(False)),
        torch.randn(4096, 8192),
    )
    forwards = {OURS: lambda: ours(x), GPYTORCH: lambda: theirs._featurize(x, normalize=True)}
    steps = {name: with_gradients(f, x, incoming=incoming) for name, f in forwards.items()}
    return agreeing(steps, steps[GPYTORCH]())


def _discrepancy() -> Contest:
    x, y = torch.randn(8192, 8, requires_grad=True), torch.randn(8192, 8) + 0.5
    ours = MMDLoss(FourierFeatures(8, 2048, lengthscale=4.0), unbiased=False)

    def mean(rows: Tensor) -> Tensor:
        phases = (rows * ours.features.scale) @ ours.features.freq.T
        return torch.cat([phases.cos().mean(0), phases.sin().mean(0)])

    forwards = {OURS: lambda: ours(x, y), EAGER: lambda: 2 * (mean(x) - mean(y)).square().mean()}
    steps = {name: with_gradients(forward, x) for name, forward in forwards.items()}
    return agreeing(steps, steps[EAGER]())


MIGRATIONS = [
    Comparison(
        "sampler-float64",
        "RBFSampler, 4096 × 32 to 8,192, float64",
        lambda: _sampler(_normal(4096, 32, "float64"), 8192),
        {SKLEARN: 2},
    ),
    Comparison(
        "sampler-float32",
        "RBFSampler, 4096 × 32 to 8,192, float32",
        lambda: _sampler(_normal(4096, 32, "float32"), 8192),
        {SKLEARN: 2},
    ),
    Comparison(
        "sampler-sparse",
        "RBFSampler, sparse 4096 × 10000 (0.2%) to 2,048, float64",
        lambda: _sampler(sparse.random(4096, 10000, 0.002, "csr", random_state=0), 2048),
        {SKLEARN: 1},
    ),
    Comparison(
        "svdd-float64",
        "SVDD, fit and score 50000 × 20, float64",
        lambda: _detector(50_000, "float64"),
        {EXACT: 10, PIPELINE: 3},
        takes_seconds=True,
    ),
    Comparison(
        "svdd-float32",
        "SVDD, fit and score 50000 × 20, float32",
        lambda: _detector(50_000, "float32"),
        {PIPELINE: 3},
        takes_seconds=True,
    ),
    Comparison(
        "svdd-million",
        "SVDD, fit and score 1000000 × 20, float64",
        lambda: _detector(1_000_000, "float64"),
        takes_seconds=True,
        most_seconds=60,
    ),
    Comparison(
        "layer-encoding",
        "FourierFeatures, 65536 × 2, D = 256, forward only",
        lambda: _encoding(with_head=False),
        {RFF: 1},
    ),
    Comparison("layer-kernel", "FourierFeatures, 4096 × 32, D = 4096", _kernel, {GPYTORCH: 1}),
    Comparison(
        "layer-linear",
        "FourierLinear, 65536 × 2, D = 1024, 3 outputs",
        lambda: _encoding(with_head=True),
        {RFF_LINEAR: 1},
    ),
    Comparison("layer-mmd", "MMDLoss, 8192 × 8 twice, D = 2048", _discrepancy, {EAGER: 1}),
]
