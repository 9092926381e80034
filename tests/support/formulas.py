"""Every operation as a formula in plain PyTorch, and its cases with seeded inputs.

The formulas share no code with genfast: they are the tests' oracle. A new operation needs its
formula and a line in CASES, and every test of `each_case()` then runs it on every back end.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import pytest
import scipy.linalg
import torch

from genfast import HadamardFrequencies
from genfast import functional as F


@functools.lru_cache(maxsize=1)
def dense(hadamard):
    """The matrix that the table of HadamardFrequencies stands for."""
    size = max(64, 1 << (hadamard.in_features - 1).bit_length())
    walsh, blocks = torch.tensor(scipy.linalg.hadamard(size) / size**0.5), []
    for block in hadamard.table.to("cpu", torch.float64).split(4 * size):
        first, second, third, lengths = block.split(size)
        rows = lengths[:, None] * walsh[: len(lengths)] * third
        blocks.append((rows @ walsh * second) @ walsh * first)
    return torch.cat(blocks)[:, : hadamard.in_features]


def fourier_features(x, freq, scale):
    phases = (x * scale) @ freq.T
    return torch.cat([phases.cos(), phases.sin()], -1) / len(freq) ** 0.5


def cosine_features(x, freq, scale, offsets):
    return ((x * scale) @ freq.T + offsets).cos() * (2 / len(freq)) ** 0.5


def feature_dot(x, freq, scale, weight):
    return fourier_features(x, freq, scale) @ weight


def feature_sum(x, freq, scale, values):
    features = fourier_features(x, freq, scale).reshape(-1, 2 * len(freq))
    return features.T @ values.reshape(len(features), *values.shape[x.ndim - 1 :])


def feature_gram(x, freq, scale, *, weights=None):
    features = fourier_features(x, freq, scale).reshape(-1, 2 * len(freq))
    return features.T @ (features if weights is None else weights.reshape(-1, 1) * features)


def mean_embedding(x, freq, scale, *, weights=None):
    features = fourier_features(x, freq, scale).reshape(-1, 2 * len(freq))
    return features.mean(0) if weights is None else weights.flatten() @ features / weights.sum()


def ball_distance_sq(x, freq, scale, center):
    return 1 + center @ center - 2 * feature_dot(x, freq, scale, center)


def ball_hinge_loss(x, freq, scale, center, radius_sq, *, reduction="mean"):
    excess = torch.relu(ball_distance_sq(x, freq, scale, center) - radius_sq)
    return {"mean": excess.mean(), "sum": excess.sum(), "none": excess}[reduction]


def _own_variance(x, mean):
    return (1 - mean @ mean) / (x.shape[:-1].numel() - 1)


def generator_loss(x, freq, scale, center, radius_sq, *, target, hinge_weight=1.0, unbiased=True):
    mean = mean_embedding(x, freq, scale)
    matching = (mean - target).square().sum() - (_own_variance(x, mean) if unbiased else 0)
    return hinge_weight * ball_hinge_loss(x, freq, scale, center, radius_sq) + matching


def mmd_loss(x, y, freq, scale, *, unbiased=True):
    mean_x, mean_y = mean_embedding(x, freq, scale), mean_embedding(y, freq, scale)
    bias = _own_variance(x, mean_x) + _own_variance(y, mean_y) if unbiased else 0
    return (mean_x - mean_y).square().sum() - bias


@dataclass(frozen=True)
class Case:
    formula: Callable  # named as the function of genfast.functional that it stands for
    extra: dict = field(default_factory=dict)  # argument -> key in make_inputs
    options: dict = field(default_factory=dict)
    hadamard: HadamardFrequencies | None = None  # takes freq's place, and is no input

    @property
    def function(self):
        return self.formula.__name__

    def inputs(self, pool):
        keys = {"x": "x", "freq": "freq", "scale": "scale", **self.extra}
        return {
            name: pool[key] for name, key in keys.items() if not (self.hadamard and key == "freq")
        }

    def ours(self, **inputs):
        freq = {"freq": self.hadamard} if self.hadamard else {}
        return getattr(F, self.function)(**inputs, **freq, **self.options)

    def plain(self, **inputs):
        freq = {"freq": dense(self.hadamard).to(inputs["x"])} if self.hadamard else {}
        return self.formula(**inputs, **freq, **self.options)


_BALL = {"center": "center", "radius_sq": "radius_sq"}
_GENERATOR = {**_BALL, "target": "target"}
CASES = {
    "features": Case(fourier_features),
    "cosines": Case(cosine_features, {"offsets": "offsets"}),
    "dot": Case(feature_dot, {"weight": "vector"}),
    "dot_3": Case(feature_dot, {"weight": "narrow"}),
    "dot_19": Case(feature_dot, {"weight": "wide"}),
    "sum_2": Case(feature_sum, {"values": "values"}),
    "gram": Case(feature_gram),
    "weighted_gram": Case(feature_gram, {"weights": "weights"}),
    "mean": Case(mean_embedding),
    "weighted_mean": Case(mean_embedding, {"weights": "weights"}),
    "distance": Case(ball_distance_sq, {"center": "center"}),
    "hinge": Case(ball_hinge_loss, _BALL),
    "hinge_sum": Case(ball_hinge_loss, _BALL, {"reduction": "sum"}),
    "hinge_none": Case(ball_hinge_loss, _BALL, {"reduction": "none"}),
    "generator": Case(generator_loss, _GENERATOR, {"hinge_weight": 0.3}),
    "generator_biased": Case(generator_loss, _GENERATOR, {"unbiased": False, "hinge_weight": 0}),
    "mmd": Case(mmd_loss, {"y": "y"}),
    "mmd_biased": Case(mmd_loss, {"y": "y"}, {"unbiased": False}),
}


def each_case(*names):
    return pytest.mark.parametrize("case", [CASES[n] for n in names or CASES], ids=names or CASES)


def make_inputs(
    rows, dims, frequencies, *, dtype=torch.float32, device="cpu", outside=0.3, seed=0, freq=None
):
    """Inputs for every case. R² lies in a gap between distances, so no row is within rounding."""
    rng = torch.Generator().manual_seed(seed)

    def normal(*shape):
        return torch.randn(*shape, generator=rng, dtype=torch.float64)

    pool = {
        "x": normal(rows, dims),
        "y": normal(rows // 2 + 2, dims) * 0.5 + 1,
        "freq": normal(frequencies, dims),
        "scale": (1 + normal(dims).abs()) / math.sqrt(dims),
        "offsets": normal(frequencies) * 4,
        "vector": normal(2 * frequencies),
        "narrow": normal(2 * frequencies, 3),
        "wide": normal(2 * frequencies, 19),
        "weights": normal(rows).abs() + 0.1,
    }
    pool["freq"] = pool["freq"] if freq is None else freq
    pool["target"] = mean_embedding(pool["y"], pool["freq"], pool["scale"])
    pool["center"] = 0.7 * pool["target"] + normal(2 * frequencies) * 0.3 / math.sqrt(frequencies)
    pool["values"] = normal(rows, 2)
    pool = {key: value.to(dtype).double() for key, value in pool.items()}

    distances = ball_distance_sq(pool["x"], pool["freq"], pool["scale"], pool["center"])
    edges = torch.cat([distances.sort().values, torch.tensor([-1.0, 9.0])]).sort().values
    inside = round(rows * (1 - outside))
    if 0 < outside < 1:
        first = max(0, inside - 1 - rows // 50)
        inside = first + edges[first : inside + 2 + rows // 50].diff().argmax().item()
    pool["radius_sq"] = edges[inside : inside + 2].mean()
    return {key: value.to(device, dtype) for key, value in pool.items()}
