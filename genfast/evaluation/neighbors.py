"""Looks for rows among all the training rows: exact copies, and the nearest ones."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .row_sets import Array, LazyRows

_NUMBERS_AT_ONCE, _TILE_ROWS = 1 << 21, 512
_FARTHEST = 1e100  # in standard deviations; its square is still finite
_SMALLEST = 1e-300


class Metric(NamedTuple):
    """Euclidean distance between standardised numbers and one-hot categories.

    An empty number stands at the mean, and whether it is empty is one more category.
    """

    is_category: Array
    mean: Array
    spread: Array
    can_be_empty: Array

    @classmethod
    def of(cls, cells: Array, is_category: Array, by_column: bool) -> "Metric":
        """Pixels share one spread, or those at the edge that hardly vary would outweigh all."""
        numbers = np.ma.masked_invalid(cells[:, ~is_category])
        # Squares of very large or small numbers would leave float64's range.
        unit = np.abs(numbers.filled(0)).max(0 if by_column else None, initial=_SMALLEST)
        mean, variance = numbers.mean(0).filled(0), (numbers / unit).var(0).filled(0)
        spread = unit * np.sqrt(variance if by_column else variance.mean())
        # The deviation of a constant column is not quite 0, because its mean is rounded.
        spread = np.where(spread > 1e-12 * np.abs(mean), spread, 1)
        return cls(is_category, mean, spread, numbers.count(0) < len(cells))

    def split(self, cells: Array) -> tuple[Array, Array]:
        """A row of numbers for each row, and a row of codes for each category."""
        numbers, codes = cells[:, ~self.is_category], cells[:, self.is_category]
        codes = np.hstack([np.nan_to_num(codes, nan=-2), np.isnan(numbers[:, self.can_be_empty])])
        standard = ((numbers - self.mean) / self.spread).clip(-_FARTHEST, _FARTHEST)
        standard[np.isnan(standard)] = 0
        return standard, codes.T.astype(np.int16, order="C")

    def between(self, ours: Array, theirs: Array) -> Array:
        """From each row to the one in the same place."""
        (x, x_codes), (y, y_codes) = self.split(ours), self.split(theirs)
        return np.sqrt(np.square(x - y).sum(1) + 2 * (x_codes != y_codes).sum(0))


def is_copy(rows: Array, train: LazyRows) -> Array:
    """Whether each row equals some training row."""
    keys = list(_keys(rows))
    new = set(keys)
    for _, chunk in _chunks(train, rows.shape[1]):
        new.difference_update(_keys(chunk))
    return np.array([key not in new for key in keys])


def shares_rows(rows: Array, others: Array) -> bool:
    """Whether more of the others' unique rows are among `rows` than chance explains.

    A new row equals one of those about as often as one of the others has exactly one twin
    (Good and Turing's estimate), so a table with few different rows may share many.
    """
    counts = Counter(_keys(others))
    found = sum(counts[key] == 1 for key in set(_keys(rows)))
    twins = 1 + sum(count == 2 for count in counts.values())
    expected = 2 * twins * len(rows) / len(others)
    deviation = math.sqrt(expected + expected**2 / twins)
    return found > max(1.25 * expected, expected + 4 * deviation, 2)


def nearest(rows: Array, train: LazyRows, metric: Metric) -> Array:
    """The nearest training row to each row."""
    x, x_codes = metric.split(rows)
    least, places = np.full(len(rows), np.inf), np.zeros(len(rows), int)
    for start, chunk in _chunks(train, rows.shape[1]):
        for offset in range(0, len(chunk), _TILE_ROWS):
            y, y_codes = metric.split(chunk[offset : offset + _TILE_ROWS])
            # Comparing codes is much cheaper than a product of one-hot rows with many categories.
            mismatches = np.zeros((len(x), len(y)), np.int16)
            for ours, theirs in zip(x_codes, y_codes, strict=True):
                mismatches += ours[:, None] != theirs
            # Half the squared distance, less a term that is the same for all training rows.
            gaps = x @ -y.T
            gaps += np.square(y).sum(1) / 2
            gaps += mismatches
            best = gaps.argmin(1)
            found = gaps[np.arange(len(x)), best]
            places = np.where(found < least, start + offset + best, places)
            least = np.minimum(found, least)
    return train.take(places)


def _chunks(train: LazyRows, width: int) -> Iterator[tuple[int, Array]]:
    height = max(1, _NUMBERS_AT_ONCE // width)
    for start in range(0, train.size, height):
        yield start, train.take(np.arange(start, min(start + height, train.size)))


def _keys(cells: Array) -> Iterator[bytes]:
    """Equal rows give equal bytes, although 0 and NaN each have several bit patterns."""
    return map(np.ndarray.tobytes, np.where(np.isnan(cells), np.inf, cells + 0.0))
