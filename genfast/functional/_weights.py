"""The divisor of a weighted mean, which must not be zero."""

from typing import Any

import torch
from torch import Tensor

from genfast.ops import modes
from genfast.ops.library import define


def checked_total(weights: Tensor, given: torch.dtype) -> Tensor:
    """From shape (..., N, 1) to (..., 1). `given` is the type that the weights came in."""
    if modes.needs_standard_operators():
        return weights.sum(-2)
    error = max(torch.finfo(given).eps / 2, torch.finfo(weights.dtype).eps)
    # The check's result is used, so that no compiler drops it.
    return weights.sum(-2) + _ZERO_UNLESS_CANCELLING(weights.detach(), error)


def _zero_unless_cancelling(weights: Tensor, error: float) -> Tensor:
    """A custom op, because torch.compile and vmap cannot branch on a value."""
    may_wait = not (weights.is_cuda and torch.cuda.is_current_stream_capturing())
    # Each weight's own rounding could account for so small a sum.
    rounding = weights.abs().sum(-2) * error
    if weights.numel() and may_wait and (weights.sum(-2).abs() - rounding <= 0).any():
        raise ValueError(
            "the weights add up to zero, so there is no weighted mean; "
            "feature_sum(x, freq, scale, weights) gives the weighted sum"
        )
    return _zero(weights, error)


def _zero(weights: Tensor, error: float) -> Tensor:
    return weights.new_zeros(1)


def _check_each(info: Any, in_dims: Any, weights: Tensor, error: float) -> Any:
    return _ZERO_UNLESS_CANCELLING(weights.movedim(in_dims[0], 0), error), None


_ZERO_UNLESS_CANCELLING = define(
    "zero_unless_cancelling",
    "Tensor weights, float error",
    1,
    _zero_unless_cancelling,
    _zero,
    _check_each,
)
