"""What a back end provides.

Tensors arrive checked by ops/validation.py, contiguous, on one device, and all float32 or all
float64. A back end changes none of them and returns fresh contiguous tensors, unless it has `out`.
`wanted` has a flag for each tensor that can take a gradient, in the order x, freq, scale, then the
method's own; the result has the gradient or None in the same place.

`features`, `features_backward` and `contract` also take G groups. Then x, a dense freq or both have
G as a first dimension, and one that has not is shared, and gets the sum of the groups' gradients.
`scale` is always shared, and `offsets` are if freq is. Every other tensor has G first.
"""

import math
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from genfast.frequencies import FrequencyMatrix, from_stored

from .loss import Loss, MatchingTerm

Wanted = Sequence[bool]
Gradients = list[Tensor | None]
# Where a forward pass may leave phases or features, which spare its backward pass a projection.
# The results have the same bits without them.
Kept = dict[object, Tensor] | None

# What `contract` is asked for in a forward pass.
SUMS, DOTS = (False, False, False, True, False), (False, False, False, False, True)

_LEAST_TILE_COLUMNS = 2048


class Projection(NamedTuple):
    """The phases P = (x * scale) @ freq.T, and the features Φ = [cos P | sin P] / √D."""

    x: Tensor  # N × d
    freq: Tensor  # as `matrix` stores it; only a dense one's gradient is ever wanted
    scale: Tensor  # d

    @property
    def matrix(self) -> FrequencyMatrix:
        return from_stored(self.freq, self.x.shape[-1])

    @property
    def frequencies(self) -> int:
        # The usual answer is quicker to see than the matrix is to make.
        stored = self.freq.shape
        return stored[0] if len(stored) == 2 and type(stored[0]) is int else self.matrix.count

    @property
    def groups(self) -> tuple[int, ...]:
        """(G,), or () without groups."""
        return tuple(self.x.shape)[:-2] or tuple(self.freq.shape)[:-2]

    def gradients(self, scaled: Tensor | None, freq: Tensor | None, wanted: Wanted) -> Gradients:
        """For x, freq and scale, from the gradients of x * scale and of freq."""
        if scaled is None:
            return [None, freq, None]
        x = scaled * self.scale if wanted[0] else None
        return [x, freq, (scaled * self.x).sum_to_size(self.scale.shape) if wanted[2] else None]

    def tiles(self, phases: int, most_columns: int = sys.maxsize) -> Iterator[tuple[slice, slice]]:
        """Rows and columns of about so many phases over all groups. With no rows there is one."""
        rows, columns, block = max(self.x.shape[-2], 1), self.frequencies, self.matrix.block
        phases //= max(1, math.prod(self.groups))
        width = min(columns, most_columns, max(_LEAST_TILE_COLUMNS, phases // rows))
        width = (width + block - 1) // block * block
        height = max(1, phases // width)
        for i in range(0, rows, height):
            for j in range(0, columns, width):
                yield slice(i, i + height), slice(j, min(j + width, columns))


class Planes(NamedTuple):
    """B sets of k planes. A row is on the positive side where row @ normal + offset ≥ 0."""

    normals: Tensor  # B × k × d
    offsets: Tensor  # B × k


class Backend(Protocol):
    """The methods that have a body are made of `contract`. A back end may have a faster way."""

    # A half-precision type, to which it may round the operands of matrix products, where the
    # hardware gains by that. Phases, cosines, sums and results are float32 all the same.
    half: torch.dtype | None = None

    def refusal(self, device: torch.device, dtype: torch.dtype, dims: int, kind: str) -> str | None:
        """Why it cannot run on such tensors, of width d and with this kind of frequencies."""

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

    def prefers_blocks(self, p: Projection, rank: int, wanted: Wanted) -> bool:
        """Whether blocks of its features and torch's matrix product beat `contract`, for this k."""
        return False

    def matching_loss(
        self, p: Projection, target: Tensor, unbiased: bool, wanted: Wanted
    ) -> tuple[Tensor, Gradients]:
        """Each group's matching term, for x (G × N × d) and `target` (G × 2D); and its gradients.

        Only those of x and target may be wanted, since only they can be told apart by group.
        """
        rows, ones = p.x.shape[1], p.x.new_ones(*p.x.shape[:2], 1)
        sums = self.contract(p, None, ones, SUMS)[3]
        assert sums is not None
        mean, term, for_x = sums[..., 0] / rows, MatchingTerm(target, unbiased), None
        if wanted[0]:
            weight = term.slopes(mean, rows)[..., None]
            for_x = self.contract(p, weight, ones, [True, False, False, False, False])[0]
        for_target = 2 * (target - mean) if wanted[3] else None
        return term.value(mean, rows)[..., 0], [for_x, None, None, for_target]

    def harmonic_means(
        self, p: Projection, harmonics: int, weight: Tensor | None, wanted: Wanted
    ) -> Gradients:
        """Gradients of Σ weight ⊙ M, for x (G × N × d), a shared dense freq, scale and weight.

        M is G × 2D × H, and holds each group's means of [cos hP | sin hP] for h = 1, ..., H.
        """
        (groups, rows, _), count = p.x.shape, p.frequencies
        multiples = torch.arange(1, harmonics + 1, dtype=p.x.dtype, device=p.x.device)[:, None]
        expanded = p._replace(freq=(p.freq[:, None] * multiples).flatten(0, 1))
        shares = p.x.new_full((groups, rows, 1), (count * harmonics) ** 0.5)
        weight = weight if weight is None else weight.flatten(1)[..., None] / max(rows, 1)
        x, freq, scale, means, _ = self.contract(expanded, weight, shares, [*wanted, False])
        if freq is not None:
            freq = (freq.unflatten(0, (count, harmonics)) * multiples).sum(1)
        if means is not None:
            means = means.reshape(groups, 2 * count, harmonics) / rows
        return [x, freq, scale, means]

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
        of a contiguous tensor. For one set and one matrix x, all may lack their first dimension,
        because views take longer than the kernel does for a few rows.
        """


class ConvertsHalves:
    """A back end whose kernels load and store float16 and bfloat16, and compute in float32.

    The `grad` of `features_backward`, and the `x` and `out` of `signs`, may have such a type.
    """

    def features(
        self, p: Projection, offsets: Tensor | None, norm: float, dtype: torch.dtype | None = None
    ) -> Tensor:
        raise NotImplementedError


def stacked(x: Tensor, planes: Planes, out: Tensor) -> tuple[Tensor, Planes, Tensor]:
    """The arguments of `signs`, with their first dimension."""
    if x.ndim == 3:
        return x, planes, out
    return x[None], Planes(planes.normals[None], planes.offsets[None]), out[None]


def rank_of(weight: Tensor | None, row_weight: Tensor | None) -> int:
    """k, for the arguments of `contract`."""
    given = row_weight if weight is None else weight
    assert given is not None
    return given.shape[-1]


def empty_gradients(tensors: Sequence[Tensor | None], wanted: Wanted) -> Gradients:
    """Uninitialised gradients for the wanted tensors."""
    return [
        torch.empty_like(t, memory_format=torch.contiguous_format)
        if want and t is not None
        else None
        for t, want in zip(tensors, wanted, strict=True)
    ]


def addresses(*tensors: Tensor | None) -> list[int]:
    """As the extensions take tensors."""
    return [0 if t is None else t.data_ptr() for t in tensors]
