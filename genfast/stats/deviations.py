"""How far a column's values lie from its middle, whatever its ties and its anomalies."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]


def middle_and_rounding(rows: Floats, is_single: ArrayLike) -> tuple[Floats, Floats]:
    """Each column's median, which is one of its values, and what float32 or float64 can add."""
    middle = np.sort(rows, axis=0)[(len(rows) - 1) // 2]
    return middle, np.abs(middle) * np.where(is_single, 2.0**-23, 2.0**-52) ** 0.9


def deviation_quantile(differences: Floats, rounding: Floats, share: float = 0.5) -> Floats:
    """Of each column's sizes, or 0. Ties are left out, since they can be most of a column."""
    sizes = np.sort(np.abs(differences), axis=0)
    ties, last = (sizes <= rounding).sum(0, keepdims=True), len(sizes) - 1
    places = np.minimum(ties + share * (last - ties), last).astype(np.intp)
    return np.where(ties <= last, np.take_along_axis(sizes, places, axis=0), 0)[0]
