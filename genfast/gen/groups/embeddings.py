"""The frequencies of each view, and the one pass over the data that sums their features."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from genfast import functional as F

from .views import Transform, View

# In multiples of the typical distance between rows.
_WIDEST, _LEAST_FINEST = 0.75, 1 / 64
# The finest kernel has this mean, over pairs of normal points.
_FINEST_KERNEL = 1e-3
_LEAST_FREQUENCIES = 16
# A probe has a kernel for each octave of distance, from this one up.
_LEAST_DISTANCE, _OCTAVES = 2.0**-9, 11
_PROBED_FEATURES, _PROBE_FREQUENCIES = 256, 32
# The mean of log(b) at which a Gaussian kernel of width b steps from 0 to 1, at distance 1.
_LOG_STEP = (0.5772157 - math.log(2)) / 2
_NUMBERS_AT_ONCE, _MOST_ROWS_AT_ONCE = 1 << 23, 1 << 14


class Embedding(NamedTuple):
    """A view with its frequencies, which all groups and positions share."""

    transform: Transform
    places: Tensor  # (slices, positions, d)
    freq: Tensor  # (slices, D, d)

    @classmethod
    def of(
        cls, view: View, distance: float, step_frequencies: int, rng: torch.Generator
    ) -> "Embedding":
        """`distance` is that between rows, for each feature."""
        slices, _, dims = view.places.shape
        count = frequencies_in(view, step_frequencies)
        finest = max(_LEAST_FINEST, (dims * (_FINEST_KERNEL ** (-2 / dims) - 1)) ** -0.5)
        widths = np.geomspace(finest * distance, max(_WIDEST * distance, view.reach), count)
        freq = torch.randn(slices, count, dims, generator=rng, dtype=torch.float32, device="cpu")
        return cls(view.transform, view.places, freq / freq.new_tensor(widths[:, None] * dims**0.5))

    @property
    def rows_at_once(self) -> int:
        return min(_MOST_ROWS_AT_ONCE, 1 + _NUMBERS_AT_ONCE // self.places.numel())

    def to(self, device: torch.device) -> "Embedding":
        return self._replace(places=self.places.to(device), freq=self.freq.to(device))


def frequencies_in(view: View, step_frequencies: int) -> int:
    """For each position and slice. Tiles are simpler than the whole, and there are many."""
    if (positions := view.places.shape[1]) == 1:
        return step_frequencies
    most = -(-step_frequencies // 4)
    return min(most, max(_LEAST_FREQUENCIES, 4 * step_frequencies // positions))


def probe_of(view: View, rng: torch.Generator) -> Embedding:
    """Its slices have kernels of doubling width. Unlike a variance, it has bounded features."""
    features = view.places.unique()
    features = features[
        torch.randperm(len(features), generator=rng, device="cpu")[:_PROBED_FEATURES]
    ]
    freq = torch.randn(
        _PROBE_FREQUENCIES, len(features), generator=rng, dtype=torch.float32, device="cpu"
    )
    widths = _LEAST_DISTANCE * 2.0 ** torch.arange(_OCTAVES, device="cpu")
    freq = freq / freq.norm(dim=1, keepdim=True) / widths.float()[:, None, None]
    return Embedding(view.transform, features.expand(_OCTAVES, 1, -1), freq)


def typical_distance(probed: Tensor, noise_variance: float = 0.0) -> float:
    """The geometric mean over pairs of rows, for each feature, from a probe's mean embedding.

    Its squared length is the kernel's mean, so the octaves below the distance can be counted.
    """
    kernels = (probed.square() - noise_variance).flatten(-2).sum(-1)
    octaves = float((1 - kernels).sum().clamp(0, _OCTAVES - 1))
    return _LEAST_DISTANCE * 2 ** (octaves - 0.5) * math.exp(-_LOG_STEP)


@torch.no_grad()
def feature_sums(
    embeddings: Sequence[Embedding], blocks: Iterable[tuple[Tensor, Tensor]], groups: int
) -> list[Tensor]:
    """Each has the shape (groups, slices, positions, 2D), in the precision of the blocks.

    A block holds some rows and the group of each, which is -1 to leave a row out.
    """
    sums: list[Tensor] = []
    for rows, places in blocks:
        sums = sums or [
            rows.new_zeros(groups, *each.places.shape[:2], 2 * each.freq.shape[1])
            for each in embeddings
        ]
        places, order = places.sort(stable=True)
        present, counts = (each.tolist() for each in places.unique_consecutive(return_counts=True))
        for each, total in zip(embeddings, sums, strict=True):
            parts, freq = each.transform(rows)[order].split(counts), each.freq.to(rows)[:, None]
            for group, own in zip(present, parts, strict=True):
                for part in own.split(each.rows_at_once) if group >= 0 else ():
                    points = part.index_select(1, each.places.flatten())
                    points = points.unflatten(1, each.places.shape).movedim(0, 2)
                    total[group].add_(F.mean_embedding(points, freq, 1.0, dim=-2), alpha=len(part))
    return sums
