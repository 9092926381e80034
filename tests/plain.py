"""The formulas written out in PyTorch, sharing no code with genfast: the tests' oracle."""

import functools

import scipy.linalg
import torch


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
