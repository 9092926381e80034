"""The layers, beside the lines of other packages that they replace and beside careful PyTorch."""

import functools

import torch
from torch import Tensor

from benchmarks.harness.comparisons import (
    Comparison,
    Contest,
    Step,
    Steps,
    agreeing,
    with_gradients,
)
from genfast.nn import FourierFeatures, FourierLinear, MMDLoss

from . import peers
from .contenders import EAGER, FASTEST, OURS, careful_steps
from .peers import Function, gaussian_encoding
from .workloads import FEATURES

GPYTORCH, RFF, RFF_LINEAR = "`RFFKernel`", "`GaussianEncoding`", "`GaussianEncoding` + `Linear`"


def _encoding(most: int) -> Contest:
    x = torch.rand(min(65536, most), 2)
    theirs = gaussian_encoding(sigma=10.0, input_size=2, encoded_size=256)
    ours = FourierFeatures.from_rff(theirs)

    def step_of(function: Function) -> Step:
        return lambda: [function(x, ours.freq, ours.scale, normalize=False)]

    steps: Steps = {OURS: lambda: [ours(x)], RFF: lambda: [theirs(x)]}
    return agreeing(steps | careful_steps(step_of, FEATURES, *x.shape, 256), [theirs(x)])


def _linear(most: int) -> Contest:
    x, count = torch.rand(min(65536, most), 2), 1024
    theirs = gaussian_encoding(sigma=10.0, input_size=2, encoded_size=count)
    ours, incoming = FourierLinear(FourierFeatures.from_rff(theirs), 3), torch.randn(len(x), 3)
    timed = functools.partial(_timed, list(ours.parameters()), incoming)

    def step_of(function: Function) -> Step:
        waves = ours.features.freq, ours.features.scale
        return timed(lambda: function(x, *waves, ours.weight.T) * count**0.5 + ours.bias)

    usual = timed(lambda: torch.nn.functional.linear(theirs(x), ours.weight, ours.bias))
    steps: Steps = {OURS: timed(lambda: ours(x)), RFF_LINEAR: usual}
    return agreeing(steps | careful_steps(step_of, "feature_dot", *x.shape, count, 3), usual())


def _kernel(most: int) -> Contest:
    from gpytorch.kernels import RFFKernel

    size = min(4096, most)
    x, theirs = torch.randn(size, 32, requires_grad=True), RFFKernel(size, num_dims=32)
    ours = FourierFeatures.from_gpytorch(theirs.requires_grad_(False))
    timed = functools.partial(_timed, [x], torch.randn(size, 2 * size))

    def step_of(function: Function) -> Step:
        return timed(lambda: function(x, ours.freq, ours.scale))

    usual = timed(lambda: theirs._featurize(x, normalize=True))
    steps: Steps = {OURS: timed(lambda: ours(x)), GPYTORCH: usual}
    return agreeing(steps | careful_steps(step_of, FEATURES, size, 32, size), usual())


def _discrepancy(most: int) -> Contest:
    rows = min(8192, most)
    x, y = torch.randn(rows, 8, requires_grad=True), torch.randn(rows, 8) + 0.5
    ours = MMDLoss(FourierFeatures(8, 2048, lengthscale=4.0))

    def step_of(function: Function) -> Step:
        return with_gradients(lambda: function(x, y, ours.features.freq, ours.features.scale), x)

    usual = step_of(peers.mmd_loss)
    steps: Steps = {OURS: with_gradients(lambda: ours(x, y), x), EAGER: usual}
    return agreeing(steps | careful_steps(step_of, "mmd_loss", rows, 8, 2048), usual())


def _timed(leaves: list[Tensor], incoming: Tensor, forward: Function) -> Step:
    return with_gradients(forward, *leaves, incoming=incoming)


LAYERS = [
    Comparison(name, label, prepare, {FASTEST: 1})
    for name, label, prepare in [
        ("encoding", "`FourierFeatures`, 65536 × 2, D = 256, forward only", _encoding),
        ("kernel", "`FourierFeatures`, 4096 × 32, D = 4096", _kernel),
        ("linear", "`FourierLinear`, 65536 × 2, D = 1024, 3 outputs", _linear),
        ("mmd", "`MMDLoss`, 8192 × 8 twice, D = 2048", _discrepancy),
    ]
]
