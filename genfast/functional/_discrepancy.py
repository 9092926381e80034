"""Distances between mean embeddings: of two samples, or of a sample and a stored embedding."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from genfast.backends.loss import MatchingTerm, own_variance
from genfast.backends.protocol import SUMS, Backend, Gradients, Projection, Wanted
from genfast.frequencies import Frequencies, as_matrix
from genfast.ops.composite import Composite
from genfast.ops.groups import Dim, broadcast, in_groups, is_batch
from genfast.ops.operator import Argument, Results
from genfast.ops.promotion import promoted, rounded
from genfast.ops.shapes import Shape, require_shape, require_width
from genfast.ops.sums import PER_FEATURE

from ._sums import in_rows, mean_of_rows


def mmd_loss(
    x: Tensor,
    y: Tensor,
    freq: Frequencies,
    scale: Tensor | float,
    *,
    unbiased: bool = True,
    dim: Dim | None = None,
) -> Tensor:
    """The squared maximum mean discrepancy between the rows of `x` and of `y`, in linear time.

    Both have shape (..., d), with any numbers of rows, and the result is one number. The biased
    estimate is the squared distance between their mean embeddings. The unbiased one leaves out
    each row's product with itself, needs two rows on each side, and can be negative.

    With `dim`, only those dimensions hold the rows, and each group has its own result: `dim=-2`
    takes (..., N, d) and (..., M, d) to (...,). The groups of x, y and `freq` broadcast.

    Examples:
        >>> mmd_loss(torch.zeros(4, 1), torch.ones(3, 1), torch.ones(1, 1), 1.0)
        tensor(0.9194)
    """
    dim = -2 if dim is None and is_batch(freq) else dim
    (x, y, freq, scale), dtype = promoted(x=x, y=y, freq=freq, scale=scale)
    x, y = _sample("x", x, freq, dim, unbiased), _sample("y", y, freq, dim, unbiased)
    broadcast({"x": x.shape[:-2], "y": y.shape[:-2]})
    target = mean_of_rows(y, freq, scale, dtype)
    loss = _matching(x, freq, scale, MatchingTerm(target, bool(unbiased)), dtype)
    if unbiased:
        loss = loss - own_variance(target, y.shape[-2])
    return rounded(loss.squeeze(-1), dtype)


def matching_loss(
    x: Tensor,
    freq: Frequencies,
    scale: Tensor | float,
    target: Tensor,
    *,
    unbiased: bool = True,
    dim: Dim | None = None,
) -> Tensor:
    """‖m - target‖², where m is the mean embedding of `x`: `mmd_loss` against a stored embedding.

    `target` has shape (2D,), and the result is one number. With `dim=-2`, x of shape (..., N, d)
    and `target` of shape (..., 2D) give each group's loss, of shape (...,), and one pass computes
    the losses with their gradients. `unbiased` subtracts (1 - ‖m‖²) / (N - 1), the part that is
    only the rows' own variance.

    Examples:
        >>> freq, data = torch.ones(1, 1), torch.ones(2, 50, 1)
        >>> target = mean_embedding(data, freq, 1.0, dim=-2)
        >>> matching_loss(torch.zeros(2, 4, 1), freq, 1.0, target, dim=-2)
        tensor([0.9194, 0.9194])
    """
    dim = -2 if dim is None and is_batch(freq) else dim
    (x, freq, scale, target), dtype = promoted(x=x, freq=freq, scale=scale, target=target)
    x = _sample("x", x, freq, dim, unbiased)
    matrix = as_matrix(freq, may_be_batch=True)
    groups = () if dim is None else target.shape[:-1]
    require_shape("target", target.shape, (*groups, 2 * matrix.count), PER_FEATURE)
    broadcast({"x": x.shape[:-2], "freq": matrix.stored.shape[:-2], "target": groups})
    loss = _matching(x, freq, scale, MatchingTerm(target, bool(unbiased)), dtype)
    return rounded(loss.squeeze(-1), dtype)


def require_two_rows(name: str, rows: int) -> None:
    if rows < 2:
        raise ValueError(
            f"the unbiased estimate needs at least 2 rows in {name}, not {rows}; "
            "pass unbiased=False"
        )


def _sample(name: str, x: Tensor, freq: Frequencies, dim: Dim | None, unbiased: bool) -> Tensor:
    require_width(name, x.shape, as_matrix(freq, may_be_batch=True).dims, "freq")
    x = in_rows(name, x, dim)
    if unbiased:
        require_two_rows(name, x.shape[-2])
    return x


def _matching(x: Tensor, freq: Any, scale: Any, term: MatchingTerm, dtype: torch.dtype) -> Tensor:
    """With a last dimension of 1, as the terms of a Loss have."""
    # One pass cannot give the gradient of what groups share, since it depends on each one's weight.
    learns = torch.is_grad_enabled() and any(
        isinstance(t, Tensor) and t.requires_grad for t in (freq, scale)
    )
    if learns or not is_batch(x):
        return term.value(mean_of_rows(x, freq, scale, dtype), x.shape[-2])
    return in_groups(MATCHING_LOSS, x, freq, scale, *term, promoted_from=dtype)[..., None]


class _MatchingLoss(Composite):
    name, takes_groups, precomputes = "matching_loss", True, True
    further = (Argument("target", PER_FEATURE, dims=1),)
    options = ("bool unbiased",)

    def plan_traced(self, args: Sequence[Any]) -> Any:
        if args[0].ndim != 3:
            raise RuntimeError(f"{self.name} needs rows for each group")
        return super().plan_traced(args)

    def forward(self, backend: Backend, p: Projection, wanted: Wanted, *rest: Any) -> Results:
        if wanted[1] or wanted[2]:
            raise RuntimeError(f"{self.name} precomputes no gradient for freq or scale")
        losses, grads = backend.matching_loss(p, rest[0], rest[1], wanted)
        return [losses, *grads]

    def backward(
        self, backend: Backend, p: Projection, wanted: Wanted, grad: Tensor, *rest: Any
    ) -> Gradients:
        term, rows, ones = MatchingTerm(*rest), p.x.shape[1], p.x.new_ones(*p.x.shape[:2], 1)
        sums = backend.contract(p, None, ones, SUMS)[3]
        assert sums is not None
        mean, grad = sums[..., 0] / rows, grad[:, None]
        weight = (term.slopes(mean, rows) * grad)[..., None]
        grads = backend.contract(p, weight, ones, [*wanted[:3], False, False])
        return [*grads[:3], 2 * grad * (term.target - mean) if wanted[3] else None]

    def further_shapes(self, rows: Shape, count: int, target: Shape) -> Sequence[Any]:
        return (2 * count,), ()


MATCHING_LOSS = _MatchingLoss()
