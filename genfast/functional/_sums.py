"""Sums over the feature matrix: along each row, and down each column."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from genfast._utils.tensors import require_storage
from genfast.backends.blocks import contract_cosines, cosine_factors
from genfast.backends.protocol import DOTS, Backend, Gradients, Projection, Wanted
from genfast.frequencies import Frequencies
from genfast.ops.composite import Composite
from genfast.ops.groups import Dim, in_groups, is_batch, with_rows_last
from genfast.ops.operator import Argument, Results
from genfast.ops.promotion import not_a_tensor, promoted, rounded
from genfast.ops.shapes import Shape, require_shape
from genfast.ops.sums import FEATURE_DOT, FEATURE_SUM, column_count

from ._weights import checked_total


def feature_dot(x: Tensor, freq: Frequencies, scale: Tensor | float, weight: Tensor) -> Tensor:
    """Φ(x) @ weight: shape (...,) for `weight` of shape (2D,), and (..., k) for (2D, k).

    `freq` may be a batch of matrices, (B, D, d), and so may `weight`, (B, 2D, k). Then `x` of shape
    (N, d) or (B, N, d) gives (B, N, k). Leading dimensions broadcast as in torch.matmul.

    Examples:
        >>> feature_dot(torch.randn(5, 3), torch.randn(64, 3), 1.0, torch.randn(128, 10)).shape
        torch.Size([5, 10])
        >>> feature_dot(torch.randn(5, 3), torch.randn(7, 64, 3), 1.0, torch.randn(7, 128, 1)).shape
        torch.Size([7, 5, 1])
    """
    if not (is_batch(freq) or is_batch(weight)):
        return FEATURE_DOT(x, freq, scale, weight)
    _require_tensors(x=x, weight=weight)
    if x.ndim == 1:
        return feature_dot(x[None], freq, scale, weight).squeeze(-1 if weight.ndim == 1 else -2)
    if weight.ndim == 1:
        return feature_dot(x, freq, scale, weight[:, None]).squeeze(-1)
    if x.ndim == 2 and not is_batch(freq) and weight.numel():
        # All the weights meet the same features, and so are further columns.
        columns = weight.movedim(-2, 0)
        dots = FEATURE_DOT(x, freq, scale, columns.flatten(1))
        return dots.unflatten(1, columns.shape[1:]).movedim(0, -2).contiguous()
    return in_groups(FEATURE_DOT.grouped, x, freq, scale, weight)


def feature_sum(
    x: Tensor, freq: Frequencies, scale: Tensor | float, values: Tensor, *, dim: Dim | None = None
) -> Tensor:
    """Φ(x)ᵀ @ values: shape (2D,) for `values` of shape (...,), and (2D, k) for (..., k).

    It adds up the rows' features, each times its value, and is the transpose of `feature_dot`.
    With `dim` it sums over those dimensions of x only, and the other leading ones stay, as groups.
    A batch of frequency matrices, (B, D, d), broadcasts against the groups, and implies dim=-2.
    `values` with fewer dimensions than x has no k, so give a matrix that groups share as (1, N, k).

    Examples:
        >>> x, signs = torch.tensor([[1.0], [-1.0]]), torch.tensor([1.0, -1.0])
        >>> feature_sum(x, torch.ones(1, 1), 1.0, signs)
        tensor([0.0000, 1.6829])
        >>> feature_sum(torch.ones(7, 5, 3), torch.ones(64, 3), 1.0, torch.ones(7, 5), dim=-2).shape
        torch.Size([7, 128])
    """
    if dim is None and not is_batch(freq):
        return FEATURE_SUM(x, freq, scale, values)
    _require_tensors(x=x, values=values)
    is_vector = values.ndim < x.ndim
    columns = values[..., None] if is_vector else values
    columns = columns[(None,) * (x.ndim - columns.ndim)]
    if dim not in (None, -2):  # Only the groups before the rows broadcast.
        require_shape("values", columns.shape[:-1], x.shape[:-1], "or that and k columns")
    x, columns = with_rows_last("x", x, -2 if dim is None else dim, columns)
    sums = in_groups(FEATURE_SUM.grouped, x, freq, scale, columns)
    return sums.squeeze(-1) if is_vector else sums


def mean_embedding(
    x: Tensor,
    freq: Frequencies,
    scale: Tensor | float,
    *,
    weights: Tensor | None = None,
    dim: Dim | None = None,
) -> Tensor:
    """The mean of Φ(x) over all leading dimensions, of shape (2D,).

    With `dim` it is the mean over those dimensions only: `dim=-2` takes x of shape (..., N, d) to
    (..., 2D). A batch of frequency matrices is taken as by `feature_sum`.

    `weights`, of shape (...,), gives Σ wΦ(x) / Σ w, as numpy.average does. Weights that add up to
    zero are refused; `feature_sum` takes those. The mean of no rows is NaN, as in torch.

    Examples:
        >>> mean_embedding(torch.tensor([[-1.0], [1.0]]), torch.ones(1, 1), 1.0)
        tensor([0.5403, 0.0000])
    """
    dim = -2 if dim is None and is_batch(freq) else dim
    if weights is None:
        (x, freq, scale), dtype = promoted(x=x, freq=freq, scale=scale)
        return rounded(mean_of_rows(in_rows("x", x, dim), freq, scale, dtype), dtype)
    (x, freq, scale, values), dtype = promoted(x=x, freq=freq, scale=scale, weights=weights)
    require_shape("weights", weights.shape, x.shape[:-1], "one entry for each row of x")
    require_storage("weights", weights)
    x, values = in_rows("x", x, dim), in_rows("weights", values[..., None], dim)
    total = checked_total(values, weights.dtype)
    return rounded(_sums(x, freq, scale, values, dtype) / total, dtype)


def count_rows(x: Tensor) -> int:
    return x.shape[0] if x.ndim == 2 else math.prod(x.shape[:-1])


def in_rows(name: str, x: Tensor, dim: Dim | None) -> Tensor:
    """x as (..., N, d), where the leading dimensions are groups. Without `dim` there are none."""
    if dim is not None:
        return with_rows_last(name, x, dim)[0]
    if x.ndim in (0, 2):  # The operator refuses the first.
        return x
    require_storage(name, x)
    return x.reshape(count_rows(x), x.shape[-1])


def mean_of_rows(x: Tensor, freq: Any, scale: Any, dtype: torch.dtype) -> Tensor:
    """Each group's, for arguments that were promoted from `dtype`."""
    return _sums(x, freq, scale, x.new_ones(*x.shape[:-1], 1), dtype) / x.shape[-2]


def _sums(x: Tensor, freq: Any, scale: Any, column: Tensor, dtype: torch.dtype) -> Tensor:
    if is_batch(x) or is_batch(freq):
        sums = in_groups(FEATURE_SUM.grouped, x, freq, scale, column, promoted_from=dtype)
    else:
        sums = FEATURE_SUM(x, freq, scale, column, promoted_from=dtype)
    return sums.squeeze(-1)


def _require_tensors(**named: object) -> None:
    for name, value in named.items():
        if not isinstance(value, Tensor):
            raise not_a_tensor(name, value)
        require_storage(name, value)


class _CosineDot(Composite):
    """cosine_features(x, freq, scale, offsets) @ weight, for FourierLinear."""

    name, rowwise, any_strides = "cosine_dot", True, "weight"
    follows_autocast = True
    further = (
        Argument("offsets", "one entry for each row of freq"),
        Argument("weight", "a row for each feature and any k ≥ 1 columns"),
    )

    def forward(self, backend: Backend, p: Projection, wanted: Wanted, *rest: Tensor) -> Results:
        offsets, weight = rest
        return contract_cosines(backend, p, offsets, weight, None, (*DOTS, False))[4:5]

    def backward(
        self, backend: Backend, p: Projection, wanted: Wanted, grad: Tensor, *rest: Tensor
    ) -> Gradients:
        (offsets, weight), needed = rest, [*wanted[:3], wanted[4], False, wanted[3]]
        grads = contract_cosines(backend, p, offsets, weight, grad.contiguous(), needed)
        return [*grads[:3], grads[5], grads[3]]

    def formula(self, backend: Backend, *args: Any) -> Sequence[Tensor]:
        """Blocks are summed in place, which torch's transforms and exporters cannot follow."""
        *projection, offsets, weight = args
        require_storage("offsets", offsets)
        require_storage("weight", weight)
        folded = (cosine_factors(offsets) * weight).flatten(0, 1)
        return FEATURE_DOT.formula(backend, *projection, folded)

    def further_shapes(
        self, rows: Shape, count: int, offsets: Shape, weight: Shape
    ) -> Sequence[Any]:
        k = column_count(weight[1:]) or (1,)
        return (count,), (count, *k), k


COSINE_DOT = _CosineDot()
