"""The features' Gram matrix, on which least squares and Gaussian processes rest."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from genfast._utils.tensors import require_storage, without_autocast
from genfast.backends.gram import gram, gram_gradients
from genfast.backends.protocol import Backend, Gradients, Projection, Wanted
from genfast.frequencies import Frequencies
from genfast.ops.autograd import DifferentiableOperator
from genfast.ops.operator import Results, Shapes
from genfast.ops.validation import Shape

from ._arguments import Arguments
from ._features import FEATURES


def feature_gram(
    x: Tensor, freq: Frequencies, scale: Tensor | float, *, weights: Tensor | None = None
) -> Tensor:
    """Φ(x)ᵀ diag(weights) Φ(x), of shape (2D, 2D), for `weights` of shape (...,) or None.

    The result is exactly symmetric. Its sums are compensated, so that each entry is right to about
    its last digit however many rows there are.

    Examples:
        >>> feature_gram(torch.zeros(3, 1), torch.ones(1, 1), 1.0)
        tensor([[3., 0.],
                [0., 0.]])
    """
    optional = {} if weights is None else {"weights": weights}
    args = Arguments(x=x, freq=freq, scale=scale, **optional)
    projection = args.projection()
    if weights is not None:
        weights = args.shaped("weights", x.shape[:-1], "one entry for each row of x")
        require_storage("weights", weights)
        weights = weights.reshape(projection[0].shape[0])
    return args.result(FEATURE_GRAM(*projection, weights)[0])


class _FeatureGram(DifferentiableOperator):
    name, tensors = "feature_gram", ("Tensor? weights",)

    def forward(self, backend: Backend, p: Projection, wanted: Wanted, *rest: Any) -> Results:
        return [gram(backend, p, *rest)]

    def backward(
        self, backend: Backend, p: Projection, wanted: Wanted, grad: Tensor, *rest: Any
    ) -> Gradients:
        return gram_gradients(backend, p, rest[0], grad, wanted)

    def formula(self, backend: Backend, *args: Any) -> Sequence[Tensor]:
        """Tiles are summed in place, which torch's transforms and exporters cannot follow."""
        *projection, weights = args
        (features,) = FEATURES.formula(backend, *projection, None, args[0].dtype)
        weighted = features if weights is None else features * weights[:, None]
        with without_autocast(features.device):
            return [features.t() @ weighted]

    def shapes(self, rows: int, count: int, weights: Shape | None) -> Shapes:
        return None if weights is None else (rows,), (2 * count, 2 * count)


FEATURE_GRAM = _FeatureGram()
