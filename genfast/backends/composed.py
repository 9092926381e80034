"""The ball's distances and losses, built from a back end's `contract` with no host
synchronisation. They are the reference's; the other back ends fuse them."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from .protocol import Gradients, Loss, Projection, Wanted


class ComposedLosses(ABC):
    @abstractmethod
    def contract(
        self, p: Projection, weight: Tensor | None, row_weight: Tensor | None, wanted: Wanted
    ) -> Gradients: ...

    def ball_distance_sq(self, p: Projection, center: Tensor) -> Tensor:
        return self._distances_and_mean(p, center, with_mean=False)[0]

    def enclosing_loss(
        self, p: Projection, loss: Loss, wanted: Wanted
    ) -> tuple[list[Tensor], Gradients]:
        rows = p.x.shape[0]
        distances, mean = self._distances_and_mean(p, loss.center, loss.target is not None)
        excess = torch.relu(distances - loss.radius_sq)
        # The terms keep a dimension until the end: without one, torch's forward mode promotes a
        # tangent to float64 on meeting a Python number.
        hinge = excess.sum(0, keepdim=True) / (rows if loss.mean else 1)
        matching, gap = torch.zeros_like(hinge), None
        bias = 1 / (rows - 1) if loss.unbiased else 0
        if mean is not None and loss.target is not None:
            gap = mean - loss.target
            matching = gap.square().sum() - bias * (1 - mean.square().sum(0, keepdim=True))
        terms = [t.sum() for t in (loss.hinge_weight * hinge + matching, hinge, matching)]
        if not any(wanted):
            return terms, [None] * 6

        # NaN counts as outside, so that the hinge does not swallow it.
        outside = (excess != 0).to(excess.dtype)
        slope = loss.hinge_weight / (max(rows, 1) if loss.mean else 1)
        weight, row_weight = [-2 * slope * loss.center], [outside]
        if mean is not None and gap is not None:
            weight.append((gap + bias * mean) * (2 / max(rows, 1)))
            row_weight.append(torch.ones_like(outside))
        *grads, sums, _ = self.contract(
            p, torch.stack(weight, 1), torch.stack(row_weight, 1), [*wanted[:4], False]
        )
        count = outside.sum()
        return terms, [
            *grads,
            None if sums is None else 2 * slope * (count * loss.center - sums[:, 0]),
            -slope * count if wanted[4] else None,
            -2 * gap if wanted[5] and gap is not None else None,
        ]

    def _distances_and_mean(
        self, p: Projection, center: Tensor, with_mean: bool
    ) -> tuple[Tensor, Tensor | None]:
        rows = p.x.shape[0]
        ones = p.x.new_ones(rows, 1) if with_mean else None
        *_, sums, dots = self.contract(p, center[:, None], ones, [False] * 3 + [with_mean, True])
        assert dots is not None
        # Every row would share a rounding of 1 + ‖c‖², so a small hinge could not average it out.
        wide = dots.dtype if dots.is_mps else torch.float64
        shared = 1 + center.to(wide).square().sum(0, keepdim=True)
        distances = (shared - 2 * dots[:, 0]).to(dots.dtype)
        return distances, None if sums is None else sums[:, 0] / rows
