"""Sums over the feature matrix: along each row, and down each column."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from genfast._utils.tensors import require_storage
from genfast.backends.blocks import (
    DOTS,
    SUMS,
    contract,
    contract_cosines,
    contract_keeping,
    cosine_factors,
)
from genfast.backends.protocol import Backend, Gradients, Projection, Wanted
from genfast.frequencies import Frequencies
from genfast.ops.fourier import FourierOperator
from genfast.ops.operator import Argument, Results
from genfast.ops.promotion import promoted, rounded
from genfast.ops.shapes import Shape, require_shape
from genfast.ops.weights import checked_total

# Where a forward pass can leave its features for the backward pass.
Kept = list[Tensor] | None

_OR_COLUMNS = "or that shape and a last dimension of k ≥ 1"


def feature_dot(x: Tensor, freq: Frequencies, scale: Tensor | float, weight: Tensor) -> Tensor:
    """Φ(x) @ weight: shape (...,) for `weight` of shape (2D,), and (..., k) for (2D, k).

    Examples:
        >>> feature_dot(torch.randn(5, 3), torch.randn(64, 3), 1.0, torch.randn(128, 10)).shape
        torch.Size([5, 10])
    """
    return FEATURE_DOT(x, freq, scale, weight)


def _column_count(trailing: Shape) -> Shape:
    """(k,) for a matrix with k ≥ 1 columns. Anything else must be a vector."""
    return tuple(trailing) if len(trailing) == 1 and trailing[0] != 0 else ()


def _columns(t: Tensor) -> Tensor:
    """Kernels take a vector as a matrix of one column."""
    return t if t.ndim == 2 else t.unsqueeze(1)


def _like(given: Tensor, columns: Tensor | None) -> Tensor | None:
    return columns if columns is None or given.ndim == 2 else columns.squeeze(1)


class _FeatureDot(FourierOperator):
    name, rowwise, any_strides, keeps = "feature_dot", True, "weight", True
    further = (Argument("weight", f"two entries for each row of freq, {_OR_COLUMNS}"),)

    def forward(
        self, backend: Backend, p: Projection, wanted: Wanted, weight: Tensor, kept: Kept = None
    ) -> Results:
        return [_like(weight, contract_keeping(backend, p, _columns(weight), None, DOTS, kept)[4])]

    def backward(
        self,
        backend: Backend,
        p: Projection,
        wanted: Wanted,
        grad: Tensor,
        weight: Tensor,
        kept: Kept = None,
    ) -> Gradients:
        columns = _columns(weight), _columns(grad.contiguous())
        grads = contract_keeping(backend, p, *columns, [*wanted, False], kept)
        return [*grads[:3], _like(weight, grads[3])]

    def further_shapes(self, rows: Shape, count: int, weight: Shape) -> Sequence[Any]:
        k = _column_count(weight[1:])
        return (2 * count, *k), k


class _CosineDot(FourierOperator):
    """cosine_features(x, freq, scale, offsets) @ weight, for FourierLinear."""

    name, rowwise, any_strides = "cosine_dot", True, "weight"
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
        k = _column_count(weight[1:]) or (1,)
        return (count,), (count, *k), k


def feature_sum(x: Tensor, freq: Frequencies, scale: Tensor | float, values: Tensor) -> Tensor:
    """Φ(x)ᵀ @ values: shape (2D,) for `values` of shape (...,), and (2D, k) for (..., k).

    It adds up the rows' features, each times its value, and is the transpose of `feature_dot`.

    Examples:
        >>> x, signs = torch.tensor([[1.0], [-1.0]]), torch.tensor([1.0, -1.0])
        >>> feature_sum(x, torch.ones(1, 1), 1.0, signs)
        tensor([0.0000, 1.6829])
    """
    return FEATURE_SUM(x, freq, scale, values)


def mean_embedding(
    x: Tensor, freq: Frequencies, scale: Tensor | float, *, weights: Tensor | None = None
) -> Tensor:
    """The mean of Φ(x) over all leading dimensions, of shape (2D,).

    `weights`, of shape (...,), gives Σ wΦ(x) / Σ w, as numpy.average does. Weights that add up to
    zero are refused; `feature_sum` takes those. The mean of no rows is NaN, as in torch.

    Examples:
        >>> mean_embedding(torch.tensor([[-1.0], [1.0]]), torch.ones(1, 1), 1.0)
        tensor([0.5403, 0.0000])
    """
    if weights is None:
        projection, dtype = promoted(x=x, freq=freq, scale=scale)
        return rounded(mean_of_rows(*projection), dtype)
    (*projection, values), dtype = promoted(x=x, freq=freq, scale=scale, weights=weights)
    require_shape("weights", weights.shape, x.shape[:-1], "one entry for each row of x")
    require_storage("weights", weights)
    total = checked_total(values.reshape(count_rows(x), 1), weights.dtype)
    return rounded(FEATURE_SUM(*projection, values) / total, dtype)


def count_rows(x: Tensor) -> int:
    return x.shape[0] if x.ndim == 2 else math.prod(x.shape[:-1])


def mean_of_rows(x: Tensor, freq: Frequencies, scale: Tensor | float) -> Tensor:
    """For arguments in the working precision."""
    return FEATURE_SUM(x, freq, scale, x.new_ones(tuple(x.shape)[:-1])) / count_rows(x)


class _FeatureSum(FourierOperator):
    """Φ.T @ values."""

    name = "feature_sum"
    further = (
        Argument(
            "values",
            f"one entry for each row of x, {_OR_COLUMNS}",
            is_per_row=True,
            schema_name="row_weight",
        ),
    )

    def forward(self, backend: Backend, p: Projection, wanted: Wanted, weight: Tensor) -> Results:
        return [_like(weight, contract(backend, p, None, _columns(weight), SUMS)[3])]

    def backward(
        self, backend: Backend, p: Projection, wanted: Wanted, grad: Tensor, weight: Tensor
    ) -> Gradients:
        needed = [*wanted[:3], False, wanted[3]]
        grads = contract(backend, p, _columns(grad.contiguous()), _columns(weight), needed)
        return [*grads[:3], _like(weight, grads[4])]

    def further_shapes(self, rows: Shape, count: int, weight: Shape) -> Sequence[Any]:
        k = _column_count(weight[len(rows) :])
        return (*rows, *k), (2 * count, *k)


FEATURE_DOT, COSINE_DOT, FEATURE_SUM = _FeatureDot(), _CosineDot(), _FeatureSum()
