"""The enclosing loss and its derivatives, given each row's squared distance and the mean features.

Back ends and the trainer's ranks differ only in how they find those two. Terms have shape (1,):
without a dimension, torch's forward mode promotes a tangent to float64 on meeting a Python number.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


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
        excess = torch.relu(distances - self.radius_sq)
        return (excess.mean if self.mean else excess.sum)(0, keepdim=True), excess != 0

    def matching(self, mean: Tensor, rows: int) -> Tensor:
        assert self.target is not None
        distance = (mean - self.target).square().sum(0, keepdim=True)
        return distance.add(mean.square().sum(0, keepdim=True) - 1, alpha=self._bias(rows))

    def terms(self, hinge: Tensor, matching: Tensor | None) -> list[Tensor]:
        matching = torch.zeros_like(hinge) if matching is None else matching
        return [matching.add(hinge, alpha=self.hinge_weight), hinge, matching]

    def hinge_slope(self, rows: int) -> float:
        """The total's derivative by the distance of a row outside."""
        return self.hinge_weight / (max(rows, 1) if self.mean else 1)

    def matching_slopes(self, mean: Tensor, rows: int) -> Tensor:
        """The total's derivative by each row's features, through the matching term."""
        assert self.target is not None
        return (mean - self.target).add(mean, alpha=self._bias(rows)) * (2 / max(rows, 1))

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

    def _bias(self, rows: int) -> float:
        return 1 / (rows - 1) if self.unbiased else 0
