"""The term of a generator's loss whose frequencies learn to tell samples from real rows."""

from typing import Any

import torch
from torch import Tensor, nn

from genfast import functional as F

from ..splits import Unsplit
from ..summary import Summary
from ..views import ScaledView
from .terms import Batch, Losses, Term

# A step's share of the running gap halves after this many steps, and falls to the least.
_HALVING_STEPS, _LEAST_RATE = 700, 0.015
# A frequency's squared gap is at most 4. Beyond this one, the generator has lost sight of the data.
_WIDEST_GAP, _SHRINK, _GROW, _SHORTEST = 0.2, 0.97, 1.015, 1e-3


def averaging_rate(step: int) -> float:
    """At first all changes quickly. Later the true gap is far smaller than one batch's noise."""
    return max(_LEAST_RATE, 1 / (1 + (step / _HALVING_STEPS) ** 2))


class TrainedMatching(Term):
    """Closes the gap between the mean embeddings of samples and real rows, which `freq` widens."""

    def __init__(self, summary: Summary, split: Unsplit, scaled: ScaledView, freq: Tensor) -> None:
        super().__init__(summary, split.of_rows())
        self.scaled, self.freq = scaled, nn.Parameter(freq.clone())
        self._longest, self._ones = freq.norm(dim=1, keepdim=True), freq.new_ones(scaled.dims)
        self._count = self.batch_size * scaled.view.per_row
        self.gap = nn.Buffer(freq.new_zeros(2 * len(freq)))
        self.limits = nn.Buffer(self._longest.clone())

    def draw(self, step: int, rng: torch.Generator) -> Any:
        return self._choices(self.scaled, rng), averaging_rate(step)

    def forward(self, batch: Batch, drawn: Any) -> Losses:
        assert batch.real is not None
        (choices, rate), sums = drawn, []
        for rows in batch.samples, batch.real:
            x = self.scaled(rows, batch.labels, choices)
            sums.append(F.feature_sum(x, self.freq, self._ones, x.new_ones(len(x))))
        means = self.split.summed(torch.stack(sums)) / self._count
        gap = means[0] - means[1]
        # Without the batches' own variance, which would lead the frequencies to mere noise.
        matching = gap.square().sum() - (2 - means.square().sum()) / (self._count - 1)
        loss = rate * matching + (1 - rate) * 2 * (self.gap.clone() * gap).sum()
        self.gap.lerp_(gap.detach(), rate)
        return Losses(loss, matching)

    def witness(self, rows: Tensor) -> Tensor:
        """For each whole row, how much more it is like recent samples than like real rows."""
        return F.feature_dot(self.scaled(rows, None, None), self.freq, self._ones, self.gap)

    @torch.no_grad()
    def limit_lengths(self) -> None:
        """A long frequency tells any two batches apart, and teaches the generator nothing."""
        squares = self.gap.view(2, -1, 1).square().sum(0) * len(self.freq) - 2 / self._count
        self.limits.mul_(_GROW).mul_(1 - (squares > _WIDEST_GAP) * (1 - _SHRINK / _GROW))
        self.limits.clamp_(self._longest * _SHORTEST, self._longest)
        self.freq.mul_((self.limits / self.freq.norm(dim=1, keepdim=True)).clamp(max=1))
