"""The term of a generator's loss that matches one view's mean embeddings, group by group."""

import numpy as np
import torch
from torch import Tensor

from genfast import functional as F

from ...groups import Targets
from ..splits import Unsplit
from ..summary import Summary
from .terms import Batch, Losses, Term

# A step has few groups with many rows each, since the noise comes from pairs within a group. Batch
# normalisation still needs a mix of them.
_LEAST_GROUPS, _ROWS_IN_A_GROUP = 10, 32


class GroupDraws:
    """Chooses the groups of each step. Rare labels get more than their share, since any may be
    asked for. Clusters do not: the large ones are the hard ones."""

    def __init__(
        self, targets: Targets, are_labels: bool, batch_size: int, device: torch.device
    ) -> None:
        most = max(_LEAST_GROUPS, batch_size // _ROWS_IN_A_GROUP)
        self._count = min(len(targets.sizes), most, batch_size // 2)
        self.rows_each = batch_size // self._count
        ends = np.cumsum(np.sqrt(targets.sizes) if are_labels else targets.sizes)
        ends = self._count * ends[:-1] / ends[-1]
        self._ends = torch.tensor(ends, dtype=torch.float32, device=device)
        self._starts = torch.arange(self._count, dtype=torch.float32, device=device)

    def __call__(self, rng: torch.Generator) -> Tensor:
        """At even distances from one random start, so that every step has about the same mix."""
        shift = torch.rand((), generator=rng, dtype=torch.float32, device=rng.device)
        return torch.bucketize(self._starts + shift, self._ends)


class GroupedMatching(Term):
    """The batch's rows belong to its groups in turn, so that any rank's part has them all."""

    def __init__(self, summary: Summary, split: Unsplit, view: int) -> None:
        super().__init__(summary, split)
        targets = summary.targets
        assert targets is not None
        self._to_unit, self._embedding = targets.to_unit, targets.embeddings[view]
        self._means = targets.means[view]
        self._slices = torch.arange(len(self._embedding.freq), device=self._means.device)[:, None]

    def draw(self, step: int, rng: torch.Generator) -> Tensor:
        return self._slices[step % len(self._slices)]

    def forward(self, batch: Batch, drawn: Tensor) -> Losses:
        assert batch.groups is not None
        (transform, places, freq), count = self._embedding, len(batch.groups)
        features = transform(self._to_unit(batch.samples).to(batch.samples.dtype))
        points = features.index_select(1, places[drawn].flatten()).unflatten(1, places.shape[1:])
        points = self.split.gathered(points, self.batch_size // count * count)
        mine = self.split.group.part_of(count)
        by_group = points.unflatten(0, (-1, count))[:, mine].movedim(0, 2)
        means = self._means[batch.groups[mine], drawn]
        losses = F.matching_loss(by_group, freq[drawn][0], 1.0, means, dim=-2)
        matching = self.split.group.summed(losses.mean(1).sum() / count)
        return Losses(matching, matching)
