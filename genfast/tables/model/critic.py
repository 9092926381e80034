"""Turns the fused losses into a cost for each sample.

A bin has no gradient, so the generator learns by making costly samples less likely instead. That is
the score-function estimator.
"""

import torch
from torch import Tensor, nn

from genfast.data import WholeRow
from genfast.gen.config import seed_of
from genfast.gen.training.loss.terms import Batch
from genfast.gen.training.loss.trained import TrainedMatching
from genfast.gen.training.splits import Shard, Unsplit
from genfast.gen.training.summary import Summary
from genfast.gen.training.views import ScaledView

from .embedding import Embedding

_FREQUENCY_LR, _FREQUENCY_BETAS, _AVERAGING_RATE = 0.1, (0.5, 0.99), 0.03
_MIXTURE, _MOST_FIXED_NUMBERS = (1.5, 3.0), 1 << 22
# Of the matching term, beside the likelihood.
MATCHING_WEIGHT = 6.0
# Larger costs would drown the likelihood in their noise.
_MOST_SEPARATION = 0.25
# Below this, beyond chance, further steps improved none of the tables that were measured.
USEFUL_SEPARATION = 0.075


class Critic(nn.Module):
    def __init__(
        self, summary: Summary, split: Unsplit, embedding: Embedding, some: Tensor, held_out: Tensor
    ) -> None:
        """All rows here are bins. `some` of the data's give the kernel its scale."""
        super().__init__()
        self._embedding, points, held_out = embedding, embedding(some), embedding(held_out)
        settings, dims = summary.settings, points.shape[1]
        self._split, self._settings, self._held_out = split, settings, held_out
        scale = float((2 * points.double().var(0).sum()).rsqrt().nan_to_num(posinf=1))
        scaled = ScaledView(WholeRow(nn.Identity()), scale, _MIXTURE, dims, 0)
        count = settings.trained_frequencies
        count = count or min(settings.step_frequencies, _MOST_FIXED_NUMBERS // dims)
        rng = torch.Generator().manual_seed(seed_of("views", settings))
        freq = scaled.frequencies(count, "independent", rng, points.device).stored
        self.term = TrainedMatching(summary, split, scaled, freq)
        self._balls = Shard.whole(summary.ball).slices(settings.step_frequencies)
        self.separation = nn.Buffer(freq.new_zeros(()))
        self.optimizer = torch.optim.Adam(
            [self.term.freq], _FREQUENCY_LR, _FREQUENCY_BETAS, 1e-12, maximize=True
        )

    def forward(self, samples: Tensor, real: Tensor, step: int) -> tuple[Tensor, Tensor, Tensor]:
        """The samples' costs, the matching term and the hinge. It also trains the frequencies."""
        samples, real = self._embedding(samples), self._embedding(real)
        with torch.no_grad():
            ball = self._balls[step % len(self._balls)]
            own = self._embedding.for_the_ball(samples, samples.new_zeros(len(samples)))
            excess = (ball.distances(own) - ball.loss.radius_sq).relu()
            hinge = self._mean(excess)
            costs = MATCHING_WEIGHT * self._log_odds(samples)
            costs += self._settings.hinge_weight * (excess - hinge)
        with torch.set_grad_enabled(is_trained := bool(self._settings.trained_frequencies)):
            losses = self.term(Batch(samples, None, real), (None, _AVERAGING_RATE))
        if is_trained:
            self.optimizer.zero_grad()
            losses.loss.backward()
            self._split.sum_gradients([self.term.freq])
            self.optimizer.step()
            self.term.limit_lengths()
        assert losses.matching is not None
        return costs, losses.matching.detach(), hinge

    def separates(self) -> Tensor:
        """Whether it clearly tells samples from held-out rows."""
        return (self._beyond_chance() > USEFUL_SEPARATION).float()

    def _beyond_chance(self) -> Tensor:
        return self.separation - len(self._held_out) ** -0.5

    def _log_odds(self, samples: Tensor) -> Tensor:
        """Linear discriminant analysis along the witness function, which earlier batches gave.

        Its separation is that of held-out rows, since the frequencies can learn the others by
        heart. It fades as samples become like those, and with it this term's noise.
        """
        witness, of_real = self.term.witness(samples), self.term.witness(self._held_out).mean()
        centred = witness - (mean := self._mean(witness))
        deviation = self._mean(centred.square()).sqrt().clamp(min=1e-20)
        self.separation.lerp_(((mean - of_real) / deviation).clamp(-1, 1), _AVERAGING_RATE)
        return self._beyond_chance().clamp(0, _MOST_SEPARATION) * centred / deviation

    def _mean(self, values: Tensor) -> Tensor:
        return self._split.summed(values.sum()) / self._settings.batch_size
