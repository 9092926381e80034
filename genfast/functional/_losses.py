"""Distances from the centre of a ball in feature space, and the losses that use them."""

import numbers
from collections.abc import Sequence
from typing import Any, Literal, overload

import torch
from torch import Tensor

from genfast._utils.tensors import require_storage
from genfast.backends.loss import Loss
from genfast.backends.protocol import Backend, Gradients, Projection, Wanted
from genfast.frequencies import Frequencies
from genfast.ops.composite import Composite
from genfast.ops.operator import Argument, Results
from genfast.ops.promotion import not_a_tensor, promoted, rounded
from genfast.ops.shapes import Shape, require_shape
from genfast.ops.sums import PER_FEATURE

from ._discrepancy import require_two_rows
from ._sums import count_rows


def ball_distance_sq(x: Tensor, freq: Frequencies, scale: Tensor | float, center: Tensor) -> Tensor:
    """‖Φ(x) - center‖², of shape (...,), for `center` of shape (2D,).

    It is computed as 1 + ‖center‖² - 2 Φ(x)·center, so rounding can take it just below zero.

    Examples:
        >>> ball_distance_sq(torch.ones(1, 1), torch.ones(1, 1), 1.0, torch.tensor([1.0, 0.0]))
        tensor([0.9194])
    """
    return BALL_DISTANCE_SQ(x, freq, scale, center)


def ball_hinge_loss(
    x: Tensor,
    freq: Frequencies,
    scale: Tensor | float,
    center: Tensor,
    radius_sq: Tensor | float,
    *,
    reduction: Literal["mean", "sum", "none"] = "mean",
) -> Tensor:
    """relu(‖Φ(x) - center‖² - radius_sq): its mean, its sum, or each row's, of shape (...,).

    `center` has shape (2D,), and `radius_sq` is one number. Add λ·radius_sq to the mean for the
    ball's objective. A row on the sphere has slope 0, and rows inside cost no backward work.

    Examples:
        >>> x = torch.tensor([[0.0], [torch.pi / 2]])
        >>> ball_hinge_loss(x, torch.ones(1, 1), 1.0, torch.tensor([1.0, 0.0]), 1.0)
        tensor(0.5000)
    """
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    if reduction != "none":
        mean = reduction == "mean"
        return ENCLOSING_LOSS(x, freq, scale, center, radius_sq, None, 1.0, mean, False)[0]
    ball, dtype = promoted(x=x, freq=freq, scale=scale, center=center, radius_sq=radius_sq)
    if isinstance(radius_sq := ball.pop(), Tensor):
        if radius_sq.numel() != 1:
            require_shape("radius_sq", radius_sq.shape, (), "or be one number")
        require_storage("radius_sq", radius_sq)
        radius_sq = radius_sq.reshape(1)
    # With a dimension, as the terms of a Loss have one.
    excess = BALL_DISTANCE_SQ(*ball, promoted_from=dtype).reshape(count_rows(x)) - radius_sq
    return rounded(torch.relu(excess), dtype).reshape(x.shape[:-1])


@overload
def generator_loss(
    x: Tensor, freq: Frequencies, scale: Tensor | float, center: Tensor, radius_sq: Tensor | float,
    *, target: Tensor, hinge_weight: Tensor | float = 1.0, unbiased: bool = True,
    return_terms: Literal[False] = False,
) -> Tensor: ...  # fmt: skip


@overload
def generator_loss(
    x: Tensor, freq: Frequencies, scale: Tensor | float, center: Tensor, radius_sq: Tensor | float,
    *, target: Tensor, hinge_weight: Tensor | float = 1.0, unbiased: bool = True,
    return_terms: Literal[True],
) -> tuple[Tensor, Tensor, Tensor]: ...  # fmt: skip


def generator_loss(
    x: Tensor,
    freq: Frequencies,
    scale: Tensor | float,
    center: Tensor,
    radius_sq: Tensor | float,
    *,
    target: Tensor,
    hinge_weight: Tensor | float = 1.0,
    unbiased: bool = True,
    return_terms: bool = False,
) -> Tensor | tuple[Tensor, Tensor, Tensor]:
    """hinge_weight · ball_hinge_loss + ‖m - target‖², where m is the mean embedding of `x`.

    `center` and `target`, the data's mean embedding, have shape (2D,). The loss is one number.
    `unbiased` subtracts (1 - ‖m‖²) / (N - 1), the part of the matching term that is only the
    batch's own variance; left in, it rewards a generator for collapsing.

    With `return_terms` the result is (loss, hinge, matching). The two terms are for logging: they
    are detached, and the hinge is not yet weighted.

    Examples:
        >>> data = torch.tensor([0.0, 1.0])
        >>> generator_loss(torch.ones(4, 1), torch.ones(1, 1), 1.0, data, 0.5, target=data)
        tensor(0.3171)
    """
    if target is None:
        raise not_a_tensor("target", target)
    if (unbiased := bool(unbiased)) and isinstance(x, Tensor):
        require_two_rows("x", count_rows(x))
    if isinstance(hinge_weight, (float, numbers.Real)):
        options = float(hinge_weight), True, unbiased
        terms = ENCLOSING_LOSS(x, freq, scale, center, radius_sq, target, *options)
        return terms if return_terms else terms[0]
    if not (isinstance(hinge_weight, Tensor) and hinge_weight.numel() == 1):
        raise TypeError("hinge_weight must be one number")
    # Kernels take the weight as a number, and a tensor needs its gradient.
    (*ball, target), dtype = promoted(
        x=x, freq=freq, scale=scale, center=center, radius_sq=radius_sq, target=target
    )
    matching = ENCLOSING_LOSS(*ball, target, 0.0, True, unbiased, promoted_from=dtype)[0]
    hinge = ENCLOSING_LOSS(*ball, None, 1.0, True, False, promoted_from=dtype)[0]
    require_storage("hinge_weight", hinge_weight)
    # Autograd saves a copy, whose storage nobody can free.
    loss = rounded(hinge_weight.reshape(()).clone() * hinge + matching, dtype)
    if return_terms:
        return loss, rounded(hinge.detach(), dtype), rounded(matching.detach(), dtype)
    return loss


class _BallDistanceSq(Composite):
    name, further, rowwise = "ball_distance_sq", (Argument("center", PER_FEATURE),), True

    def forward(self, backend: Backend, p: Projection, wanted: Wanted, center: Tensor) -> Results:
        return [backend.ball_distance_sq(p, center)]

    def backward(
        self, backend: Backend, p: Projection, wanted: Wanted, grad: Tensor, center: Tensor
    ) -> Gradients:
        row_weight = (-2 * grad).contiguous()[:, None]
        *grads, sums, _ = backend.contract(p, center[:, None], row_weight, [*wanted, False])
        return [*grads, None if sums is None else sums[:, 0] + 2 * grad.sum() * center]

    def further_shapes(self, rows: Shape, count: int, center: Shape) -> Sequence[Any]:
        return (2 * count,), ()


class _EnclosingLoss(Composite):
    """The total, hinge and matching terms of a Loss."""

    name, results, precomputes = "enclosing_loss", 3, True
    further = (
        Argument("center", PER_FEATURE),
        Argument("radius_sq", "or be one number"),
        Argument("target", PER_FEATURE, is_optional=True),
    )
    options = ("float hinge_weight", "bool mean", "bool unbiased")

    def forward(self, backend: Backend, p: Projection, wanted: Wanted, *rest: Any) -> Results:
        terms, grads = backend.enclosing_loss(p, Loss(*rest), wanted)
        return [*terms, *grads]

    def backward(
        self, backend: Backend, p: Projection, wanted: Wanted, grad: Tensor, *rest: Any
    ) -> Gradients:
        grads = backend.enclosing_loss(p, Loss(*rest), wanted)[1]
        return [None if g is None else g * grad for g in grads]

    def further_shapes(self, rows: Shape, count: int, *given: Shape | None) -> Sequence[Any]:
        return (2 * count,), (), None if given[2] is None else (2 * count,), ()


BALL_DISTANCE_SQ, ENCLOSING_LOSS = _BallDistanceSq(), _EnclosingLoss()
