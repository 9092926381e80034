"""The operations whose result is the feature matrix itself."""

from typing import Any

from torch import Tensor

from genfast.frequencies import Frequencies
from genfast.ops.features import FEATURES, WAVES
from genfast.ops.groups import in_groups, is_batch
from genfast.ops.primitive import Primitive
from genfast.ops.promotion import not_a_tensor


def fourier_features(
    x: Tensor, freq: Frequencies, scale: Tensor | float, *, normalize: bool = True
) -> Tensor:
    """Φ(x), of shape (..., 2D): all the cosines, then all the sines.

    `normalize=False` leaves out the factor 1/√D. A batch of frequency matrices, (B, D, d), gives
    (B, N, 2D) for `x` of shape (N, d) or (B, N, d).

    Examples:
        >>> fourier_features(torch.zeros(1, 1), torch.ones(1, 1), 1.0)
        tensor([[1., 0.]])
    """
    op = FEATURES if normalize else WAVES
    if is_batch(freq):
        return _of_batch(op, x, freq, scale, None)
    return op(x, freq, scale, None)


def cosine_features(
    x: Tensor, freq: Frequencies, scale: Tensor | float, offsets: Tensor, *, normalize: bool = True
) -> Tensor:
    """√(2/D) cos(P + offsets), of shape (..., D), for `offsets` of shape (D,).

    With offsets uniform on [0, 2π) these are the features of scikit-learn's RBFSampler.
    `normalize=False` leaves out the factor √(2/D). A batch of frequency matrices, (B, D, d), is
    taken as by `fourier_features`, with `offsets` of shape (D,) or (B, D).

    Examples:
        >>> cosine_features(torch.zeros(1), torch.ones(2, 1), 1.0, torch.tensor([0.5, 1.0]))
        tensor([0.8776, 0.5403])
    """
    if offsets is None:
        raise not_a_tensor("offsets", offsets)
    op = FEATURES if normalize else WAVES
    if is_batch(freq):
        return _of_batch(op, x, freq, scale, offsets)
    return op(x, freq, scale, offsets)


def _of_batch(op: Primitive, x: Tensor, *args: Any) -> Tensor:
    if isinstance(x, Tensor) and x.ndim == 1:
        return in_groups(op.grouped, x[None], *args).squeeze(-2)
    return in_groups(op.grouped, x, *args)
