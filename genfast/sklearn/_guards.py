"""What every estimator does about bad weights, and a call that is too large or does not finish."""

import contextlib
import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array

from genfast._utils.fork import prepare_threads
from genfast._utils.memory import explaining_allocation_errors, require_memory


@contextlib.contextmanager
def unchanged_on_failure(estimator: object) -> Iterator[None]:
    """Otherwise a refit that stops would leave a mixture of old and new attributes."""
    prepare_threads()
    before = vars(estimator).copy()
    try:
        with explaining_allocation_errors("use fewer rows or components"):
            yield
    except BaseException:
        estimator.__dict__ = before
        raise


def claimed_shape(X: Any) -> tuple[int, int]:
    """X's shape, without reading it. (0, 0) leaves what is no matrix for validation to refuse."""
    try:
        rows, columns = X.shape if hasattr(X, "shape") else (len(X), len(X[0]))
        return int(rows), int(columns)
    except (TypeError, ValueError, LookupError):
        return 0, 0


def claimed_count(setting: object) -> int:
    """Likewise for a setting that is yet to be validated."""
    return int(setting) if isinstance(setting, numbers.Integral) else 0


def checked_weights(sample_weight: ArrayLike | None, count: int) -> NDArray[np.float64]:
    if sample_weight is None:
        return np.ones(count)
    given = sample_weight if np.asarray(sample_weight).ndim else np.full(count, sample_weight)
    rules = {"dtype": np.float64, "ensure_2d": False, "ensure_non_negative": True}
    weights = check_array(given, input_name="sample_weight", **rules)
    if weights.shape != (count,):
        raise ValueError(f"sample_weight must have shape ({count},), not {weights.shape}")
    if not weights.any():
        raise ValueError("every entry of sample_weight is zero")
    return weights


def require_output(X: Any, columns: int) -> None:
    """Refuses X unread, if so many float32 columns for its rows are beyond the limit on memory."""
    rows = claimed_shape(X)[0]
    require_memory(4 * rows * columns, f"an array of shape ({rows}, {columns})")


def require_directions(setting: str, count: int, dims: int) -> None:
    """Likewise for the frequencies or planes that a setting, such as n_planes=8, asks for."""
    require_memory(8 * int(count) * (dims + 1), f"{setting} for {dims} columns")
