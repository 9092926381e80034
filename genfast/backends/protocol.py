"""What a back end provides.

Tensors arrive checked, contiguous, on one device, and all float32 or all float64. A back end
changes none of them and returns fresh contiguous tensors, unless it is given an `out`.
`wanted` has a flag for each tensor that can take a gradient, in the order x, freq, scale, then the
method's own; the result has the gradient or None in the same place.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from . import hadamard

Wanted = Sequence[bool]
Gradients = list[Tensor | None]

_LEAST_TILE_COLUMNS = 2048


class Projection(NamedTuple):
    """The phases P = (x * scale) @ freq.T, and the features Φ = [cos P | sin P] / √D."""

    x: Tensor  # N × d
    freq: Tensor  # D × d; or the flat table of hadamard.py, whose gradient is never wanted
    scale: Tensor  # d

    @property
    def hadamard_block(self) -> int:
        """0 for a dense freq."""
        return hadamard.block_size(self.x.shape[1]) if self.freq.ndim == 1 else 0

    @property
    def frequencies(self) -> int:
        block = self.hadamard_block
        return hadamard.frequency_count(self.freq, block) if block else self.freq.shape[0]

    def part(self, rows: slice, columns: slice) -> "Projection":
        """`columns` lie within D, and start where a Hadamard block does."""
        freq = (
            hadamard.part(self.freq, columns, self.hadamard_block)
            if self.hadamard_block
            else self.freq[columns]
        )
        return Projection(self.x[rows], freq, self.scale)

    def tiles(self, phases: int) -> Iterator[tuple[slice, slice]]:
        """Rows and columns of about so many phases each. With no rows there is one, empty, tile."""
        rows, columns, grain = max(self.x.shape[0], 1), self.frequencies, self.hadamard_block or 1
        width = min(columns, max(_LEAST_TILE_COLUMNS, phases // rows))
        width = (width + grain - 1) // grain * grain
        height = max(1, phases // width)
        for i in range(0, rows, height):
            for j in range(0, columns, width):
                yield slice(i, i + height), slice(j, min(j + width, columns))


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
    def refusal(
        self, device: torch.device, dtype: torch.dtype, dims: int, is_hadamard: bool = False
    ) -> str | None:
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
