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
from .learning import Evidence, Sample, assess, maximize_evidence
from .rows import Array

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
    knots: torch.Tensor, sample: Sample, rng: torch.Generator, progress: Progress
) -> Evidence:
    """The most probable kernel of those found."""
    kernel = Kernel(knots)
    best = assess(kernel, maximize_evidence(kernel, sample, rng, progress), sample)
    places = sample.positions[: len(best.errors)].cpu().numpy()
    for _ in range(_MOST_RESTARTS):
        columns = _columns_with_detail(best.kernel, places, best.errors.cpu().numpy())
        if not columns:
            break
        scale = len(places) ** (1 / len(columns)) / _ROWS_PER_UNIT_SCALE
        kernel = best.kernel.restarted(columns, scale)
        noise = maximize_evidence(kernel, sample, rng, progress, _NOISE_KEPT * best.noise)
        found = assess(kernel, noise, sample)
        if found.cost > best.cost - _LEAST_GAIN:
            break
        best = found
    return best


def _columns_with_detail(kernel: Kernel, places: Array, errors: Array) -> list[int]:
    """Those along which neighbours err most alike, or none if chance explains that."""
    varying = np.flatnonzero(np.ptp(places, 0))
    scales = kernel.own_scales.detach().cpu().numpy()[varying, 0]
    leading = varying[np.argsort(-scales)[:_COLUMNS_COMBINED]].tolist()
    choices = [*combinations(varying.tolist(), 1), *combinations(leading, 2)]
    choices += combinations(leading, 3)
    ranks = places.argsort(0, kind="stable").argsort(0)
    best, most = [], _LEAST_LIKENESS
    for columns in map(list, choices):
        if (likeness := _likeness(ranks[:, columns], errors)) > most:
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
