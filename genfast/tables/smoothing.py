"""Takes the luck out of how often a column has each of its values.

Samples that repeated those counts would repeat their noise, which new rows do not have.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import convolve1d, uniform_filter1d

from .columns import Cells

_LEAST_VALUES, _NEIGHBOURS, _WINDOW = 20, 6, 15
_BEYOND_CHANCE = 9  # a squared deviation, in Poisson variances, that is left as it is
_ROUND_MULTIPLES = 5, 10, 50, 100, 500, 1000


def smoothed_counts(values: Cells, counts: NDArray[np.int64]) -> Cells:
    """Shrinks each count towards those of its equally round neighbours, as people round values."""
    smoothed = counts.astype(float)
    if len(values) <= _LEAST_VALUES:
        return smoothed
    for level in np.unique(roundness := _roundness(values)):
        own = smoothed[is_alike := roundness == level]
        if len(own) > _NEIGHBOURS + 1:
            around = np.r_[np.ones(_NEIGHBOURS), 0, np.ones(_NEIGHBOURS)]
            expected = convolve1d(own, around / around.sum(), mode="mirror")
            # In Poisson variances. The James-Stein rule keeps the part that exceeds 1.
            squares = (own - expected) ** 2 / ((own + expected) / 2)
            kept = 1 - 1 / uniform_filter1d(squares, _WINDOW).clip(1)
            shrunk = expected + kept * (own - expected)
            smoothed[is_alike] = np.where(squares > _BEYOND_CHANCE, own, shrunk)
    return smoothed * (counts.sum() / smoothed.sum())


def _roundness(values: Cells) -> NDArray[np.int64]:
    for places in range(8):
        ticks = values * 10**places
        if np.allclose(ticks, ticks.round(), rtol=1e-12, atol=0):
            return np.sum([ticks.round() % multiple == 0 for multiple in _ROUND_MULTIPLES], axis=0)
    return np.zeros(len(values), np.int64)
