"""Finds detail that a kernel has taken for noise, and starts its search again from there.

From a smooth start, no gradient leads to a cycle beneath a large trend. But neighbouring rows then
err alike, which noise does not.
"""

from itertools import combinations

import numpy as np
import torch
from scipy.spatial import KDTree

from genfast._utils.progress import Progress

from .kernel import Kernel
from .learning import Evidence, maximize_evidence
from .rows import Array, Sample

_MOST_RESTARTS, _LEAST_GAIN = 3, 3.0
# A restart takes this share of the earlier noise to be real.
_NOISE_KEPT = 0.03
# Every column is searched alone, and so many of the leading ones in pairs and triples.
_COLUMNS_COMBINED = 6
# In standard deviations of what chance gives.
_LEAST_LIKENESS = 4.0
# A new length scale spans about four rows, where a column's range is 3.3 deviations.
_ROWS_PER_UNIT_SCALE = 4 * 3.3


def learn_kernel(
    kernel: Kernel, sample: Sample, rng: torch.Generator, progress: Progress, variance: float | None
) -> tuple[Kernel, Evidence]:
    """The most probable kernel of those found. `variance` is the noise's, if it is known."""
    best = maximize_evidence(kernel, sample, rng, progress, variance)
    count = len(best.duals)
    for _ in range(_MOST_RESTARTS):
        errors = best.duals * (sample.weights[:count].sqrt() / best.precision.diagonal())[:, None]
        if not (columns := columns_with_detail(kernel, sample.positions[:count], errors)):
            break
        other = kernel.restarted(columns, count ** (1 / len(columns)) / _ROWS_PER_UNIT_SCALE)
        found = maximize_evidence(other, sample, rng, progress, variance, _NOISE_KEPT * best.noise)
        if found.cost > best.cost - _LEAST_GAIN:
            break
        kernel, best = other, found
    return kernel, best


def columns_with_detail(kernel: Kernel, positions: torch.Tensor, errors: torch.Tensor) -> list[int]:
    """Those along which neighbours err most alike, or none if chance explains that."""
    places = (positions * (kernel.start.levels == 0)).cpu().numpy()
    varying = np.flatnonzero(np.ptp(places, 0))
    scales = kernel.own_scales.detach().cpu().numpy()[varying, 0]
    leading = varying[np.argsort(-scales)[:_COLUMNS_COMBINED]].tolist()
    choices = [*combinations(varying.tolist(), 1), *combinations(leading, 2)]
    choices += combinations(leading, 3)
    ranks = places.argsort(0, kind="stable").argsort(0)
    best, most = [], _LEAST_LIKENESS
    for columns in map(list, choices):
        if (likeness := _likeness(ranks[:, columns], errors.cpu().numpy())) > most:
            best, most = columns, likeness
    return best


def _likeness(points: Array, errors: Array) -> float:
    """The sum of the products of neighbours' errors, over its deviation if they were noise."""
    count = len(points)
    nearest = KDTree(points).query(points, min(3, count))[1][:, 1:]
    rows = np.arange(count)[:, None]
    pairs = np.unique(np.minimum(rows, nearest) * count + np.maximum(rows, nearest))
    products = (errors[pairs // count] * errors[pairs % count]).sum(1)
    return float(products.sum() / (np.linalg.norm(products) + 1e-30))
