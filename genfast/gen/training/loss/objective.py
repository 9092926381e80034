"""Combines the terms into a generator's loss, and trains any frequencies against it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..splits import Unsplit
from ..summary import Summary
from .grouped import GroupedMatching
from .terms import Batch, FixedMatching, Hinge, HingeAndMatching, Losses, Term
from .trained import TrainedMatching, averaging_rate

_FIRST_LR, _LAST_LR, _FREQUENCY_BETAS = 0.06, 0.02, (0.5, 0.99)
_NORM_UPDATE = 0.05


class Objective(nn.Module):
    """Each term's gradient for the samples is divided by its running norm, so none needs tuning."""

    def __init__(self, summary: Summary, split: Unsplit) -> None:
        super().__init__()
        settings, self._split = summary.settings, split.of_rows()
        trained = [TrainedMatching(summary, split, *view) for view in summary.trained_views]
        self._terms: list[Term] = [*trained]
        self._terms += [FixedMatching(summary, split, *view) for view in summary.fixed_views]
        views = len(summary.targets.embeddings) if summary.targets else 0
        self._terms += [GroupedMatching(summary, split, view) for view in range(views)]
        if not (trained or views):
            self._terms.append(HingeAndMatching(summary, split))
        elif settings.hinge_weight:
            self._terms.append(Hinge(summary, split))
        # Registered, so that checkpoints hold their state.
        self.trained: Any = nn.ModuleList(trained)
        self._frequencies: list[Tensor] = [term.freq for term in trained]
        self.is_balanced = bool(trained or summary.fixed_views or views)
        self.norms = nn.Buffer(summary.ball.center.new_zeros(len(self._terms)))
        self.optimizer = None
        if trained:
            options: Any = {"maximize": True, "fused": self.norms.device.type in ("cpu", "cuda")}
            self.optimizer = torch.optim.Adam(
                self._frequencies, _FIRST_LR, _FREQUENCY_BETAS, 1e-12, **options
            )

    def draw(self, step: int, rng: torch.Generator) -> list[Any]:
        rate = _LAST_LR + (_FIRST_LR - _LAST_LR) * averaging_rate(step)
        return [*(term.draw(step, rng) for term in self._terms), rate if self.trained else None]

    def forward(self, batch: Batch, drawn: Sequence[Any]) -> Losses:
        """One backward pass of each term serves both the samples and the frequencies."""
        if not self.is_balanced:
            return self._terms[0](batch, drawn[0])
        dtype = torch.float64 if batch.samples.dtype == torch.float64 else torch.float32
        x = batch.samples.detach().to(dtype).requires_grad_()
        direction, matchings, hinge = torch.zeros_like(x), [], None
        for term, own_draw, running in zip(self._terms, drawn[:-1], self.norms, strict=True):
            found = term(batch._replace(samples=x), own_draw)
            gradient, *others = torch.autograd.grad(found.loss, [x, *term.parameters()])
            for parameter, other in zip(term.parameters(), others, strict=True):
                parameter.grad = other
            direction += gradient * (term.weight / self._updated(running, gradient))
            if found.matching is not None:
                matchings.append(found.matching.detach())
            hinge = hinge if found.hinge is None else found.hinge
        self._train_frequencies(drawn[-1])
        return Losses((batch.samples * direction).sum(), torch.stack(matchings).sum(), hinge)

    def _updated(self, running: Tensor, gradient: Tensor) -> Tensor:
        square = self._split.summed(gradient.square().sum())
        norm = square.sqrt().to(running)
        running.copy_(torch.where(running > 0, running.lerp(norm, _NORM_UPDATE), norm))
        return running.clamp(min=torch.finfo(running.dtype).tiny ** 0.5)

    def _train_frequencies(self, rate: Tensor | float) -> None:
        if self.optimizer:
            self._split.sum_gradients(self._frequencies)
            self.optimizer.param_groups[0]["lr"] = rate
            self.optimizer.step()
            for term in self.trained:
                term.limit_lengths()
