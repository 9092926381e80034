"""The ball's distances and the generator's loss, as one rank of a team computes them.

Some of the frequencies, with their part of the centre over √share, make a ball of their own. A
distance or a matching term is the sum over such balls, each weighted by its share.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from genfast import functional as F
from genfast._hadamard import Frequencies
from genfast.nn import EnclosingBall

from .rows import Rows
from .team import Team


@dataclass(frozen=True)
class _Part:
    freq: Frequencies
    scale: Tensor
    center: Tensor
    share: float

    @classmethod
    def of(cls, ball: EnclosingBall, columns: slice | Tensor) -> Self:
        whole, center = ball.features.freq, ball.center.view(2, -1)[:, columns].flatten()
        freq = whole[columns] if isinstance(whole, Tensor) else whole._part(columns)
        share = len(center) / len(ball.center)
        return cls(freq, ball.features.scale, center / math.sqrt(share), share)

    def distance_sq(self, x: Tensor) -> Tensor:
        return self.share * F.ball_distance_sq(x, self.freq, self.scale, self.center)

    def total(self, x: Tensor) -> Tensor:
        """Σ Φ(x), of this part's own features."""
        if not len(x):
            return torch.zeros_like(self.center)
        return len(x) * F.mean_embedding(x, self.freq, self.scale)


def _own_columns(ball: EnclosingBall, team: Team) -> slice:
    freq = ball.features.freq
    return team.columns(freq.shape[0], 1 if isinstance(freq, Tensor) else freq._block)


class SharedBall:
    """A ball in training. With split frequencies, a rank keeps only its own up to date."""

    def __init__(self, ball: EnclosingBall, team: Team) -> None:
        self.ball, self.team, self.columns = ball, team, _own_columns(ball, team)

    @torch.no_grad()
    def fit_center(self, x: Tensor) -> None:
        part, center = _Part.of(self.ball, self.columns), torch.zeros_like(self.ball.center)
        mean = part.total(x[self.team.rows(len(x))]) * (math.sqrt(part.share) / len(x))
        center.view(2, -1)[:, self.columns] = mean.view(2, -1)
        self.ball.center.copy_(self.team.summed(center))

    def fit_radius(self, x: Tensor) -> Tensor:
        """Returns each row's distance² - R²."""
        rows = self.team.rows(len(x))
        mine = _Part.of(self.ball, self.columns).distance_sq(x[rows])
        distances = self.team.summed(
            torch.nn.functional.pad(mine, (rows.start, len(x) - rows.stop))
        )
        self.ball._place_radius(distances.detach())
        return distances - self.ball.radius_sq.detach()

    def backward(self, batch: Tensor) -> Tensor:
        """Sets the best radius for the batch, and the other gradients. Returns the loss."""
        self.ball.zero_grad()
        hinge = self.fit_radius(batch).relu().mean()
        hinge.backward()
        center = [self.ball.center] if self.team.split == "batch" else []
        self.team.sum_gradients([*center, *self.ball.features.parameters()])
        return (self.ball.nu * self.ball.radius_sq + hinge).detach()

    @torch.no_grad()
    def gather(self) -> None:
        """Brings the whole centre up to date."""
        if self.team.split == "frequencies":
            center = self.ball.center.view(2, -1)
            center[:, : self.columns.start] = center[:, self.columns.stop :] = 0
            center.copy_(self.team.summed(center))


class Objective:
    """The generator's loss against a frozen ball, on all frequencies or on the lowest ones.

    It takes this rank's rows of a batch. All ranks get the same loss, and their own rows' gradient.
    """

    def __init__(
        self, ball: EnclosingBall, points: Rows, hinge_weight: float, batch_size: int, team: Team
    ) -> None:
        columns: slice | Tensor = _own_columns(ball, team)
        self._first, self._step = (team.rank, team.size) if team.split == "frequencies" else (0, 1)
        if isinstance(ball.features.freq, Tensor):
            # Dealt in turn, so that every rank has some of the lowest.
            order = team.from_leader(ball.features.freq.norm(dim=1).argsort(stable=True))
            columns = order[self._first :: self._step]
        self.part, self.radius_sq, self.team = _Part.of(ball, columns), ball.radius_sq, team
        self.frequencies, self.batch_size = ball.features.num_frequencies, batch_size
        self.hinge_weight, self.target = hinge_weight, torch.zeros_like(self.part.center)
        for chunk in points.chunks():
            self.target += self.part.total(chunk[team.rows(len(chunk))]) / len(points)
        self.target = team.summed(self.target) if team.split == "batch" else self.target

    def whole(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The loss; and its hinge and matching terms, detached."""
        part, team = self.part, self.team
        ball = part.freq, part.scale, part.center, self.radius_sq
        if not team.split:
            return F.generator_loss(
                x, *ball, target=self.target, hinge_weight=self.hinge_weight, return_terms=True
            )
        if team.split == "batch":
            excess = F.ball_hinge_loss(x, *ball, reduction="sum")[None]
            means = team.summed(torch.cat([part.total(x), excess])) / self.batch_size
            hinge, matching = means[-1], self._matching_of_mean(means[:-1], self.target)
        else:
            x = team.shared(x)
            mine = part.distance_sq(x), self._matching(part, x, self.target)[None]
            sums = team.summed(torch.cat(mine))
            hinge, matching = (sums[:-1] - self.radius_sq).relu().mean(), sums[-1]
        return self.hinge_weight * hinge + matching, hinge.detach(), matching.detach()

    def coarse(self, x: Tensor, share: float) -> Tensor:
        """The part of the matching term that comes from this share of a dense freq."""
        freq, team = self.part.freq, self.team
        assert isinstance(freq, Tensor)
        mine = len(range(self._first, math.ceil(share * self.frequencies), self._step))
        count = max(1, mine)  # a rank with none still joins the exchange, with a share of 0
        target = self.target.view(2, -1)[:, :count].flatten() / math.sqrt(count / len(freq))
        part = replace(self.part, freq=freq[:count], center=target, share=mine / self.frequencies)
        if team.split != "batch":
            return team.summed(self._matching(part, team.shared(x), target))
        mean = team.summed(part.total(x)) / self.batch_size
        return part.share * self._matching_of_mean(mean, target)

    def _matching(self, part: _Part, x: Tensor, target: Tensor) -> Tensor:
        unused_ball = part.center, self.radius_sq
        return part.share * F.generator_loss(
            x, part.freq, part.scale, *unused_ball, target=target, hinge_weight=0.0
        )

    def _matching_of_mean(self, mean: Tensor, target: Tensor) -> Tensor:
        """The mean is the whole batch's: the ranks' own squares would add up to another loss."""
        return (mean - target).square().sum() - (1 - mean.square().sum()) / (self.batch_size - 1)
