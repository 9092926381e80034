"""Fused operations on random Fourier features, and sign projections.

With `x` of shape (..., d), `freq` of shape (D, d), and `scale` one number or d of them::

    P    = (x * scale) @ freq.T
    Φ(x) = [cos P | sin P] / √D

For standard normal `freq`, Φ(x)·Φ(y) ≈ exp(-½ ‖scale * (x - y)‖²).
A genfast.HadamardFrequencies may take freq's place.

No function holds an N × D matrix unless that is its result. Every tensor argument gets its
gradient. Results other than signs have the promoted type of the arguments; half-precision arguments
are computed in float32, and autocast changes nothing.
"""

import numbers
from typing import Literal, overload

import torch
from torch import Tensor

from . import _signs, ops
from ._arguments import Arguments
from ._hadamard import Frequencies

__all__ = [
    "ball_distance_sq",
    "ball_hinge_loss",
    "cosine_features",
    "feature_dot",
    "fourier_features",
    "generator_loss",
    "mean_embedding",
    "mmd_loss",
    "sign_projection",
]


def fourier_features(
    x: Tensor, freq: Frequencies, scale: Tensor | float, *, normalize: bool = True
) -> Tensor:
    """Φ(x), of shape (..., 2D): all the cosines, then all the sines.

    `normalize=False` leaves out the factor 1/√D.

    >>> fourier_features(torch.zeros(1, 1), torch.ones(1, 1), 1.0)
    tensor([[1., 0.]])
    """
    args = Arguments(x=x, freq=freq, scale=scale)
    op = ops.FEATURES if normalize else ops.WAVES
    return _with_leading(op(*args.projection(), None, args.dtype)[0], x)


def cosine_features(
    x: Tensor, freq: Frequencies, scale: Tensor | float, offsets: Tensor, *, normalize: bool = True
) -> Tensor:
    """√(2/D) cos(P + offsets), of shape (..., D), for `offsets` of shape (D,).

    With offsets uniform on [0, 2π) these are the features of scikit-learn's RBFSampler.
    `normalize=False` leaves out the factor √(2/D).
    """
    args = Arguments(x=x, freq=freq, scale=scale, offsets=offsets)
    offsets = args.shaped("offsets", (args.frequencies,), "one entry for each row of freq")
    op = ops.FEATURES if normalize else ops.WAVES
    return _with_leading(op(*args.projection(), offsets, args.dtype)[0], x)


def feature_dot(x: Tensor, freq: Frequencies, scale: Tensor | float, weight: Tensor) -> Tensor:
    """Φ(x) @ weight: shape (...,) for `weight` of shape (2D,), and (..., k) for (2D, k)."""
    args = Arguments(x=x, freq=freq, scale=scale, weight=weight)
    dots = ops.FEATURE_DOT(*args.projection(), args.weight_matrix())[0]
    return args.result(dots.reshape(x.shape[:-1] + weight.shape[1:]))


def mean_embedding(
    x: Tensor, freq: Frequencies, scale: Tensor | float, *, weights: Tensor | None = None
) -> Tensor:
    """The mean of Φ(x) over all leading dimensions, of shape (2D,).

    `weights`, of shape (...,), gives Σ wΦ(x) / Σ w, as numpy.average does. The mean of no rows is
    NaN, as in torch.
    """
    if weights is None:
        args = Arguments(x=x, freq=freq, scale=scale)
        return args.result(_mean(*args.projection()))
    args = Arguments(x=x, freq=freq, scale=scale, weights=weights)
    projection = args.projection()
    weights = args.shaped("weights", x.shape[:-1], "one entry for each row of x").reshape(-1, 1)
    return args.result(ops.FEATURE_SUM(*projection, weights)[0][:, 0] / weights.sum())


def ball_distance_sq(x: Tensor, freq: Frequencies, scale: Tensor | float, center: Tensor) -> Tensor:
    """‖Φ(x) - center‖², of shape (...,), for `center` of shape (2D,).

    It is computed as 1 + ‖center‖² - 2 Φ(x)·center, so rounding can take it just below zero.
    """
    args = Arguments(x=x, freq=freq, scale=scale, center=center)
    distances = ops.BALL_DISTANCE_SQ(*args.projection(), args.per_feature("center"))[0]
    return args.result(_with_leading(distances, x))


def ball_hinge_loss(
    x: Tensor,
    freq: Frequencies,
    scale: Tensor | float,
    center: Tensor,
    radius_sq: Tensor | float,
    *,
    reduction: Literal["mean", "sum", "none"] = "mean",
) -> Tensor:
    """relu(‖Φ(x) - center‖² - radius_sq): its mean, its sum, or one value for each row.

    Add λ·radius_sq to the mean for the objective of the enclosing ball. A row exactly on the
    sphere has slope 0, and rows inside cost no backward work.

    >>> x = torch.tensor([[0.0], [torch.pi / 2]])
    >>> ball_hinge_loss(x, torch.ones(1, 1), 1.0, torch.tensor([1.0, 0.0]), 1.0)
    tensor(0.5000)
    """
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    args = Arguments(x=x, freq=freq, scale=scale, center=center, radius_sq=radius_sq)
    inputs = *args.projection(), args.per_feature("center")
    if reduction == "none":
        excess = torch.relu(ops.BALL_DISTANCE_SQ(*inputs)[0] - args.radius_sq())
        return args.result(_with_leading(excess, x))
    terms = ops.ENCLOSING_LOSS(*inputs, args.radius_sq(), None, 1.0, reduction == "mean", False)
    return args.result(terms[0])


@overload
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
    return_terms: Literal[False] = False,
) -> Tensor: ...


@overload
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
    return_terms: Literal[True],
) -> tuple[Tensor, Tensor, Tensor]: ...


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

    `target`, of shape (2D,), is the mean embedding of the data. `unbiased` subtracts
    (1 - ‖m‖²) / (N - 1), the part of the matching term that is only the batch's own variance;
    left in, it rewards a generator for collapsing.

    With `return_terms` the result is (loss, hinge, matching). The two terms are for logging: they
    are detached, and the hinge is not yet weighted.
    """
    args = Arguments(x=x, freq=freq, scale=scale, center=center, radius_sq=radius_sq, target=target)
    inputs = *args.projection(), args.per_feature("center"), args.radius_sq()
    target = args.per_feature("target")
    if unbiased:
        _require_two_rows("x", inputs[0])
    if isinstance(hinge_weight, numbers.Real):
        terms = ops.ENCLOSING_LOSS(*inputs, target, float(hinge_weight), True, bool(unbiased))
    elif isinstance(hinge_weight, Tensor) and hinge_weight.numel() == 1:
        # Kernels take the weight as a number, and a tensor needs its gradient.
        matching = ops.ENCLOSING_LOSS(*inputs, target, 0.0, True, bool(unbiased))[0]
        hinge = ops.ENCLOSING_LOSS(*inputs, None, 1.0, True, False)[0]
        terms = hinge_weight.reshape(()) * hinge + matching, hinge.detach(), matching.detach()
    else:
        raise TypeError("hinge_weight must be one number")
    if return_terms:
        return args.result(terms[0]), args.result(terms[1]), args.result(terms[2])
    return args.result(terms[0])


def mmd_loss(
    x: Tensor, y: Tensor, freq: Frequencies, scale: Tensor | float, *, unbiased: bool = True
) -> Tensor:
    """The squared maximum mean discrepancy between the rows of `x` and of `y`, in linear time.

    The biased estimate is the squared distance between their mean embeddings. The unbiased one
    leaves out each row's product with itself, needs two rows on each side, and can be negative.
    """
    args = Arguments(x=x, y=y, freq=freq, scale=scale)
    (x, *waves), y = args.projection("x"), args.projection("y")[0]
    if unbiased:
        _require_two_rows("x", x)
        _require_two_rows("y", y)
    mean_x, mean_y = _mean(x, *waves), _mean(y, *waves)
    # Subtracting before squaring keeps the digits of a small discrepancy.
    loss = (mean_x - mean_y).square().sum()
    if unbiased:
        for rows, mean in (x, mean_x), (y, mean_y):
            loss = loss - (1 - mean.square().sum()) / (rows.shape[0] - 1)
    return args.result(loss)


def sign_projection(
    x: Tensor, normals: Tensor, offsets: Tensor | None = None, *, packed: bool = False
) -> Tensor:
    """+1 where x @ normals.T + offsets ≥ 0 and -1 elsewhere, NaN included, in x's type.

    `normals` (k, d) and `offsets` (k,) give shape (..., k). A stack of plane sets, (B, k, d) with
    offsets (B, k) or (k,), broadcasts as in `x @ normals.mT`: x of shape (N, d) meets every set,
    and x of shape (B, N, d) has rows for each. Both give (B, N, k). The gradients are zero.

    With `packed`, the last dimension is ⌈k / 8⌉ bytes of uint8. Plane j is bit j % 8 of byte
    j // 8, set for +1, as in faiss and numpy.packbits(..., bitorder="little"). Spare bits are 0.

    >>> x, normals = torch.tensor([[2.0, -1.0]]), torch.eye(2)
    >>> sign_projection(x, normals), sign_projection(x, normals, packed=True)
    (tensor([[ 1., -1.]]), tensor([[1]], dtype=torch.uint8))
    """
    return _signs.project(x, normals, offsets, "packed" if packed else "signs")


def _mean(rows: Tensor, freq: Tensor, scale: Tensor) -> Tensor:
    count = rows.shape[0]
    return ops.FEATURE_SUM(rows, freq, scale, rows.new_ones(count, 1))[0][:, 0] / count


def _with_leading(per_row: Tensor, x: Tensor) -> Tensor:
    return per_row if x.ndim == 2 else per_row.reshape(x.shape[:-1] + per_row.shape[1:])


def _require_two_rows(name: str, rows: Tensor) -> None:
    if rows.shape[0] < 2:
        raise ValueError(
            f"the unbiased estimate needs at least 2 rows in {name}, not {rows.shape[0]}; "
            "pass unbiased=False"
        )
