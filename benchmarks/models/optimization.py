"""Bayesian optimisation on few exact rows, and the speed of drawn functions."""

import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from scipy.stats import norm
from sklearn.datasets import make_friedman1
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern
from torch import Tensor

from benchmarks.harness.tables import markdown, verdict
from genfast.sklearn import FourierGPRegressor
from genfast.sklearn._gp.rows import Array

_LEAST_OF_BRANIN = 5 / (4 * np.pi)
_FIRST_POINTS, _LAST_POINTS, _CANDIDATES = 10, 60, 1000


def branin(unit: Array) -> Array:
    a, b = 15 * unit[:, 0] - 5, 15 * unit[:, 1]
    valley = b - 5.1 / (2 * np.pi) ** 2 * a**2 + 5 / np.pi * a - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


class Search(NamedTuple):
    regret: float
    seconds: float  # of a mean refit
    coverage: float  # of the 95% intervals on the whole square, over all refits


def regret(make: Callable[[], Any], seed: int) -> Search:
    """By expected improvement, among random points and others near the best one."""
    rng = np.random.default_rng(seed)
    x, new, seconds, covered = rng.random((_FIRST_POINTS, 2)), rng.random((500, 2)), [], []
    while len(x) < _LAST_POINTS:
        y, started = branin(x), time.perf_counter()
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = make().fit(x, y)
        seconds.append(time.perf_counter() - started)
        steps = rng.normal(size=(_CANDIDATES, 2)) * 10 ** rng.uniform(-4, -1, (_CANDIDATES, 1))
        tried = np.r_[rng.random((_CANDIDATES, 2)), (x[y.argmin()] + steps).clip(0, 1)]
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            mean, std = model.predict(tried, return_std=True)
        z = (y.min() - mean) / (std + 1e-30)
        x = np.r_[x, tried[[((y.min() - mean) * norm.cdf(z) + std * norm.pdf(z)).argmax()]]]
        mean, std = model.predict(new, return_std=True)
        covered.append(abs(mean - branin(new)) < 1.96 * std)
    return Search(branin(x).min() - _LEAST_OF_BRANIN, sum(seconds) / len(seconds), np.mean(covered))


def _theirs(restarts: int) -> GaussianProcessRegressor:
    kernel = ConstantKernel() * Matern([1.0, 1.0], nu=2.5)
    options = {"n_restarts_optimizer": restarts, "random_state": 0}
    return GaussianProcessRegressor(kernel, normalize_y=True, **options)


def optimization(seeds: int = 10) -> None:
    """Minimises the Branin function, from 10 to 60 points."""
    makers: dict[str, Callable[[], Any]] = {
        "scikit-learn": lambda: _theirs(0),
        "scikit-learn, two restarts": lambda: _theirs(2),
        "genfast": lambda: FourierGPRegressor(random_state=0),
        "genfast, noise_std=0": lambda: FourierGPRegressor(noise_std=0, random_state=0),
    }
    regret(makers["genfast"], seeds)  # The first fits import modules.
    runs = np.array([[regret(make, seed) for make in makers.values()] for seed in range(seeds)])
    lines, theirs = [], runs[:, 0]
    for name, own in zip(makers, runs.swapaxes(0, 1), strict=True):
        regrets, seconds, coverages = own.T
        line = {"model": name, "median regret": f"{np.median(regrets):.0e}"}
        line |= {"largest": f"{regrets.max():.0e}", "ms a refit": f"{1000 * seconds.mean():.0f}"}
        lines.append(line | {"coverage": f"{coverages.mean():.3f}"})
        if name == "genfast":
            met = np.median(regrets) <= np.median(theirs[:, 0])
            met &= seconds.mean() <= 2 * theirs[:, 1].mean()
            lines[-1]["target"] = verdict("its regret, in twice its time", bool(met))
    print(markdown(lines))


class _CarefulDot(torch.autograd.Function):
    """`feature_dot` in PyTorch: in blocks that fit the cache, with one sine for each phase."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, freq: Tensor, weight: Tensor) -> Tensor:
        a, b = (weight / freq.shape[0] ** 0.5).chunk(2)
        parts, ctx.slopes = x.split(max(1, 2**17 // len(freq))), None
        if weight.shape[1] == 1:
            size, shift = torch.hypot(a, b), torch.atan2(a, b)[:, 0]
            values, slopes, pulls = [], [], size * freq
            for part in parts:
                phases = torch.addmm(shift, part, freq.T)
                values.append(phases.sin() @ size)
                slopes.append(phases.cos_() @ pulls)
            ctx.slopes = torch.cat(slopes)
            return torch.cat(values)
        ctx.saved = parts, freq, a, b
        return torch.cat([((p := part @ freq.T).cos() @ a).addmm_(p.sin_(), b) for part in parts])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        if ctx.slopes is not None:
            return gradient * ctx.slopes, None, None
        (parts, freq, a, b), found = ctx.saved, []
        for part, pull in zip(parts, gradient.split(len(parts[0])), strict=True):
            slopes = (pull @ b.T).mul_((phases := part @ freq.T).cos())
            found.append(slopes.addcmul_(pull @ a.T, phases.sin_(), value=-1) @ freq)
        return torch.cat(found), None, None


def _careful_dot(x: Tensor, freq: Tensor, scale: float, weight: Tensor) -> Any:
    if freq.ndim == 2:
        return _CarefulDot.apply(x, freq, weight)
    return torch.stack([_CarefulDot.apply(x, *pair) for pair in zip(freq, weight, strict=True)])


def paths(count: int = 64, points: int = 10_000, turns: int = 5) -> None:
    """Values and gradients of the same paths, with `feature_dot` and with careful PyTorch."""
    lines = []
    for rows, dims in (60, 2), (60, 6), (500, 6), (5000, 6):
        x, y = make_friedman1(rows, max(5, dims), noise=rows > 60, random_state=0)
        y = y if dims > 2 else branin(x)
        model = FourierGPRegressor(random_state=0).fit(x[:, :dims], y)
        drawn, at = model.sample_paths(count, 0), torch.rand(points, dims, requires_grad=True)

        def timed(drawn: Any = drawn, at: Tensor = at) -> tuple[float, Tensor, Tensor]:
            started, values = time.perf_counter(), drawn(at)
            gradient = torch.autograd.grad(values.sum(), at)[0]
            return time.perf_counter() - started, values.detach(), gradient

        ours, theirs = [], []
        for _ in range(turns):
            ours.append(timed())
            with mock.patch("genfast.functional.feature_dot", _careful_dot):
                theirs.append(timed())
        for found, expected in zip(ours[0][1:], theirs[0][1:], strict=True):
            assert (found - expected).norm() < 1e-2 * expected.norm()
        fast, slow = (np.median([run[0] for run in runs]) for runs in (ours, theirs))
        line = {"training rows": f"{rows:,} × {dims}", "features": f"{model.n_components_:,}"}
        line |= {"genfast, ms": f"{1000 * fast:.0f}", "PyTorch, ms": f"{1000 * slow:.0f}"}
        met = verdict("≥ 4×", slow >= 4 * fast)
        lines.append(line | {"speed-up": f"{slow / fast:.1f}×", "target": met})
    print(markdown(lines))
