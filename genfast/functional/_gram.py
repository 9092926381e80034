"""The features' Gram matrix, on which least squares and Gaussian processes rest."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from genfast._utils.tensors import without_autocast
from genfast.backends.gram import gram, gram_gradients
from genfast.backends.protocol import Backend, Gradients, Projection, Wanted
from genfast.frequencies import Frequencies
from genfast.ops.composite import Composite
from genfast.ops.features import FEATURES
from genfast.ops.operator import Argument, Results
from genfast.ops.shapes import Shape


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
    return FEATURE_GRAM(x, freq, scale, weights)


class _FeatureGram(Composite):
    name, mixes_precision = "feature_gram", False
    # Its matrix products are large enough as they are, and its formula holds all the features.
    batches_as_primitives = False
    further = (
        Argument("weights", "one entry for each row of x", is_optional=True, is_per_row=True),
    )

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

    def further_shapes(self, rows: Shape, count: int, weights: Shape | None) -> Sequence[Any]:
        return None if weights is None else rows, (2 * count, 2 * count)


FEATURE_GRAM = _FeatureGram()
