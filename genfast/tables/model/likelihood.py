"""The loss that keeps a table's samples near the data, and the guard against copying it."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from genfast.gen.training.checkpoints import TrainingLoop

from .autoregressive import Autoregressive

_DROPOUT = 0.1
_HELD_OUT, _MOST_HELD_OUT = 0.05, 1024
_ROWS_CHECKED, _STEPS_BETWEEN_CHECKS = 256, 10
# Training rows may become likelier than held-out ones by this share of the columns' entropy.
_ALLOWED_GAP = 0.04
# As a prior would, the least decay falls with the number of rows, within these bounds.
_DECAY_TIMES_ROWS, _LEAST_DECAYS = 1200, (0.05, 0.5)
_MOST_DECAY, _DECAY_FACTOR = 50.0, 1.5
_CELLS_FOR_THE_COPULA = 1 << 21


class Likelihood(nn.Module):
    """A few rows are held out. Weight decay rises while the network prefers the others too much."""

    def __init__(
        self, network: Autoregressive, codes: Tensor, is_lone: Tensor, loop: TrainingLoop
    ) -> None:
        super().__init__()
        self.network, self._rng, self._split = network, loop.rng, loop.split.of_rows()
        order = torch.randperm(len(codes), generator=loop.rng, device=codes.device)
        codes, is_lone = codes[order], is_lone[order]
        count = min(_MOST_HELD_OUT, math.ceil(_HELD_OUT * len(codes)))
        self.held_out, self._codes = codes[:count], codes[count:]
        # The columns that have lone bins. Their cells are in the same order as the training rows.
        self._mixed = is_lone.any(0).nonzero()[:, 0]
        self._donors, self._is_lone = (x[:, self._mixed].roll(-count, 0) for x in (codes, is_lone))
        self._least_decay = float(np.clip(_DECAY_TIMES_ROWS / len(codes), *_LEAST_DECAYS))
        self.decay = nn.Buffer(network.offsets.new_full((), self._least_decay))
        # So far the network knows only each column's shares, so this gap is chance.
        self._first_gap, self._entropy = self._gap()
        network.start_as_copula(self._codes[: _CELLS_FOR_THE_COPULA // codes.shape[1]])

    @torch.no_grad()
    def _gap(self) -> tuple[Tensor, Tensor]:
        parts = self._codes[:_ROWS_CHECKED], self.held_out[:_ROWS_CHECKED]
        seen, unseen = (
            torch.cat([*map(self.network.log_likelihood, part.split(64))]).mean() for part in parts
        )
        return seen - unseen, -seen

    def rows(self, count: int) -> Tensor:
        """This rank's part of so many training rows."""
        rng = self._rng
        chosen = torch.randint(len(self._codes), (count,), generator=rng, device=rng.device)
        rows = self._codes[chosen]
        if len(self._mixed):
            # A lone bin is learned apart from its row: it trades places with a random row's.
            shape = count, len(self._mixed)
            others = torch.randint(len(self._donors), shape, generator=rng, device=rng.device)
            trades = self._is_lone[chosen] | self._is_lone.gather(0, others)
            rows[:, self._mixed] = self._donors.gather(0, others).where(
                trades, rows[:, self._mixed]
            )
        return rows[self._split.rows(count)]

    def forward(self, count: int) -> Tensor:
        """The mean negative log-likelihood of so many rows."""
        network, rng, split = self.network, self._rng, self._split
        shape = network.depth + 1, count, network.width
        chances = torch.rand(shape, generator=rng, device=rng.device, dtype=torch.float32)
        kept = (chances[:, split.rows(count)] > _DROPOUT).float() / (1 - _DROPOUT)
        return -split.summed(network.log_likelihood(self.rows(count), kept).sum()) / count

    @torch.no_grad()
    def decay_weights(self, step: int, rate: float) -> None:
        if step % _STEPS_BETWEEN_CHECKS == 0:
            is_copying = self._gap()[0] - self._first_gap > _ALLOWED_GAP * self._entropy
            self.decay.mul_(torch.where(is_copying, _DECAY_FACTOR, 1 / _DECAY_FACTOR))
            self.decay.clamp_(self._least_decay, _MOST_DECAY)
        for parameter in self.network.parameters():
            parameter.mul_((1 - rate * self.decay).clamp(min=0.5))
