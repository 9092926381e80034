"""Turns the fused losses into a cost for each sample.

A bin has no gradient, so the generator learns by making costly samples less likely instead. That is
the score-function estimator.
"""

import torch
from torch import Tensor, nn

from genfast.data import WholeRow

from ...config import seed_of
from ..splits import Shard, Unsplit
from ..summary import Summary
from ..terms import Batch
from ..trained import TrainedMatching
from ..views import ScaledView
from .likelihood import X

_FREQUENCY_LR, _FREQUENCY_BETAS, _FRESHNESS = X("FLR", 0.03), (0.5, 0.99), X("FRESH", 0.03)
_MIXTURE, _MOST_FIXED_NUMBERS = (X("FS", 1.0), 2.0 * X("FS", 1.0)), 1 << 22
# Of the matching term, beside the likelihood.
MATCHING_WEIGHT = X("MW", 2.0)


class Critic(nn.Module):
    def __init__(self, summary: Summary, split: Unsplit, points: Tensor) -> None:
        """`points` are some of the data's, and give the kernel its scale."""
        super().__init__()
        settings, dims = summary.settings, points.shape[1]
        self._split, self._settings = split, settings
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
        with torch.no_grad():
            ball = self._balls[step % len(self._balls)]
            # The ball does not see a label, which comes first, and takes a strangeness of 0 last.
            own = nn.functional.pad(samples, (0, 1))[:, -ball.freq.dims :].contiguous()
            excess = (ball.distances(own) - ball.loss.radius_sq).relu()
            hinge = self._mean(excess)
            costs = MATCHING_WEIGHT * self._log_odds(samples, real)
            costs += self._settings.hinge_weight * (excess - hinge)
        with torch.set_grad_enabled(is_trained := bool(self._settings.trained_frequencies)):
            losses = self.term(Batch(samples, None, real), (None, _FRESHNESS))
        if is_trained:
            self.optimizer.zero_grad()
            losses.loss.backward()
            self._split.sum_gradients([self.term.freq])
            self.optimizer.step()
            self.term.limit_lengths()
        assert losses.matching is not None
        return costs, losses.matching.detach(), hinge

    def _log_odds(self, samples: Tensor, real: Tensor) -> Tensor:
        """Linear discriminant analysis along the witness function, which earlier batches gave.

        The odds fade as samples become like real rows, and so does this term's noise.
        """
        of_samples, of_real = self.term.witness(samples), self.term.witness(real)
        centred = of_samples - (mean := self._mean(of_samples))
        deviation = self._mean(centred.square()).sqrt().clamp(min=1e-20)
        self.separation.lerp_(((mean - self._mean(of_real)) / deviation).clamp(-1, 1), _FRESHNESS)
        if step_log := X("V", 0) and torch.rand(()) < 0.01:
            print("sep", float(self.separation))
        return self.separation.clamp(min=0) ** X("POW", 1) * centred / deviation

    def _mean(self, values: Tensor) -> Tensor:
        return self._split.summed(values.sum()) / self._settings.batch_size
