"""What a summary holds for each view: its kernel, and for fixed frequencies its mean embedding."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from genfast.backends.loss import Loss
from genfast.data import Rows, View
from genfast.frequencies import FrequencyMatrix, from_stored
from genfast.frequencies.bandwidth import scale_and_octaves
from genfast.frequencies.spectra import Spectrum

from .. import kernel
from ..config import ResolvedSettings
from ..networks import one_hot
from .checkpoints import TrainingLoop
from .splits import BatchSplit, Shard

_LEAST_ROWS, _MOST_ROWS, _MOST_NUMBERS = 64, 2048, 1 << 23
# Rows with different labels are two typical distances apart.
_LABEL_WEIGHT = 1.4
# Finer detail is left to the ball's frequencies, or to training.
_MOST_OCTAVES = 2
# Multiples of 1 / that distance. Training finds detail that a fixed kernel must be told of.
_TRAINED_MIXTURE, _FIXED_MIXTURE, _PATCH_MIXTURE = (1.0, 2.0), (1.0, 2.0, 3.0, 4.0), (2.0, 3.0, 4.0)


def _rows_at_once(rows: Rows) -> int:
    return min(_MOST_ROWS, max(_LEAST_ROWS, _MOST_NUMBERS // math.prod(rows.shape)))


@dataclass(frozen=True)
class ScaledView:
    """A view in units of a typical distance. Whole rows get their labels as more columns."""

    view: View
    scale: float
    mixture: Sequence[float]
    dims: int
    classes: int

    @classmethod
    def of(cls, view: View, rows: Rows, classes: int, trained: bool, rng: torch.Generator) -> Self:
        some = rows.draw(_rows_at_once(rows), rng)
        points = view(some, view.draw(len(some), rng))
        scale, octaves = scale_and_octaves(points, rng)
        if view.per_row > 1:
            return cls(view, scale, _PATCH_MIXTURE, points.shape[1], 0)
        # The median may lie within one cluster. The widest kernel must reach the others.
        widest = min(scale, float((2 * points.double().var(0).sum()).rsqrt().nan_to_num(scale)))
        mixture: Sequence[float] = _TRAINED_MIXTURE if trained else _FIXED_MIXTURE
        if round(octaves := min(_MOST_OCTAVES, octaves + math.log2(scale / widest))):
            mixture = [1.0, *kernel.scale_mixture(octaves, mixture)]
        return cls(view, widest, mixture, points.shape[1] + classes, classes)

    def __call__(self, rows: Tensor, labels: Tensor | None, choices: Tensor | None) -> Tensor:
        points = self.scale * self.view(rows, choices)
        if labels is None or not self.classes:
            return points
        return torch.cat([points, _LABEL_WEIGHT * one_hot(labels, self.classes)], 1)

    def frequencies(
        self, count: int, sampling: str, rng: torch.Generator, device: torch.device
    ) -> FrequencyMatrix:
        spectrum = Spectrum(sampling=sampling, mixture=tuple(self.mixture))  # type: ignore[arg-type]
        return from_stored(spectrum.draw(count, self.dims, rng).to(device), self.dims)


@torch.no_grad()
def embedded(
    scaled: ScaledView,
    rows: Rows,
    labels: Tensor | None,
    settings: ResolvedSettings,
    loop: TrainingLoop,
    rng: torch.Generator,
) -> Shard:
    """Fixed frequencies from `rng`, with the mean embedding of all rows as their target.

    A view of several points has as many times fewer frequencies, so all views cost about the same.
    """
    count, device = -(-settings.num_frequencies // scaled.view.per_row), rows.device
    freq = scaled.frequencies(count, kernel.sampling_for(scaled.dims, count, device), rng, device)
    ones = torch.ones(scaled.dims, dtype=torch.float32, device=device)
    # The matching term needs no ball, and one of radius² 2 about the origin holds every point.
    no_ball = Loss(ones.new_zeros(2 * count), ones.new_full((), 2), None, 0.0)
    shard, split = Shard(freq, ones, no_ball), BatchSplit(loop.split.group)
    total = torch.zeros_like(no_ball.center)
    for start in range(0, len(rows), height := _rows_at_once(rows)):
        chunk = rows[start : start + height]
        choices, mine = scaled.view.draw(len(chunk), loop.rng), split.rows(len(chunk))
        if mine.stop > mine.start:
            own_labels = None if labels is None else labels[start:][mine]
            own_choices = None if choices is None else choices[mine]
            total += shard.feature_sum(scaled(chunk[mine], own_labels, own_choices))
    mean = split.summed(total) / (len(rows) * scaled.view.per_row)
    return Shard(freq, ones, no_ball._replace(target=mean))
