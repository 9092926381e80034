"""The density that SVDD fits when it is given no gamma: its units, bandwidth and scores."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from genfast._utils.tensors import viewed
from genfast.stats.deviations import deviation_quantile, middle_and_rounding

from ._conjugate_gradients import Points, Vector

_ROWS_FOR_UNITS, _ROWS_COMPARED = 2000, 500
# A constant column's unit is at least this share of its value, which hides float32's rounding.
_LEAST_SHARE = 1e-5
# If under this share of rows leave the median of a column or of a quieter one, its unit shrinks.
_RARE = 0.03
# The exponents tried for a pair of rows at the median distance.
_EXPONENTS = 7 * 2 ** (np.arange(9, -10, -1) / 3)
# Kernels narrower than this are for few dimensions, where a usual row still has many neighbours.
_USUAL_EXPONENT, _MANY_NEIGHBORS = 7, 0.05
# The sparsest tenth of the rows should begin this many deviations above the features' noise.
_WANTED_MARGIN = 4.5
# A density within this many deviations of that noise counts as this share of one deviation.
_FLOOR, _LEAST_DENSITY = 3, 0.5
# A row whose density is far above that floor scores at least this share, wherever it lies.
_COMPANY = 1 / 3
# Scores are halved at this multiple of the squared distance from the median that holds most rows.
_REACH, _MOST = 1.7, 0.8


def origin_and_units(rows: NDArray[Any]) -> tuple[Vector, Vector]:
    """Of each column, such that anomalies hardly affect them. The rows are in random order."""
    some = rows[:_ROWS_FOR_UNITS].astype(np.float64)
    origin, rounding = middle_and_rounding(some, rows.dtype == np.float32)
    units = deviation_quantile(some - origin, rounding)
    if len(rows) > len(some):
        for column in np.flatnonzero(units == 0):
            units[column] = deviation_quantile(rows[:, column] - origin[column], rounding[column])
    # A rare value should stand out, unless such values are common, as with many one-hot columns.
    counts = (np.abs(some - origin) > rounding).sum(0)
    as_rare = np.bincount(counts, counts, minlength=2).cumsum()[counts.clip(1)].clip(1)
    factors = np.minimum(as_rare / len(some) / _RARE, 1)
    # A constant column may be a flag that was never set, so its unit is at most 1.
    unknown = np.maximum(factors * units[units > 0].min(initial=1), _LEAST_SHARE * np.abs(origin))
    units = np.where(units > 0, factors * units, unknown)
    # Among many columns, one value must count for more before it stands out.
    return origin, units * max(2, rows.shape[1] ** 0.5 / 3)


def rescaled(rows: NDArray[Any], origin: Vector, units: Vector) -> NDArray[np.float64]:
    """Logarithmic beyond a unit, so that rows in a long tail still have neighbours."""
    with np.errstate(over="ignore"):
        return np.arcsinh((rows - origin) / units)


def density_gamma(
    rows: NDArray[Any], origin: Vector, units: Vector, width: int, norm: int
) -> float:
    """Narrow kernels find more outliers, until sparse regions sink into `width` features' noise."""
    from scipy.spatial.distance import squareform

    some = viewed(rescaled(rows[:_ROWS_COMPARED], origin, units))
    pairs = (torch.pdist(some, norm) ** norm).numpy()
    if not pairs.any():
        return 1.0
    median = float(np.median(pairs[pairs > 0]))
    distances = squareform(pairs / median)
    for exponent in _EXPONENTS:
        densities = (np.exp(-exponent * distances).sum(1) - 1) / (len(distances) - 1)
        sparse, usual = np.quantile(densities, [0.1, 0.5])
        noise = np.sqrt((densities.mean() + 1 / len(rows)) / width)
        is_too_narrow = exponent > _USUAL_EXPONENT and usual < _MANY_NEIGHBORS
        if sparse >= _WANTED_MARGIN * noise and not is_too_narrow:
            break
    return float(exponent) / median


def reach_sq(points: Points) -> float:
    """Where the bulk of the rows ends. They are in random order."""
    return _REACH * float(np.quantile(_lengths_sq(points[:_ROWS_FOR_UNITS]), _MOST)) or 1.0


def density_scores(points: Points, densities: Vector, center: Vector, reach: float) -> Vector:
    """The points' densities above the features' noise, lowered beyond the bulk of the rows.

    Anomalies can form a dense cluster of their own, which only its distance gives away. That also
    orders the rows that have no neighbours.
    """
    noise = np.sqrt(np.square(center).mean())
    clear = (densities - _FLOOR * noise).clip(0) + _LEAST_DENSITY * noise
    # A distant cluster may be normal, so it stays above the distant rows that have no neighbours.
    company = _COMPANY * (densities / (2 * _FLOOR) - noise).clip(0, noise)
    return clear / (1 + (_lengths_sq(points) / reach) ** 6) + company


def _lengths_sq(points: Points) -> Vector:
    rows = points.rows.numpy()
    # Clipped so that its sixth power is finite.
    return np.einsum("ij,ij->i", rows, rows, dtype=np.float64).clip(max=1e30)
