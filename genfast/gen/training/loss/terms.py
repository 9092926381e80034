"""The terms of a generator's loss that have fixed frequencies: the ball's, and one for each view.

A term's `draw` gives all that differs from one step to the next, so that the rest can be replayed
from a CUDA graph.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from genfast.frequencies import from_stored

from ...networks import Encoder, unseen_part
from ..splits import Shard, Unsplit
from ..summary import Summary
from ..views import ScaledView

# Coarse-to-fine training starts with this share of the frequencies.
_FIRST_SHARE = 0.15
# The ball does not see labels. At full weight it would hold samples in the wrong label's mode.
_WEIGHT_BESIDE_LABELS = 0.25


class Batch(NamedTuple):
    """This rank's rows. The real ones have the same labels as the samples."""

    samples: Tensor
    labels: Tensor | None
    real: Tensor | None
    groups: Tensor | None = None  # of the whole batch, each once for all its rows


class Losses(NamedTuple):
    """The last two are for the history."""

    loss: Tensor
    matching: Tensor | None = None
    hinge: Tensor | None = None


class Term(nn.Module):
    weight = 1.0

    def __init__(self, summary: Summary, split: Unsplit) -> None:
        super().__init__()
        self.summary, self.split, self.batch_size = summary, split, summary.settings.batch_size

    def draw(self, step: int, rng: torch.Generator) -> Any:
        raise NotImplementedError

    def _choices(self, scaled: ScaledView, rng: torch.Generator) -> Tensor | None:
        choices = scaled.view.draw(self.batch_size, rng)
        return None if choices is None else choices[self.split.rows(self.batch_size)]


class _Slices:
    """Takes a slice of the frequencies for each step, in turn."""

    def __init__(self, whole: Shard, most: int, split: Unsplit) -> None:
        slices = whole.slices(max(most, whole.freq.block * split.frequency_parts))
        self.size, self._shards = slices[0].freq.count, [split.shard(each) for each in slices]

    def draw(self, step: int) -> tuple[Tensor, Tensor, Tensor | None] | None:
        shard = self._shards[step % len(self._shards)]
        tensors = shard.freq.stored, shard.loss.center, shard.loss.target
        return tensors if len(self._shards) > 1 else None

    def shard(self, drawn: tuple[Tensor, Tensor, Tensor | None] | None) -> Shard:
        first = self._shards[0]
        if drawn is None:
            return first
        loss = first.loss._replace(center=drawn[1], target=drawn[2])
        return replace(first, freq=from_stored(drawn[0], first.freq.dims), loss=loss)


class Hinge(Term):
    """The penalty for samples outside the ball."""

    def __init__(self, summary: Summary, split: Unsplit) -> None:
        super().__init__(summary, split)
        settings, self.weight = summary.settings, summary.settings.hinge_weight
        whole = Shard.whole(summary.ball, summary.mean_embedding, settings.hinge_weight)
        self.slices = _Slices(whole, settings.step_frequencies, split)

    def draw(self, step: int, rng: torch.Generator) -> Any:
        return self.slices.draw(step)

    def forward(self, batch: Batch, drawn: Any) -> Losses:
        x = self.summary.to_ball(batch.samples)
        hinge = self.split.hinge_sum(self.slices.shard(drawn), x) / self.batch_size
        return Losses(hinge, hinge=hinge)


class HingeAndMatching(Hinge):
    """The paper's loss. Coarse steps match only the lowest frequencies, and have no hinge."""

    def __init__(self, summary: Summary, split: Unsplit) -> None:
        super().__init__(summary, split)
        self.weight, settings = _WEIGHT_BESIDE_LABELS if summary.labels else 1.0, summary.settings
        self._coarse_steps = settings.generator_steps // 2 if settings.coarse_to_fine else 0

    def draw(self, step: int, rng: torch.Generator) -> Any:
        if step >= self._coarse_steps:
            return self.slices.draw(step), None
        share = _FIRST_SHARE + (1 - _FIRST_SHARE) * step / self._coarse_steps
        return self.slices.draw(step), math.ceil(share * self.slices.size)

    def forward(self, batch: Batch, drawn: Any) -> Losses:
        summary, shard, count = self.summary, self.slices.shard(drawn[0]), drawn[1]
        x, hinge = summary.to_ball(batch.samples), None
        if count is None:
            loss, hinge, matching = self.split.terms(shard, x, self.batch_size)
        else:
            lowest = self.split.lowest(shard, count, self.slices.size)
            loss = matching = self.split.matching(lowest, x, self.batch_size)
        if summary.decoder and not (summary.clusters or summary.sees_rows):
            assert isinstance(summary.encoder, Encoder)
            penalty = unseen_part(batch.samples, x, summary.encoder, summary.decoder)
            loss = loss + penalty * (len(x) / self.batch_size)
        return Losses(loss, matching, hinge)


class FixedMatching(Term):
    """Matches a view's mean embedding with the data's, which the summary holds."""

    def __init__(self, summary: Summary, split: Unsplit, scaled: ScaledView, whole: Shard) -> None:
        super().__init__(summary, split.of_rows())
        most = -(-summary.settings.step_frequencies // scaled.view.per_row)
        self.scaled, self.slices = scaled, _Slices(whole, most, self.split)

    def draw(self, step: int, rng: torch.Generator) -> Any:
        return self.slices.draw(step), self._choices(self.scaled, rng)

    def forward(self, batch: Batch, drawn: Any) -> Losses:
        x = self.scaled(batch.samples, batch.labels, drawn[1])
        count = self.batch_size * self.scaled.view.per_row
        matching = self.split.matching(self.slices.shard(drawn[0]), x, count)
        return Losses(matching, matching)
