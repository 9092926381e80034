"""The first phase of Algorithm 1. A step never waits for the device: losses are logged there."""

import functools
import math

import torch
from torch import Tensor

from genfast.data import Rows
from genfast.nn import EnclosingBall
from genfast.solvers.ball import FrankWolfe, best_radius_sq

from .checkpoints import TrainingLoop
from .splits import Shard, Unsplit


class SplitBall:
    """A ball's sums over all ranks. A rank keeps only its own part of the centre up to date."""

    def __init__(self, ball: EnclosingBall, split: Unsplit) -> None:
        self.ball, self.split, self.columns = ball, split, split.columns(Shard.whole(ball).freq)

    @torch.no_grad()
    def feature_sum(self, x: Tensor) -> Tensor:
        shard, total = Shard.whole(self.ball)[self.columns], torch.zeros_like(self.ball.center)
        mine = shard.feature_sum(x[self.split.rows(len(x))]) * math.sqrt(shard.share)
        total.view(2, -1)[:, self.columns] = mine.view(2, -1)
        return self.split.group.summed(total)

    def distances(self, x: Tensor) -> Tensor:
        rows = self.split.rows(len(x))
        mine = Shard.whole(self.ball)[self.columns].distances(x[rows])
        padded = torch.nn.functional.pad(mine, (rows.start, len(x) - rows.stop))
        return self.split.group.summed(padded)

    def backward(self, solver: FrankWolfe, batch: Tensor) -> Tensor:
        loss = solver.backward(self.distances(batch))
        self.split.sum_gradients([solver.center])
        self.split.group.sum_gradients(solver.scale)
        return loss

    def train(self, points: Rows, steps: int, batch_size: int, loop: TrainingLoop) -> Tensor:
        """Learns the centre and the scale, then freezes them. Returns each step's loss."""
        ball, split, every = self.ball, self.split, self.split.steps_between_gathers
        fused = loop.graphs.apply_to(device := ball.center.device)
        solver = FrankWolfe(ball.center, ball.features.parameters(), ball.nu, steps, fused)
        losses = ball.center.new_zeros(steps)
        split.group.follow_leader(ball)
        ball.center.data.copy_(self.feature_sum(points.in_memory) * (1 / len(points.in_memory)))
        state = {"ball": ball, "optimizer": solver.optimizer, "losses": losses}

        def descend(moves_scale: bool, batch: Tensor, step: Tensor | int) -> list[Tensor]:
            loss = self.backward(solver, batch)
            solver.step(step, moves_scale)
            return [loss]

        with_scale, center_only = (
            loop.graphs.replayed(functools.partial(descend, moves), device, solver.optimizer)
            for moves in (True, False)
        )
        for step in loop.steps("ball", steps, state, every):
            take_step = with_scale if solver.moves_scale(step) else center_only
            (losses[step],) = take_step(points.draw(batch_size, loop.rng), step)
            if (step + 1) % every == 0 or step + 1 == steps:
                split.gather(ball.center, self.columns)
        ball.requires_grad_(False).zero_grad()
        return losses

    def fit_radius(self, x: Tensor) -> float:
        """Returns the share of x that is then outside."""
        self.ball.radius_sq.copy_(best_radius_sq(distances := self.distances(x), self.ball.nu))
        return float((distances > self.ball.radius_sq).float().mean())
