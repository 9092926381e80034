"""The operations on groups as formulas in plain PyTorch, and their cases with seeded inputs."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import pytest
import torch

from genfast import functional as F
from genfast.functional._harmonics import HARMONIC_MEANS

from . import accuracy

HARMONICS = 5

# The gradient of `scale` is a few sums whose terms cancel, so plain PyTorch can be exact by luck.
assert_accurate = functools.partial(accuracy.assert_accurate, few=8)


def features(x, freq, scale):
    phases = (x * scale) @ freq.mT
    return torch.cat([phases.cos(), phases.sin()], -1) / freq.shape[-2] ** 0.5


def _cosines(x, freq, scale, offsets):
    return ((x * scale) @ freq.mT + offsets[..., None, :]).cos() * (2 / freq.shape[-2]) ** 0.5


def _dot(x, freq, scale, weight):
    return features(x, freq, scale) @ weight


def _sum(x, freq, scale, values):
    return features(x, freq, scale).mT @ values


def _mean(x, freq, scale, weights=None):
    if weights is None:
        return features(x, freq, scale).mean(-2)
    return (weights[..., None] * features(x, freq, scale)).sum(-2) / weights.sum(-1, keepdim=True)


def _own_variance(x, mean):
    return (1 - mean.square().sum(-1)) / (x.shape[-2] - 1)


def _matching(x, freq, scale, target):
    mean = _mean(x, freq, scale)
    return (mean - target).square().sum(-1) - _own_variance(x, mean)


def _mmd(x, y, freq, scale):
    target = _mean(y, freq, scale)
    return _matching(x, freq, scale, target) - _own_variance(y, target)


def _harmonic_means(x, freq, scale):
    phases = ((x * scale) @ freq.T)[..., None] * torch.arange(1, HARMONICS + 1, device=x.device)
    return torch.cat([phases.cos(), phases.sin()], -2).mean(-3)


def _along_rows(function):
    return lambda **inputs: function(**inputs, dim=-2)


@dataclass(frozen=True)
class GroupedCase:
    ours: Callable
    plain: Callable
    keys: dict  # argument -> key in make_groups, where it is not the shared one of that name

    def inputs(self, pool):
        keys = {"x": "x", "freq": "freq", "scale": "scale", **self.keys}
        return {name: pool[key] for name, key in keys.items()}


_OWN_X, _OWN_FREQ = {"x": "xs"}, {"freq": "freqs"}
_BOTH = _OWN_X | _OWN_FREQ
CASES = {
    "features": GroupedCase(F.fourier_features, features, _OWN_FREQ),
    "cosines": GroupedCase(F.cosine_features, _cosines, _BOTH | {"offsets": "offsets"}),
    "dot_own_x": GroupedCase(F.feature_dot, _dot, _OWN_X | {"weight": "weight_1"}),
    "dot_own_freq": GroupedCase(F.feature_dot, _dot, _OWN_FREQ | {"weight": "weight_1"}),
    "dot_3": GroupedCase(F.feature_dot, _dot, _BOTH | {"weight": "weight_3"}),
    "dot_19": GroupedCase(F.feature_dot, _dot, _OWN_FREQ | {"weight": "weight_19"}),
    "sum_own_x": GroupedCase(_along_rows(F.feature_sum), _sum, _OWN_X | {"values": "values_1"}),
    "sum_2": GroupedCase(F.feature_sum, _sum, _OWN_FREQ | {"values": "values_2"}),
    "mean": GroupedCase(_along_rows(F.mean_embedding), _mean, _OWN_X),
    "weighted_mean": GroupedCase(
        _along_rows(F.mean_embedding), _mean, _BOTH | {"weights": "shares"}
    ),
    "matching": GroupedCase(_along_rows(F.matching_loss), _matching, _OWN_X | {"target": "target"}),
    "matching_own_freq": GroupedCase(F.matching_loss, _matching, _BOTH | {"target": "target"}),
    "mmd": GroupedCase(_along_rows(F.mmd_loss), _mmd, _OWN_X | {"y": "ys"}),
    "harmonics": GroupedCase(
        lambda x, freq, scale: HARMONIC_MEANS(x, freq, scale, HARMONICS), _harmonic_means, _OWN_X
    ),
}


def each_grouped_case(*names):
    return pytest.mark.parametrize("case", [CASES[n] for n in names or CASES], ids=names or CASES)


def make_groups(groups, rows, dims, frequencies, *, dtype=torch.float32, device="cpu"):
    rng = torch.Generator().manual_seed(0)

    def normal(*shape):
        return torch.randn(*shape, generator=rng, dtype=torch.float64)

    pool = {
        "x": normal(rows, dims),
        "xs": normal(groups, rows, dims),
        "ys": normal(groups, rows // 2 + 2, dims) * 0.5 + 1,
        "freq": normal(frequencies, dims),
        "freqs": normal(groups, frequencies, dims),
        "scale": (1 + normal(dims).abs()) / math.sqrt(dims),
        "offsets": normal(groups, frequencies) * 4,
        "shares": normal(groups, rows).abs() + 0.1,
        **{f"weight_{k}": normal(groups, 2 * frequencies, k) for k in (1, 3, 19)},
        **{f"values_{k}": normal(groups, rows, k) for k in (1, 2)},
    }
    pool["target"] = _mean(pool["ys"], pool["freq"], pool["scale"])
    return {key: value.to(device, dtype) for key, value in pool.items()}
