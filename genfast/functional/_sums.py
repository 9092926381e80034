"""Sums over the feature matrix: along each row, and down each column."""

from torch import Tensor

from genfast._utils.tensors import require_storage
from genfast.backends.protocol import Backend, Gradients, Projection, Wanted
from genfast.frequencies import Frequencies
from genfast.ops.autograd import DifferentiableOperator
from genfast.ops.operator import Results, Shapes
from genfast.ops.weights import checked_total

from ._arguments import Arguments


def feature_dot(x: Tensor, freq: Frequencies, scale: Tensor | float, weight: Tensor) -> Tensor:
    """Φ(x) @ weight: shape (...,) for `weight` of shape (2D,), and (..., k) for (2D, k).

    Examples:
        >>> feature_dot(torch.randn(5, 3), torch.randn(64, 3), 1.0, torch.randn(128, 10)).shape
        torch.Size([5, 10])
    """
    args = Arguments(x=x, freq=freq, scale=scale, weight=weight)
    projection, weight, width = args.projection(), args.get("weight"), 2 * args.frequencies
    if weight.ndim not in (1, 2) or weight.shape[0] != width or weight.numel() == 0:
        raise ValueError(
            f"weight must have shape ({width},) or ({width}, k) with k ≥ 1, two rows for each "
            f"row of freq, not {tuple(weight.shape)}"
        )
    dots = FEATURE_DOT(*projection, weight if weight.ndim == 2 else weight[:, None])[0]
    return args.per_row(dots if weight.ndim == 2 else dots.squeeze(-1))


class _FeatureDot(DifferentiableOperator):
    name, tensors, rowwise = "feature_dot", ("Tensor weight",), True

    def forward(self, backend: Backend, p: Projection, wanted: Wanted, weight: Tensor) -> Results:
        return backend.contract(p, weight, None, [False, False, False, False, True])[4:]

    def backward(
        self, backend: Backend, p: Projection, wanted: Wanted, grad: Tensor, weight: Tensor
    ) -> Gradients:
        return backend.contract(p, weight, grad.contiguous(), [*wanted, False])[:4]

    def shapes(self, rows: int, count: int, weight: Tensor) -> Shapes:
        return (2 * count, weight.shape[-1]), (rows, weight.shape[-1])


def feature_sum(x: Tensor, freq: Frequencies, scale: Tensor | float, values: Tensor) -> Tensor:
    """Φ(x)ᵀ @ values: shape (2D,) for `values` of shape (...,), and (2D, k) for (..., k).

    It adds up the rows' features, each times its value, and is the transpose of `feature_dot`.

    Examples:
        >>> x, signs = torch.tensor([[1.0], [-1.0]]), torch.tensor([1.0, -1.0])
        >>> feature_sum(x, torch.ones(1, 1), 1.0, signs)
        tensor([0.0000, 1.6829])
    """
    args = Arguments(x=x, freq=freq, scale=scale, values=values)
    projection, values, leading = args.projection(), args.get("values"), x.shape[:-1]
    trailing = values.shape[len(leading) :]
    if values.shape[: len(leading)] != leading or len(trailing) > 1 or 0 in trailing:
        raise ValueError(
            f"values must have shape {tuple(leading)}, one entry for each row of x, or that shape "
            f"and a last dimension of k ≥ 1, not {tuple(values.shape)}"
        )
    require_storage("values", values)
    columns = values.reshape(projection[0].shape[0], trailing[0] if trailing else 1)
    sums = FEATURE_SUM(*projection, columns)[0]
    return args.result(sums if trailing else sums[:, 0])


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
    return FEATURE_SUM(rows, freq, scale, rows.new_ones(count, 1))[0][:, 0] / count


class _FeatureSum(DifferentiableOperator):
    """Φ.T @ row_weight."""

    name, tensors = "feature_sum", ("Tensor row_weight",)

    def forward(self, backend: Backend, p: Projection, wanted: Wanted, weight: Tensor) -> Results:
        return backend.contract(p, None, weight, [False, False, False, True, False])[3:4]

    def backward(
        self, backend: Backend, p: Projection, wanted: Wanted, grad: Tensor, weight: Tensor
    ) -> Gradients:
        grads = backend.contract(p, grad.contiguous(), weight, [*wanted[:3], False, wanted[3]])
        return [*grads[:3], grads[4]]

    def shapes(self, rows: int, count: int, weight: Tensor) -> Shapes:
        return (rows, weight.shape[-1]), (2 * count, weight.shape[-1])


FEATURE_DOT, FEATURE_SUM = _FeatureDot(), _FeatureSum()
