"""The ways in which ranks divide a step: not at all, by the batch's rows, or by frequencies.

Each rank has the whole data, the whole model and the same random numbers, so a checkpoint does not
depend on their number. All get the same loss, and the gradient for their own rows.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, Self, get_args

import torch
from torch import Tensor

from genfast import functional as F
from genfast._utils.checks import require_choice
from genfast.backends.loss import Loss
from genfast.frequencies import FrequencyMatrix, as_matrix
from genfast.nn import EnclosingBall

from .process_group import ProcessGroup

SplitName = Literal["batch", "frequencies"]
Columns = slice | Tensor


@dataclass(frozen=True)
class Shard:
    """Some frequencies, which with their part of the centre over √share make a ball of their own.

    A distance or a matching term is the sum over shards, each weighted by its share.
    """

    freq: FrequencyMatrix
    scale: Tensor
    loss: Loss
    share: float = 1.0

    @classmethod
    def whole(cls, ball: EnclosingBall, target: Tensor | None = None, weight: float = 1.0) -> Self:
        loss = Loss(ball.center, ball.radius_sq, target, weight)
        return cls(as_matrix(ball.features.freq), ball.features.scale, loss)

    def __getitem__(self, columns: Columns) -> Self:
        freq = self.freq[columns]
        share = freq.count / self.freq.count

        def part(vector: Tensor) -> Tensor:
            return vector.view(2, -1)[:, columns].flatten() / math.sqrt(share)

        target = None if self.loss.target is None else part(self.loss.target)
        loss = self.loss._replace(center=part(self.loss.center), target=target)
        return type(self)(freq, self.scale, loss, self.share * share)

    def slices(self, most: int) -> list[Self]:
        """Of equal size, and whole blocks. Each stands for this shard, as a smaller one would."""
        count, block = self.freq.count, self.freq.block
        if count <= (size := max(block, most // block * block)) or count <= most:
            return [self]
        last = (count - size) // block * block
        starts = sorted({min(start, last) for start in range(0, count, size)})
        return [replace(self[start : start + size], share=self.share) for start in starts]

    def muted_from(self, count: Tensor) -> Self:
        """A shard of this shape, with the matching term of the first `count` dense frequencies.

        The others become zero. Their features are then constants, which the target is given too.
        """
        assert self.loss.target is not None
        kept = torch.arange(self.freq.count, device=count.device) < count
        cos, sin = self.loss.target.chunk(2)
        target = torch.cat([cos.where(kept, self.freq.count**-0.5), sin * kept])
        freq = as_matrix(self.freq.stored * kept[:, None])
        return replace(self, freq=freq, loss=self.loss._replace(target=target))

    def distances(self, x: Tensor) -> Tensor:
        return self.share * F.ball_distance_sq(x, self.freq, self.scale, self.loss.center)

    def feature_sum(self, x: Tensor) -> Tensor:
        if not len(x):
            return torch.zeros_like(self.loss.center)
        return len(x) * F.mean_embedding(x, self.freq, self.scale)

    def fused_terms(self, x: Tensor, weight: float) -> tuple[Tensor, ...]:
        center, radius_sq, target, *_ = self.loss
        assert target is not None
        inputs = x, self.freq, self.scale, center, radius_sq
        return F.generator_loss(*inputs, target=target, hinge_weight=weight, return_terms=True)


class Unsplit:
    """One process. The splits override what they divide."""

    steps_between_gathers = least_batch_size = frequency_parts = 1
    seed_offset = 0  # for dropout: ranks that make the same rows must drop the same units

    def __init__(self, group: ProcessGroup | None = None) -> None:
        self.group = group or ProcessGroup()

    def of_rows(self) -> "Unsplit":
        """This split for work that is not divided by frequencies."""
        return self

    def summed(self, part: Tensor) -> Tensor:
        """From a sum over this rank's rows, that over the whole batch."""
        return part

    def averaged(self, part: Tensor) -> Tensor:
        """From a mean over this rank's rows, about that over the whole batch."""
        return self.summed(part) / self.least_batch_size

    def rows(self, count: int) -> slice:
        """This rank's, which may be none."""
        return slice(0, count)

    def gathered(self, x: Tensor, count: int) -> Tensor:
        """All `count` rows, from this rank's. The gradients of all ranks' uses add up."""
        if self.group.size == 1:
            return x
        rows, whole = self.rows(count), x.new_zeros(count, *x.shape[1:])
        whole[rows] = x
        return self.group.shared(self.summed(whole))

    def columns(self, freq: FrequencyMatrix, order: Tensor | None = None) -> Columns:
        """This rank's frequencies, in `order` if there is one."""
        return slice(0, freq.count) if order is None else order

    def _count_among(self, first: int) -> int:
        return first

    def shard(self, whole: Shard) -> Shard:
        """This rank's, with its lowest frequencies first."""
        return whole[self.columns(whole.freq, self.group.from_leader(whole.freq.lowest_first()))]

    def lowest(self, shard: Shard, count: Tensor | int, total: int) -> Shard:
        """A rank that has none of the lowest `count` of all frequencies still joins the exchange.

        The count is a tensor in a step that may be captured, whose shapes cannot change.
        """
        if isinstance(count, Tensor):
            return shard.muted_from(count)
        mine = self._count_among(count)
        return replace(shard[: max(1, mine)], share=mine / total)

    def terms(self, shard: Shard, x: Tensor, batch_size: int) -> tuple[Tensor, ...]:
        """The generator's loss, its hinge and its matching term, from this rank's rows."""
        return shard.fused_terms(x, shard.loss.hinge_weight)

    def matching(self, shard: Shard, x: Tensor, batch_size: int) -> Tensor:
        return shard.share * shard.fused_terms(x, 0.0)[0]

    def hinge_sum(self, shard: Shard, x: Tensor) -> Tensor:
        """Over the whole batch, from this rank's rows."""
        ball = shard.freq, shard.scale, *shard.loss[:2]
        return self.summed(F.ball_hinge_loss(x, *ball, reduction="sum"))

    def sum_gradients(self, parameters: list[Tensor]) -> None:
        """Of parameters for which a rank sees only its own rows' gradient."""

    def gather(self, center: Tensor, columns: Columns) -> None:
        """Brings the other ranks' part of the centre up to date."""

    def keep_in_step(self, modules: Iterable[torch.nn.Module], step: int) -> None:
        """Called after each of the generator's steps."""


class BatchSplit(Unsplit):
    """The mean is added up before it is squared: the ranks' own squares give another loss."""

    def __init__(self, group: ProcessGroup) -> None:
        self.group, self.seed_offset, self.least_batch_size = group, group.rank, group.size

    def summed(self, part: Tensor) -> Tensor:
        return self.group.summed(part)

    def rows(self, count: int) -> slice:
        return self.group.part_of(count)

    def terms(self, shard: Shard, x: Tensor, batch_size: int) -> tuple[Tensor, ...]:
        excess = F.ball_hinge_loss(x, shard.freq, shard.scale, *shard.loss[:2], reduction="sum")
        means = self.group.summed(torch.cat([shard.feature_sum(x), excess[None]])) / batch_size
        matching = shard.loss.matching.value(means[:-1], batch_size)
        return torch.cat(shard.loss.terms(means[-1:], matching)).unbind()

    def matching(self, shard: Shard, x: Tensor, batch_size: int) -> Tensor:
        mean = self.group.summed(shard.feature_sum(x)) / batch_size
        return shard.share * shard.loss.matching.value(mean, batch_size)[0]

    def sum_gradients(self, parameters: list[Tensor]) -> None:
        self.group.sum_gradients(parameters)


class FrequencySplit(Unsplit):
    """Blocks of frequencies are dealt in turn, so that every rank has some of the lowest."""

    steps_between_gathers, _STEPS_BETWEEN_COPIES = 25, 200

    def __init__(self, group: ProcessGroup) -> None:
        self.group, self.frequency_parts = group, group.size

    def of_rows(self) -> Unsplit:
        return Unsplit(self.group)

    def columns(self, freq: FrequencyMatrix, order: Tensor | None = None) -> Columns:
        rank, size = self.group.rank, self.group.size
        if freq.count <= (least := freq.block * (size - 1)):
            raise ValueError(
                f"{size} ranks need step_frequencies and num_frequencies above {least}, not "
                f"{freq.count}; raise them, or split the batch"
            )
        places = torch.arange(freq.count, device=freq.stored.device)
        return (places if order is None else order)[places // freq.block % size == rank]

    def _count_among(self, first: int) -> int:
        return len(range(self.group.rank, first, self.group.size))

    def terms(self, shard: Shard, x: Tensor, batch_size: int) -> tuple[Tensor, ...]:
        x = self.group.shared(x)
        mine = shard.distances(x), super().matching(shard, x, batch_size)[None]
        sums = self.group.summed(torch.cat(mine))
        return torch.cat(shard.loss.terms(shard.loss.hinge(sums[:-1])[0], sums[-1:])).unbind()

    def matching(self, shard: Shard, x: Tensor, batch_size: int) -> Tensor:
        return self.group.summed(super().matching(shard, self.group.shared(x), batch_size))

    def hinge_sum(self, shard: Shard, x: Tensor) -> Tensor:
        """No rank can tell alone which rows are outside, so the fused loss does not apply."""
        distances = self.group.summed(
            shard.distances(self.group.shared(x) if x.requires_grad else x)
        )
        return (distances - shard.loss.radius_sq).relu().sum()

    def gather(self, center: Tensor, columns: Columns) -> None:
        mine = torch.zeros_like(halves := center.detach().view(2, -1))
        mine[:, columns] = halves[:, columns]
        halves.copy_(self.group.summed(mine))

    def keep_in_step(self, modules: Iterable[torch.nn.Module], step: int) -> None:
        # Every rank repeats their updates, and devices may round those differently.
        if (step + 1) % self._STEPS_BETWEEN_COPIES == 0:
            for module in modules:
                self.group.follow_leader(module)


def split_named(name: SplitName | None, device: torch.device) -> Unsplit:
    require_choice("split", name, (None, *get_args(SplitName)))
    if name is None or (group := ProcessGroup.default(device)).size == 1:
        return Unsplit()
    return BatchSplit(group) if name == "batch" else FrequencySplit(group)
