"""Distances from the centre of a ball in feature space, and the losses on features."""

import numbers
from typing import Any, Literal, overload

import torch
from torch import Tensor

from genfast._utils.tensors import require_storage
from genfast.backends.loss import Loss
from genfast.backends.protocol import Backend, Gradients, Projection, Wanted
from genfast.frequencies import Frequencies
from genfast.ops.autograd import DifferentiableOperator
from genfast.ops.modes import is_plain_eager
from genfast.ops.operator import Results, Shapes
from genfast.ops.validation import Shape

from ._arguments import Arguments
from ._sums import mean_of_rows


def ball_distance_sq(x: Tensor, freq: Frequencies, scale: Tensor | float, center: Tensor) -> Tensor:
    """‖Φ(x) - center‖², of shape (...,), for `center` of shape (2D,).

    It is computed as 1 + ‖center‖² - 2 Φ(x)·center, so rounding can take it just below zero.

    Examples:
        >>> ball_distance_sq(torch.ones(1, 1), torch.ones(1, 1), 1.0, torch.tensor([1.0, 0.0]))
        tensor([0.9194])
    """
    if results := BALL_DISTANCE_SQ.directly((x, freq, scale, center)):
        return results[0]
    args = Arguments(x=x, freq=freq, scale=scale, center=center)
    return args.per_row(BALL_DISTANCE_SQ(*args.projection(), args.per_feature("center"))[0])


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
    given, options = (x, freq, scale, center, radius_sq), (1.0, reduction == "mean", False)
    if reduction != "none" and (terms := ENCLOSING_LOSS.directly(given, *options)):
        return terms[0]
    args = Arguments(x=x, freq=freq, scale=scale, center=center, radius_sq=radius_sq)
    inputs = *args.projection(), args.per_feature("center")
    if reduction == "none":
        require_storage("radius_sq", args.get("radius_sq"))
        return args.per_row(torch.relu(BALL_DISTANCE_SQ(*inputs)[0] - args.radius_sq()[None]))
    terms = ENCLOSING_LOSS(*inputs, args.radius_sq(), None, *options)
    return args.result(terms[0])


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
    if type(hinge_weight) is float and is_plain_eager() and _has_two_rows(x):
        given = x, freq, scale, center, radius_sq, target
        if found := ENCLOSING_LOSS.directly(given, hinge_weight, True, bool(unbiased)):
            return tuple(found) if return_terms else found[0]
    args = Arguments(x=x, freq=freq, scale=scale, center=center, radius_sq=radius_sq, target=target)
    inputs = *args.projection(), args.per_feature("center"), args.radius_sq()
    target = args.per_feature("target")
    if unbiased:
        _require_two_rows("x", inputs[0])
    if isinstance(hinge_weight, (float, numbers.Real)):
        terms = ENCLOSING_LOSS(*inputs, target, float(hinge_weight), True, bool(unbiased))
    elif isinstance(hinge_weight, Tensor) and hinge_weight.numel() == 1:
        require_storage("hinge_weight", hinge_weight)
        # Kernels take the weight as a number, and a tensor needs its gradient. Autograd saves a
        # copy of it, whose storage nobody can free.
        matching = ENCLOSING_LOSS(*inputs, target, 0.0, True, bool(unbiased))[0]
        hinge = ENCLOSING_LOSS(*inputs, None, 1.0, True, False)[0]
        terms = (
            hinge_weight.reshape(()).clone() * hinge + matching,
            hinge.detach(),
            matching.detach(),
        )
    else:
        raise TypeError("hinge_weight must be one number")
    if return_terms:
        return args.result(terms[0]), args.result(terms[1]), args.result(terms[2])
    return args.result(terms[0])


def mmd_loss(
    x: Tensor, y: Tensor, freq: Frequencies, scale: Tensor | float, *, unbiased: bool = True
) -> Tensor:
    """The squared maximum mean discrepancy between the rows of `x` and of `y`, in linear time.

    Both have shape (..., d), with any numbers of rows, and the result is one number. The biased
    estimate is the squared distance between their mean embeddings. The unbiased one leaves out
    each row's product with itself, needs two rows on each side, and can be negative.

    Examples:
        >>> mmd_loss(torch.zeros(4, 1), torch.ones(3, 1), torch.ones(1, 1), 1.0)
        tensor(0.9194)
    """
    args = Arguments(x=x, y=y, freq=freq, scale=scale)
    (x, *waves), y = args.projection("x"), args.projection("y")[0]
    if unbiased:
        _require_two_rows("x", x)
        _require_two_rows("y", y)
    mean_x, mean_y = mean_of_rows(x, *waves), mean_of_rows(y, *waves)
    # Subtracting before squaring keeps the digits of a small discrepancy.
    loss = (mean_x - mean_y).square().sum(0, keepdim=True)
    if unbiased:
        for rows, mean in (x, mean_x), (y, mean_y):
            loss = loss - (1 - mean.square().sum(0, keepdim=True)) / (rows.shape[0] - 1)
    return args.result(loss.squeeze(0))


def _has_two_rows(x: object) -> bool:
    return isinstance(x, Tensor) and x.ndim > 1 and x.shape[0] > 1


def _require_two_rows(name: str, rows: Tensor) -> None:
    if rows.shape[0] < 2:
        raise ValueError(
            f"the unbiased estimate needs at least 2 rows in {name}, not {rows.shape[0]}; "
            "pass unbiased=False"
        )


class _BallDistanceSq(DifferentiableOperator):
    name, tensors, rowwise = "ball_distance_sq", ("Tensor center",), True

    def forward(self, backend: Backend, p: Projection, wanted: Wanted, center: Tensor) -> Results:
        return [backend.ball_distance_sq(p, center)]

    def backward(
        self, backend: Backend, p: Projection, wanted: Wanted, grad: Tensor, center: Tensor
    ) -> Gradients:
        row_weight = (-2 * grad).contiguous()[:, None]
        *grads, sums, _ = backend.contract(p, center[:, None], row_weight, [*wanted, False])
        return [*grads, None if sums is None else sums[:, 0] + 2 * grad.sum() * center]

    def shapes(self, rows: int, count: int, center: Shape) -> Shapes:
        return (2 * count,), (rows,)


class _EnclosingLoss(DifferentiableOperator):
    """The total, hinge and matching terms of a Loss."""

    name, results, precomputes = "enclosing_loss", 3, True
    tensors = ("Tensor center", "Tensor radius_sq", "Tensor? target")
    options = ("float hinge_weight", "bool mean", "bool unbiased")

    def forward(self, backend: Backend, p: Projection, wanted: Wanted, *rest: Any) -> Results:
        terms, grads = backend.enclosing_loss(p, Loss(*rest), wanted)
        return [*terms, *grads]

    def backward(
        self, backend: Backend, p: Projection, wanted: Wanted, grad: Tensor, *rest: Any
    ) -> Gradients:
        grads = backend.enclosing_loss(p, Loss(*rest), wanted)[1]
        return [None if g is None else g.mul_(grad) for g in grads]

    def shapes(self, rows: int, count: int, *given: Shape | None) -> Shapes:
        return (2 * count,), (), None if given[2] is None else (2 * count,), ()


BALL_DISTANCE_SQ, ENCLOSING_LOSS = _BallDistanceSq(), _EnclosingLoss()
