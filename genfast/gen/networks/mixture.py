"""A generator made of many local linear maps, which start as the Gaussians of clusters.

A perceptron has to stretch one blob over all classes, and leaves samples between them.
"""

import math
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from genfast._utils.devices import rows_at
from genfast.data import Standardizer

from .autoencoder import Decoder
from .generators import BuiltIn

# A cluster has about this many rows or more, and at least half as many, so it cannot copy one.
_USUAL_ROWS, _ROWS_POOLED = 16, 128
_MOST_CLUSTERS, _MOST_PARTS, _MOST_WEIGHTS = 256, 1024, 1 << 23
_MOST_CLUSTERED, _LLOYD_STEPS = 1 << 16, 20
# Clusterings that weight the columns a little differently cover each other's seams.
_MOST_CLUSTERINGS, _WEIGHT_SPREAD = 8, 0.3


class Clusters(NamedTuple):
    maps: Tensor  # parts × (noise_dim + 1) × d; the last row of each is its centre
    bounds: Tensor  # between the parts' shares of 0..1
    firsts: Tensor | None = None  # each label's first part, and then the number of parts

    @classmethod
    def of(cls, points: Tensor, labels: Tensor | None, noise: Tensor) -> Self:
        """Each part has a cluster's share, mean and main axes, given noise like this."""
        dims, noise_dim, points = points.shape[1], noise.shape[1], points.cpu()
        most = min(_MOST_PARTS, max(1, _MOST_WEIGHTS // dims // (noise_dim + 1)))
        classes: tuple[Tensor, ...] = (points,)
        if labels is not None:
            classes = points[labels.cpu().argsort(stable=True)].split(labels.bincount().tolist())
        by_class = [
            _overlapping_clusters(rows, max(_USUAL_ROWS, noise_dim), most, len(rows) / len(points))
            for rows in classes
        ]
        clusters = [rows for of_class in by_class for rows in of_class]
        maps = torch.zeros(len(clusters), noise_dim + 1, dims, dtype=torch.float32)
        for part, rows in zip(maps, clusters, strict=True):
            part[-1] = rows.mean(0)
            # The few rows of a rare label span so little that samples would copy them.
            is_rare = len(rows) < _USUAL_ROWS // 2 and len(classes) > 1
            spread = _within_classes(classes) if is_rare else rows - part[-1]
            _, lengths, axes = torch.linalg.svd(spread, full_matrices=False)
            deviations = (lengths[:, None] * axes)[:noise_dim] / math.sqrt(len(spread) - 1)
            part[: len(deviations)] = deviations
        maps[:, :-1] /= noise.std(0).cpu()[:, None]
        counts = torch.tensor([len(rows) for rows in clusters]).cumsum(0)
        firsts = None if labels is None else torch.tensor([0, *map(len, by_class)]).cumsum(0)
        return cls(maps, (counts[:-1] / counts[-1]).float(), firsts)


class MixtureGenerator(BuiltIn):
    """The noise's low bits choose a map, and the decoder, if there is one, follows it."""

    # Codes are this many times wider than their clusters.
    width = 1.1
    firsts: Tensor

    def __init__(self, start: Clusters, units: Standardizer, decoder: Decoder | None) -> None:
        super().__init__()
        self.units, self.decoder = units, decoder
        self.maps = torch.nn.Parameter(start.maps.clone())
        self.bounds = torch.nn.Buffer(start.bounds.clone())
        if start.firsts is not None:
            self.firsts = torch.nn.Buffer(start.firsts.clone())

    def describe(self) -> dict[str, Any]:
        return {"mixture_parts": len(self.maps), "mixture_width": self.width}

    def points(self, noise: Tensor, labels: Tensor | None, width: float = 1.0) -> Tensor:
        """Standardised rows, or codes."""
        chosen = self._parts(noise[:, -1] * 256 % 1, labels)
        maps = rows_at(self.maps.flatten(1), chosen).unflatten(1, self.maps.shape[1:])
        return (pad(width * noise, (0, 1), value=1.0)[:, None] @ maps)[:, 0]

    def _parts(self, shares: Tensor, labels: Tensor | None) -> Tensor:
        if labels is None:
            return torch.bucketize(shares, self.bounds)
        first, end = self.firsts[labels], self.firsts[labels + 1]
        edges = pad(pad(self.bounds, (1, 0)), (0, 1), value=1.0)
        return torch.bucketize(edges[first].lerp(edges[end], shares), self.bounds).clamp(
            first, end - 1
        )

    def forward(self, noise: Tensor, labels: Tensor | None = None) -> Tensor:
        height = max(1, _MOST_WEIGHTS // self.maps[0].numel())
        pieces = noise.split(height)
        given = [None] * len(pieces) if labels is None else labels.split(height)
        width = self.width if self.decoder else 1
        points = torch.cat([self.points(*each, width) for each in zip(pieces, given, strict=True)])
        return (self.decoder or self.units.from_standard)(points)


def _within_classes(classes: tuple[Tensor, ...]) -> Tensor:
    """How some rows of each class differ from its mean."""
    some = [rows[: max(2, _ROWS_POOLED // len(classes))] for rows in classes[:_ROWS_POOLED]]
    return torch.cat([rows - rows.mean(0) for rows in some])


def _overlapping_clusters(points: Tensor, usual_rows: int, most: int, share: float) -> list[Tensor]:
    """These points get their `share` of the `most` parts."""
    rng, most = torch.Generator().manual_seed(0), max(1, int(most * share))
    points = points[torch.randperm(len(points), generator=rng)[:_MOST_CLUSTERED]]
    wanted = round(math.log2(_MOST_CLUSTERS * share))
    halvings = min(wanted, int(math.log2(min(most, len(points) / usual_rows))))
    if halvings < 1:
        return [points]
    clusters = []
    for _ in range(min(_MOST_CLUSTERINGS, most >> halvings)):
        weights = torch.empty_like(points[0]).log_normal_(0, _WEIGHT_SPREAD, generator=rng)
        clusters += [
            rows / weights for rows in _k_means(points * weights, halvings, usual_rows // 2)
        ]
    return clusters


def _k_means(points: Tensor, halvings: int, least_rows: int) -> list[Tensor]:
    """From equal parts, with sums in a fixed order. Clusters that shrink too far dissolve."""
    parts = [points]
    for _ in range(halvings):
        parts = [half for part in parts for half in _halves(part)]
    for _ in range(_LLOYD_STEPS):
        centres = torch.stack([part.mean(0) for part in parts if len(part) >= least_rows])
        nearest = torch.addmm(centres.square().sum(1), points, centres.T, alpha=-2).argmin(1)
        parts = list(points[nearest.argsort(stable=True)].split(nearest.bincount().tolist()))
    return [part for part in parts if len(part) >= least_rows]


def _halves(points: Tensor) -> tuple[Tensor, ...]:
    """Split across the longest axis, which power iteration finds."""
    centred = points - points.mean(0)
    axis = centred[centred.norm(dim=1).argmax()]
    for _ in range(10):
        axis = normalize(centred @ axis @ centred, dim=0)
    return points[(centred @ axis).argsort(stable=True)].chunk(2)
