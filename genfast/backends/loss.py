"""The enclosing loss and its derivatives, given each row's squared distance and the mean features.

Back ends and the trainer's ranks differ only in how they find those two. Terms have shape (1,):
without a dimension, torch's forward mode promotes a tangent to float64 on meeting a Python number.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class MatchingTerm(NamedTuple):
    """‖mean - target‖² along the last dimension, less the rows' own variance if it is unbiased."""

    target: Tensor
    unbiased: bool

    def value(self, mean: Tensor, rows: int) -> Tensor:
        # Subtracting before squaring keeps the digits of a small discrepancy.
        distance = (mean - self.target).square().sum(-1, keepdim=True)
        return distance - own_variance(mean, rows) if self.unbiased else distance

    def slopes(self, mean: Tensor, rows: int) -> Tensor:
        """Its derivative by each row's features."""
        bias = 1 / (rows - 1) if self.unbiased else 0
        return (mean - self.target).add(mean, alpha=bias) * (2 / max(rows, 1))


def own_variance(mean: Tensor, rows: int) -> Tensor:
    """An unbiased estimate of the variance of a mean embedding, summed over its features."""
    return (1 - mean.square().sum(-1, keepdim=True)) / (rows - 1)


class Loss(NamedTuple):
    """hinge_weight · hinge + matching. Without a target the matching term is zero."""

    center: Tensor  # 2D
    radius_sq: Tensor  # no dimensions
    target: Tensor | None  # 2D
    hinge_weight: float
    mean: bool = True  # whether the hinge is averaged over rows, or summed
    unbiased: bool = True

    def hinge(self, distances: Tensor) -> tuple[Tensor, Tensor]:
        """The term, and which rows are outside. NaN counts as outside, so that it is not lost."""
        excess = torch.relu(distances - self.radius_sq[None])
        return (excess.mean if self.mean else excess.sum)(0, keepdim=True), excess != 0

    @property
    def matching(self) -> MatchingTerm:
        assert self.target is not None
        return MatchingTerm(self.target, self.unbiased)

    def terms(self, hinge: Tensor, matching: Tensor | None) -> list[Tensor]:
        matching = torch.zeros_like(hinge) if matching is None else matching
        return [matching.add(hinge, alpha=self.hinge_weight), hinge, matching]

    def hinge_slope(self, rows: int) -> float:
        """The total's derivative by the distance of a row outside."""
        return self.hinge_weight / (max(rows, 1) if self.mean else 1)

    def gradients(
        self, outside: Tensor, sums: Tensor | None, mean: Tensor | None, wanted: Sequence[bool]
    ) -> list[Tensor | None]:
        """For center, radius_sq and target. `sums` adds up the features of the rows outside."""
        slope, dtype, target = self.hinge_slope(outside.shape[0]), self.center.dtype, self.target
        count = outside.sum(dtype=dtype if sums is None else sums.dtype)
        grads = [
            2 * slope * (count * self.center.to(count) - sums) if sums is not None else None,
            -slope * count if wanted[1] else None,
            2 * (target - mean) if wanted[2] and mean is not None and target is not None else None,
        ]
        return [None if grad is None else grad.to(dtype) for grad in grads]
