"""Sums over the feature matrix: along each row, and down each column."""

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
from genfast.ops.autograd import DifferentiableOperator
from genfast.ops.operator import Kept, Results, Shapes
from genfast.ops.validation import Shape
from genfast.ops.weights import checked_total

from ._arguments import Arguments


def feature_dot(x: Tensor, freq: Frequencies, scale: Tensor | float, weight: Tensor) -> Tensor:
    """Φ(x) @ weight: shape (...,) for `weight` of shape (2D,), and (..., k) for (2D, k).

    Examples:
        >>> feature_dot(torch.randn(5, 3), torch.randn(64, 3), 1.0, torch.randn(128, 10)).shape
        torch.Size([5, 10])
    """
    if results := FEATURE_DOT.directly((x, freq, scale, weight)):
        return results[0]
    args = Arguments(x=x, freq=freq, scale=scale, weight=weight)
    projection, weight, width = args.projection(), args.get("weight"), 2 * args.frequencies
    if weight.ndim not in (1, 2) or weight.shape[0] != width or weight.numel() == 0:
        raise ValueError(
            f"weight must have shape ({width},) or ({width}, k) with k ≥ 1, two rows for each "
            f"row of freq, not {tuple(weight.shape)}"
        )
    return args.per_row(FEATURE_DOT(*projection, weight)[0])


def cosine_dot(
    x: Tensor, freq: Frequencies, scale: Tensor | float, offsets: Tensor, weight: Tensor
) -> Tensor:
    """cosine_features(x, freq, scale, offsets) @ weight, for `weight` of shape (D, k)."""
    if results := COSINE_DOT.directly((x, freq, scale, offsets, weight)):
        return results[0]
    args = Arguments(x=x, freq=freq, scale=scale, offsets=offsets, weight=weight)
    offsets = args.shaped("offsets", (args.frequencies,), "one entry for each row of freq")
    weight = args.shaped("weight", (args.frequencies, weight.shape[-1]), "a row for each feature")
    return args.per_row(COSINE_DOT(*args.projection(), offsets, weight)[0])


def _columns(t: Tensor) -> Tensor:
    """Kernels take a vector as a matrix of one column."""
    return t if t.ndim == 2 else t.unsqueeze(1)


def _like(given: Tensor, columns: Tensor | None) -> Tensor | None:
    return columns if columns is None or given.ndim == 2 else columns.squeeze(1)


class _FeatureDot(DifferentiableOperator):
    name, tensors, rowwise, any_strides = "feature_dot", ("Tensor weight",), True, "weight"
    keeps = True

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

    def shapes(self, rows: int, count: int, weight: Shape) -> Shapes:
        return (2 * count, *weight[1:2]), (rows, *weight[1:2])


class _CosineDot(DifferentiableOperator):
    name, rowwise, any_strides = "cosine_dot", True, "weight"
    tensors = "Tensor offsets", "Tensor weight"

    def forward(self, backend: Backend, p: Projection, wanted: Wanted, *rest: Tensor) -> Results:
        offsets, weight = rest
        return contract_cosines(backend, p, offsets, weight, None, (*DOTS, False))[4:5]

    def backward(
        self, backend: Backend, p: Projection, wanted: Wanted, grad: Tensor, *rest: Tensor
    ) -> Gradients:
        (offsets, weight), asked = rest, [*wanted[:3], wanted[4], False, wanted[3]]
        grads = contract_cosines(backend, p, offsets, weight, grad.contiguous(), asked)
        return [*grads[:3], grads[5], grads[3]]

    def formula(self, backend: Backend, *args: Any) -> Sequence[Tensor]:
        """Blocks are summed in place, which torch's transforms and exporters cannot follow."""
        *projection, offsets, weight = args
        require_storage("offsets", offsets)
        require_storage("weight", weight)
        folded = (cosine_factors(offsets) * weight).flatten(0, 1)
        return FEATURE_DOT.formula(backend, *projection, folded)

    def shapes(self, rows: int, count: int, offsets: Shape, weight: Shape) -> Shapes:
        return (count,), (count, *(weight[1:2] or [1])), (rows, *weight[1:2])


def feature_sum(x: Tensor, freq: Frequencies, scale: Tensor | float, values: Tensor) -> Tensor:
    """Φ(x)ᵀ @ values: shape (2D,) for `values` of shape (...,), and (2D, k) for (..., k).

    It adds up the rows' features, each times its value, and is the transpose of `feature_dot`.

    Examples:
        >>> x, signs = torch.tensor([[1.0], [-1.0]]), torch.tensor([1.0, -1.0])
        >>> feature_sum(x, torch.ones(1, 1), 1.0, signs)
        tensor([0.0000, 1.6829])
    """
    if results := FEATURE_SUM.directly((x, freq, scale, values)):
        return results[0]
    args = Arguments(x=x, freq=freq, scale=scale, values=values)
    projection, values, leading = args.projection(), args.get("values"), x.shape[:-1]
    trailing = values.shape[len(leading) :]
    if values.shape[: len(leading)] != leading or len(trailing) > 1 or 0 in trailing:
        raise ValueError(
            f"values must have shape {tuple(leading)}, one entry for each row of x, or that shape "
            f"and a last dimension of k ≥ 1, not {tuple(values.shape)}"
        )
    require_storage("values", values)
    return args.result(
        FEATURE_SUM(*projection, values.reshape(projection[0].shape[0], *trailing))[0]
    )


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
        args = Arguments(x=x, freq=freq, scale=scale)
        return args.result(mean_of_rows(*args.projection()))
    args = Arguments(x=x, freq=freq, scale=scale, weights=weights)
    projection, given = args.projection(), weights.dtype
    weights = args.shaped("weights", x.shape[:-1], "one entry for each row of x")
    require_storage("weights", weights)
    weights = weights.reshape(projection[0].shape[0], 1)
    return args.result(FEATURE_SUM(*projection, weights)[0][:, 0] / checked_total(weights, given))


def mean_of_rows(rows: Tensor, freq: Tensor, scale: Tensor) -> Tensor:
    count = rows.shape[0]
    return FEATURE_SUM(rows, freq, scale, rows.new_ones(count))[0] / count


class _FeatureSum(DifferentiableOperator):
    """Φ.T @ row_weight."""

    name, tensors = "feature_sum", ("Tensor row_weight",)

    def forward(self, backend: Backend, p: Projection, wanted: Wanted, weight: Tensor) -> Results:
        return [_like(weight, contract(backend, p, None, _columns(weight), SUMS)[3])]

    def backward(
        self, backend: Backend, p: Projection, wanted: Wanted, grad: Tensor, weight: Tensor
    ) -> Gradients:
        asked = [*wanted[:3], False, wanted[3]]
        grads = contract(backend, p, _columns(grad.contiguous()), _columns(weight), asked)
        return [*grads[:3], _like(weight, grads[4])]

    def shapes(self, rows: int, count: int, weight: Shape) -> Shapes:
        return (rows, *weight[1:2]), (2 * count, *weight[1:2])


FEATURE_DOT, COSINE_DOT, FEATURE_SUM = _FeatureDot(), _CosineDot(), _FeatureSum()
