"""The GEN paper's synthetic data sets and a grid of Gaussians, each with measures of fit."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.stats import norm, wasserstein_distance
from sklearn.datasets import make_s_curve

Points = NDArray[np.float64]

_WEIGHTS = np.array([0.45, 0.25, 0.3])
_MEANS = np.array([-0.6, 0.7, 0.0])
_DEVIATIONS = np.sqrt([0.03, 0.02, 0.01])
_MODES = np.array([[-0.8, 0.2], [0.8, 0.0], [0.0, -0.5]])
_GRID = 2.0 * np.array([(i, j) for i in range(-2, 3) for j in range(-2, 3)])
_GRID_SIGMA = 0.05


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    target: float
    higher_is_better: bool = False

    @property
    def met(self) -> bool:
        return self.value >= self.target if self.higher_is_better else self.value <= self.target


def mixture_1d(rows: int, seed: int) -> Points:
    rng = np.random.default_rng(seed)
    mode = rng.choice(3, rows, p=_WEIGHTS)
    return rng.normal(_MEANS[mode], _DEVIATIONS[mode])[:, None]


def mixture_2d(rows: int, seed: int) -> Points:
    rng = np.random.default_rng(seed)
    return rng.normal(_MODES[rng.integers(3, size=rows)], 0.1)


def s_shape(rows: int, seed: int) -> Points:
    return make_s_curve(rows, noise=0.05, random_state=seed)[0][:, [0, 2]]


def grid(rows: int, seed: int) -> Points:
    rng = np.random.default_rng(seed)
    return rng.normal(_GRID[rng.integers(len(_GRID), size=rows)], _GRID_SIGMA)


def judge_mixture_1d(data: Points, samples: Points) -> list[Figure]:
    edges = np.linspace(-1.5, 1.5, 61)
    true = np.diff(norm.cdf(edges[:, None], _MEANS, _DEVIATIONS) @ _WEIGHTS) + 1e-5
    seen = np.histogram(samples, edges)[0] / len(samples) + 1e-5
    true, seen = true / true.sum(), seen / seen.sum()
    return [
        Figure("Wasserstein distance", wasserstein_distance(data[:, 0], samples[:, 0]), 0.01),
        Figure("symmetric KL", float((seen - true) @ np.log(seen / true)), 0.03),
    ]


def judge_mixture_2d(data: Points, samples: Points) -> list[Figure]:
    shares = np.bincount(KDTree(_MODES).query(samples)[1], minlength=3) / len(samples)
    return [Figure("largest error in a mode's share", np.abs(shares - 1 / 3).max(), 0.02)]


def judge_s_shape(data: Points, samples: Points) -> list[Figure]:
    def near(points: Points, others: Points) -> float:
        return float(np.mean(KDTree(others).query(points)[0] <= 0.1))

    return [
        Figure("samples within 0.1 of the data", near(samples, data), 0.97, True),
        Figure("data within 0.1 of a sample", near(data, samples), 0.97, True),
    ]


def judge_grid(data: Points, samples: Points) -> list[Figure]:
    distance, mode = KDTree(_GRID).query(samples)
    close = distance <= 3 * _GRID_SIGMA
    shares = np.bincount(mode[close], minlength=len(_GRID)) / len(samples)
    return [
        Figure("modes with at least 1% of samples", float((shares >= 0.01).sum()), 25, True),
        Figure("samples within 3σ of a mode", float(close.mean()), 0.85, True),
    ]


PROBLEMS: dict[
    str, tuple[Callable[[int, int], Points], Callable[[Points, Points], list[Figure]]]
] = {
    "1-D mixture": (mixture_1d, judge_mixture_1d),
    "2-D mixture": (mixture_2d, judge_mixture_2d),
    "S-shape": (s_shape, judge_s_shape),
    "5 × 5 grid": (grid, judge_grid),
}
