"""The first phase of Algorithm 1. A step never waits for the device: losses are logged there."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from genfast.data import Rows
from genfast.nn import EnclosingBall
from genfast.nn._ball_solver import FrankWolfe, best_radius_sq

from .checkpoints import TrainingLoop
from .splits import Shard, Unsplit

# A slice of the frequencies finds this many candidates for each row that may be outside.
_CANDIDATES = 4
# The first centre and the last radius take as many rows as give this many phases, or the least.
_MOST_PHASES, _LEAST_ROWS = 1 << 32, 4096
# No rows are held out of the centre's fit if there are too many to lean towards.
_MOST_HELD_OUT, _MOST_ROWS_TO_SPLIT = 2048, 1 << 17
_RARE = 0.05


def hold_out(points: Rows, share: float) -> tuple[Rows, Tensor | None]:
    """The rows that fit the centre, and those that test the radius."""
    count = min(_MOST_HELD_OUT, int(share * len(points)))
    if not (count and points.is_resident and len(points) <= _MOST_ROWS_TO_SPLIT):
        return points, None
    order = torch.randperm(len(points), generator=torch.Generator().manual_seed(0), device="cpu")
    return Rows(points[order[count:]]), points[order[:count]]


def _chance_of_at_least(hits: int, trials: int, chance: float) -> float:
    from scipy.special import bdtrc

    return float(bdtrc(hits - 1, trials, chance))


class SplitBall:
    """A ball's sums over all ranks. A rank keeps only its own part of the centre up to date."""

    def __init__(self, ball: EnclosingBall, split: Unsplit, step_frequencies: int) -> None:
        freq = Shard.whole(ball).freq
        self.ball, self.split, self.columns = ball, split, split.columns(freq)
        self._screens = step_frequencies < freq.count
        self._screen_size = -(-step_frequencies // split.frequency_parts)
        self._most_rows = max(_LEAST_ROWS, _MOST_PHASES // freq.count)

    def _shard(self) -> Shard:
        return Shard.whole(self.ball)[self.columns]

    @torch.no_grad()
    def feature_sum(self, x: Tensor) -> Tensor:
        shard, total = self._shard(), torch.zeros_like(self.ball.center)
        mine = shard.feature_sum(x[self.split.rows(len(x))]) * math.sqrt(shard.share)
        total.view(2, -1)[:, self.columns] = mine.view(2, -1)
        return self.split.group.summed(total)

    @torch.no_grad()
    def _distances(self, x: Tensor, shard: Shard) -> Tensor:
        rows = self.split.rows(len(x))
        padded = torch.nn.functional.pad(shard.distances(x[rows]), (rows.start, len(x) - rows.stop))
        return self.split.group.summed(padded)

    def backward(self, solver: FrankWolfe, batch: Tensor) -> Tensor:
        """Finds the gradients at the batch's best radius. Returns the objective.

        Only the few rows outside move the centre, so only they meet all the frequencies.
        """
        for parameter in solver.center, *solver.scale:
            parameter.grad = None
        shard, total = self._shard(), len(batch)
        farthest = min(total, round(solver.nu * total) + 1)
        if self._screens and _CANDIDATES * farthest < total:
            with torch.no_grad():
                rough = self._distances(batch, shard[0 : min(self._screen_size, shard.freq.count)])
            batch = batch[rough.topk(_CANDIDATES * farthest).indices]
        distances = self._distances(batch, shard)
        radius_sq = best_radius_sq(distances, solver.nu * total / len(batch))
        batch = batch[distances.topk(farthest).indices][self.split.rows(farthest)]
        shard = replace(shard, loss=shard.loss._replace(radius_sq=radius_sq))
        (hinge := self.split.hinge_sum(shard, batch) / total).backward()
        self.split.sum_gradients([solver.center])
        self.split.group.sum_gradients(solver.scale)
        return solver.nu * radius_sq + hinge.detach()

    def train(self, points: Rows, steps: int, batch_size: int, loop: TrainingLoop) -> Tensor:
        """Learns the centre and the scale, then freezes them. Returns each step's loss."""
        ball, split, every = self.ball, self.split, self.split.steps_between_gathers
        fused = loop.graphs.apply_to(device := ball.center.device)
        solver = FrankWolfe(ball.center, ball.features.parameters(), ball.nu, steps, fused)
        losses = ball.center.new_zeros(steps)
        split.group.follow_leader(ball)
        first = self._enough_of(points.in_memory)
        ball.center.data.copy_(self.feature_sum(first) * (1 / len(first)))
        state = {"ball": ball, "optimizer": solver.optimizer, "losses": losses}

        def descend(moves_scale: bool, batch: Tensor, step: Tensor | int) -> list[Tensor]:
            loss = self.backward(solver, batch)
            solver.step(step, moves_scale)
            return [loss]

        take_step = loop.graphs.replayed(descend, device, solver.optimizer)
        for step in loop.steps("ball", steps, state, every):
            (losses[step],) = take_step(
                solver.moves_scale(step), points.draw(batch_size, loop.rng), step
            )
            if (step + 1) % every == 0 or step + 1 == steps:
                split.gather(ball.center, self.columns)
        ball.requires_grad_(False).zero_grad()
        return losses

    def fit_radius(self, seen: Tensor, held_out: Tensor | None = None) -> float:
        """Returns the share of new rows that is then expected outside.

        A centre leans towards the rows that it has `seen`, most of all if they are few or wide. If
        the held-out rows show that, they alone set the radius.
        """
        distances, nu = self._distances(self._enough_of(seen), self._shard()), self.ball.nu
        if held_out is not None:
            new = self._distances(held_out, self._shard())
            outside = int((new > best_radius_sq(distances, nu)).sum())
            if _chance_of_at_least(outside, len(new), nu) < _RARE:
                distances = new
            else:
                distances = torch.cat([distances, new])
        self.ball.radius_sq.copy_(best_radius_sq(distances, nu))
        # Even the farthest of n rows is passed by one new row in n + 1.
        share = float((distances > self.ball.radius_sq).float().mean())
        return max(share, 1 / (len(distances) + 1))

    def _enough_of(self, x: Tensor) -> Tensor:
        if len(x) <= self._most_rows:
            return x
        order = torch.randperm(len(x), generator=torch.Generator().manual_seed(0), device="cpu")
        return x[order[: self._most_rows].to(x.device)]
