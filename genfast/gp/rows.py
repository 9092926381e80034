"""The training rows, as places in the user's arrays, which are only ever read in blocks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pandas.util import hash_array
from sklearn.utils import gen_batches

Array = NDArray[Any]

_NUMBERS_AT_ONCE, _MOST_ROWS_AT_ONCE = 1 << 21, 1 << 16
_LEAST_WEIGHT = 1e-12
# So many of the heaviest rows, and at most this share of all, get no more votes than the next.
_MOST_CAPPED, _SHARE_CAPPED = 100, 0.1


def batches(count: int, width: int) -> Iterator[slice]:
    return gen_batches(count, min(_MOST_ROWS_AT_ONCE, max(1, _NUMBERS_AT_ONCE // width)))


@dataclass(frozen=True)
class Rows:
    """In a random order, so that any slice is a sample. A weight divides its row's noise."""

    X: Array
    Y: Array  # N × k
    places: Array
    weights: Array
    most_votes: float

    @classmethod
    def of(cls, X: Array, Y: Array, weights: Array, rng: np.random.RandomState) -> Self:
        """The result does not depend on the order of the rows.

        Exact copies would pass for data without noise, so they become one heavier row. They are
        true replicates, and stay apart, if their input also comes with other targets, or if a
        usual row has more copies than there are different rows.
        """
        given = np.flatnonzero(weights)
        inputs = _hashes(X)[given]
        keys = hash_array(inputs ^ hash_array(_hashes(Y)[given]))
        _, firsts, copy_of, copies = np.unique(keys, True, True, True)
        _, group, targets = np.unique(inputs[firsts], return_inverse=True, return_counts=True)
        counts = np.where((targets[group] > 1) | (np.median(copies) > len(copies)), copies, 1)
        order = rng.permutation(np.repeat(np.arange(len(counts)), counts))
        # A power of two keeps sums of whole weights exact, and those of huge ones finite.
        scaled = np.ldexp(weights[given], -np.frexp(weights.max())[1])
        shares = (np.bincount(copy_of, scaled) / counts)[order]
        cap = np.sort(shares)[-1 - min(_MOST_CAPPED, int(_SHARE_CAPPED * len(shares)))]
        usual = max(np.minimum(shares, cap).mean(), _LEAST_WEIGHT * shares.max())
        relative = (shares / usual).clip(_LEAST_WEIGHT)
        return cls(X, Y, given[firsts[order]], relative, max(1, cap / usual))

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, which: slice | Array) -> Self:
        return replace(self, places=self.places[which], weights=self.weights[which])

    @property
    def votes(self) -> Array:
        """The weights for learning the kernel and judging errors, which no few rows may decide."""
        return np.minimum(self.weights, self.most_votes)

    @property
    def x(self) -> Array:
        return self.X[self.places]

    @property
    def y(self) -> Array:
        return self.Y[self.places]

    def blocks(self) -> list[Self]:
        """If there are several, they follow the order of the file that may hold X."""
        parts = list(batches(len(self), self.X.shape[1] + self.Y.shape[1]))
        ordered = self if len(parts) == 1 else self[self.places.argsort()]
        return [ordered[part] for part in parts]


def _hashes(matrix: Array) -> Array:
    """64 bits for each row."""
    found, salts = [], hash_array(np.arange(1, 1 + matrix.shape[1]))
    for part in batches(*matrix.shape):
        # Adding zero makes -0 and 0 one number.
        cells = (matrix[part].astype(np.float64) + 0.0).view(np.uint64) ^ salts
        found.append(hash_array(cells.ravel()).reshape(cells.shape).sum(1))
    return np.concatenate(found)
