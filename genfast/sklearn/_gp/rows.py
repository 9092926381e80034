"""The training rows, as places in the user's arrays, which are only ever read in blocks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pandas.util import hash_array
from sklearn.utils import gen_batches
from torch import Tensor

Array = NDArray[Any]

_NUMBERS_AT_ONCE, _MOST_ROWS_AT_ONCE = 1 << 21, 1 << 16
_LEAST_WEIGHT = 1e-12
# So many of the heaviest rows, and at most this share of all, get no more votes than the next.
_MOST_CAPPED, _MOST_CAPPED_IN_CLASS, _SHARE_CAPPED = 100, 3, 0.1


def batches(count: int, width: int) -> Iterator[slice]:
    return gen_batches(count, min(_MOST_ROWS_AT_ONCE, max(1, _NUMBERS_AT_ONCE // width)))


@dataclass(frozen=True)
class TrainingRows:
    """In a random order, so that any slice is a sample. A weight divides its row's noise."""

    X: Array
    Y: Array  # N × k
    places: Array
    weights: Array
    # The weights for learning the kernel and judging errors, which no few rows may decide.
    votes: Array
    levels: Array  # how many categories each column has, or 0 for numbers

    @classmethod
    def of(
        cls, X: Array, Y: Array, weights: Array, levels: Array, rng: np.random.RandomState
    ) -> Self:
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
        weights, votes = _relative(shares, _capped(shares, _MOST_CAPPED))
        return cls(X, Y, given[firsts[order]], weights, votes, levels)

    def by_class(self) -> Self:
        """For one-hot targets. A rare class keeps the votes that its heavy rows were given."""
        votes = np.empty(len(self))
        for members in self._classes():
            votes[members] = _capped(self.weights[members], _MOST_CAPPED_IN_CLASS)
        weights, votes = _relative(self.weights, votes)
        return replace(self, weights=weights, votes=votes)

    def with_even_classes(self) -> Self:
        """The usual row of each class gets one vote.

        A class's weight says what a mistake costs. To the likelihood it would say that the class
        has next to no noise, and the kernel would bend round each of its rows.
        """
        votes = np.empty(len(self))
        for members in self._classes():
            capped = _capped(self.weights[members], _MOST_CAPPED)
            votes[members] = capped / capped.mean()
        return replace(self, votes=votes)

    def _classes(self) -> Iterator[Array]:
        labels = self.y.argmax(1)
        return (labels == label for label in np.unique(labels))

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, which: slice | Array) -> Self:
        places, weights, votes = self.places[which], self.weights[which], self.votes[which]
        return replace(self, places=places, weights=weights, votes=votes)

    def with_targets(self, columns: list[int]) -> Self:
        return replace(self, Y=self.Y[:, columns])

    @property
    def x(self) -> Array:
        return self.X[self.places]

    @property
    def y(self) -> Array:
        return self.Y[self.places]

    def blocks(self, extra_width: int) -> list[Self]:
        """If there are several, they follow the order of the file that may hold X."""
        parts = list(batches(len(self), self.X.shape[1] + self.Y.shape[1] + extra_width))
        ordered = self if len(parts) == 1 else self[self.places.argsort()]
        return [ordered[part] for part in parts]


class Sample(NamedTuple):
    """Rows on the device, with their targets standardised."""

    positions: Tensor
    targets: Tensor
    weights: Tensor

    def batch(self, size: int, rng: torch.Generator) -> "Sample":
        """A run of rows, which are in random order. It may wrap round."""
        count = len(self.weights)
        if count <= size:
            return self
        start = int(torch.randint(count, (), generator=rng, device="cpu"))
        chosen = torch.arange(start, start + size, device=self.weights.device) % count
        return Sample(*(part[chosen] for part in self))


def usual_weight(weights: Array) -> float:
    given = weights[weights > 0]
    return float((_capped(given, _MOST_CAPPED) / len(given)).sum())


def _capped(weights: Array, most: int) -> Array:
    return np.minimum(weights, np.sort(weights)[-1 - min(most, int(_SHARE_CAPPED * len(weights)))])


def _relative(weights: Array, votes: Array) -> tuple[Array, Array]:
    """Both over the mean vote."""
    usual = max(votes.mean(), _LEAST_WEIGHT * weights.max())
    relative = (weights / usual).clip(_LEAST_WEIGHT)
    return relative, np.minimum(relative, np.maximum(1, votes / usual))


def _hashes(matrix: Array) -> Array:
    """64 bits for each row."""
    found, salts = [], hash_array(np.arange(1, 1 + matrix.shape[1]))
    for part in batches(*matrix.shape):
        # Adding zero makes -0 and 0 one number.
        cells = (matrix[part].astype(np.float64) + 0.0).view(np.uint64) ^ salts
        found.append(hash_array(cells.ravel()).reshape(cells.shape).sum(1))
    return np.concatenate(found)
