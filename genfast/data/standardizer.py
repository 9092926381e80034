"""Maps rows to and from the standardised ones that the ball works on."""

import math
from typing import Any, Self

import torch
from torch import Tensor

from .rows import Rows

# No column spans more standard units than this. Without it, a column that is almost always zero,
# such as a pixel in a corner, would dominate every distance when it is not.
_MOST_UNITS = 8


class _ClampWithWayBack(torch.autograd.Function):
    """A clamp that passes the gradients that lead back into range, so no output sticks outside."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, low: Tensor, high: Tensor) -> Tensor:
        clamped = rows.clamp(low, high)
        ctx.save_for_backward(rows - clamped)
        return clamped

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        (excess,) = ctx.saved_tensors
        return grad.masked_fill(grad * excess.sign() < 0, 0), None, None


class Standardizer(torch.nn.Module):
    """Each column's mean, spread (0 if it is constant) and range, in the data's precision.

    Networks hold it as `units`, which is its name in saved state.
    """

    mean: Tensor
    spread: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        super().__init__()
        self.shape = shape
        for name in "mean", "spread", "low", "high":
            self.register_buffer(name, torch.zeros(math.prod(shape), dtype=dtype))

    def fit(self, rows: Rows) -> Self:
        parts = []
        for chunk in rows.chunks():
            columns = chunk.reshape(len(chunk), -1)
            share = columns.new_full(self.mean.shape, len(chunk) / len(rows))
            moments = columns.mean(0), columns.std(0, correction=0)
            parts.append(torch.stack([*columns.aminmax(dim=0), *moments, share]))
        lows, highs, means, deviations, shares = torch.stack(parts, 1)
        self.low, self.high = low, high = lows.amin(0), highs.amax(0)
        mean, span = (shares * means).sum(0), high - low
        # As shares of the span, whose squares neither overflow nor vanish.
        variance = (shares * ((deviations / span) ** 2 + ((means - mean) / span) ** 2)).sum(0)
        self.mean.copy_(torch.where(low == high, low, mean))
        spread = span * variance.sqrt().clamp(1 / _MOST_UNITS)
        self.spread.copy_(torch.where(low == high, 0, spread))
        if not (self.mean.isfinite().all() and self.spread.isfinite().all()):
            raise ValueError(f"the data's values are too large to standardise in {rows.dtype}")
        if (low == high).all():
            raise ValueError("the data needs at least two different rows")
        return self

    def share_spread(self) -> None:
        """One unit for all columns. A network that starts far from a column's narrow range would
        otherwise be judged by that column alone."""
        self.spread.fill_(self.spread.mean())

    def whole_range(self) -> tuple[Tensor, Tensor]:
        """The least value of any column, and the way from there to the greatest."""
        return self.low.min(), self.high.max() - self.low.min()

    def to_standard(self, rows: Tensor) -> Tensor:
        centered = rows.reshape(len(rows), len(self.mean)) - self.mean
        return (centered / torch.where(self.spread > 0, self.spread, 1)).float()

    def from_standard(self, standard: Tensor) -> Tensor:
        rows = standard * self.spread + self.mean
        clamp = _ClampWithWayBack.apply if self.training else torch.clamp
        rows = clamp(rows, self.low, self.high)
        return rows.reshape(len(standard), *self.shape)
