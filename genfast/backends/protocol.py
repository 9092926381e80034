"""What a back end provides.

Tensors arrive checked, contiguous, on one device, and all float32 or all float64. A back end
changes none of them and returns fresh contiguous tensors, unless it is given an `out`.
`wanted` has a flag for each tensor that can take a gradient, in the order x, freq, scale, then the
method's own; the result has the gradient or None in the same place.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

Wanted = Sequence[bool]
Gradients = list[Tensor | None]


class Projection(NamedTuple):
    """The phases P = (x * scale) @ freq.T, and the features Φ = [cos P | sin P] / √D."""

    x: Tensor  # N × d
    freq: Tensor  # D × d
    scale: Tensor  # d


class Loss(NamedTuple):
    """hinge_weight · hinge + matching. Without a target the matching term is zero."""

    center: Tensor  # 2D
    radius_sq: Tensor  # no dimensions
    target: Tensor | None  # 2D
    hinge_weight: float
    mean: bool  # whether the hinge is averaged over rows, or summed
    unbiased: bool


class Planes(NamedTuple):
    """B sets of k planes. A row is on the positive side where row @ normal + offset ≥ 0."""

    normals: Tensor  # B × k × d
    offsets: Tensor  # B × k


class Backend(Protocol):
    def refusal(self, device: torch.device, dtype: torch.dtype, dims: int) -> str | None:
        """Why this back end cannot run on such tensors of width d, or None if it can."""

    def describe(self) -> str:
        """Its name, and what else decides which code runs."""

    def features(self, p: Projection, offsets: Tensor | None, norm: float) -> Tensor:
        """norm · [cos P | sin P], or norm · cos(P + offsets)."""

    def features_backward(
        self, p: Projection, offsets: Tensor | None, norm: float, grad: Tensor, wanted: Wanted
    ) -> Gradients:
        """Gradients of Σ grad ⊙ features, for x, freq, scale and offsets."""

    def contract(
        self, p: Projection, weight: Tensor | None, row_weight: Tensor | None, wanted: Wanted
    ) -> Gradients:
        """Gradients of Σ row_weight ⊙ (Φ @ weight), for x, freq, scale, weight and row_weight.

        `weight` is 2D × k and `row_weight` is N × k. The last two gradients are the sums
        Φ.T @ row_weight and Φ @ weight, and each needs only the other operand.
        """

    def ball_distance_sq(self, p: Projection, center: Tensor) -> Tensor:
        """1 + ‖center‖² - 2 Φ @ center."""

    def enclosing_loss(
        self, p: Projection, loss: Loss, wanted: Wanted
    ) -> tuple[list[Tensor], Gradients]:
        """The total, hinge and matching terms; and the total's gradients, for x, freq, scale,
        center, radius_sq and target."""

    def signs(self, x: Tensor, planes: Planes, out: Tensor) -> None:
        """Fills out[b] with the sides of the rows x[b % len(x)] for the planes of set b % B.

        `out` is not empty, and takes ±1, or packed bits if it is uint8. It may be the last columns
        of a contiguous tensor.
        """


def empty_gradients(tensors: Sequence[Tensor | None], wanted: Wanted) -> Gradients:
    """Uninitialised gradients for the wanted tensors."""
    return [
        torch.empty_like(t, memory_format=torch.contiguous_format)
        if want and t is not None
        else None
        for t, want in zip(tensors, wanted, strict=True)
    ]
