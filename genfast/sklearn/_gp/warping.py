"""Each column's warping, which rises in straight segments between quantiles of its values."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .rows import Array

SEGMENTS = 24
# How far rounding can spread a constant, relative to it, in float32 and in float64.
_SINGLE_ROUNDING, _DOUBLE_ROUNDING = 2e-6, 1e-13
# What rounding leaves of a difference that should be zero is so small, and has so few bits.
_LARGEST_REMAINDER, _REMAINDER_BITS = 1e-6, 16
# So many stay in a processor's cache.
_COLUMNS_AT_ONCE = 16


def knots_of(x: Array, device: torch.device) -> Tensor:
    """d × (segments + 1) quantiles of each column's distinct values, closer in the tails."""
    levels = quantile_levels().numpy()
    distinct = (np.unique(column).astype(np.float64) for column in x.T)
    columns = (values[:1] if _is_rounded_constant(values) else values for values in distinct)
    knots = [values[(levels * (len(values) - 1)).round().astype(int)] for values in columns]
    return torch.from_numpy(np.stack(knots)).to(device)


def _is_rounded_constant(values: Array) -> bool:
    """Whether sorted values differ only in their last few bits. Whole numbers are exact."""
    size, fractions = np.abs(values).max(), np.frexp(values)[0]

    def fit_in(bits: int) -> bool:
        return not (np.ldexp(fractions, bits) % 1).any()

    if size < 2**53 and not (values % 1).any():
        return False
    if size < _LARGEST_REMAINDER and fit_in(_REMAINDER_BITS):
        return True
    rounding = _SINGLE_ROUNDING if fit_in(24) else _DOUBLE_ROUNDING
    return bool(values[-1] <= values[0] + rounding * size)


def quantile_levels() -> Tensor:
    angles = torch.linspace(0, math.pi, SEGMENTS + 1, dtype=torch.float64, device="cpu")
    return (1 - angles.cos()) / 2


def positions(cells: Tensor, knots: Tensor) -> Tensor:
    """Each cell's place among its column's knots: a segment's number, plus the share of it."""
    inside = cells.T.contiguous().clamp(knots[:, :1], knots[:, -1:])
    # Equal knots leave empty segments, which no cell may fall in.
    last = torch.searchsorted(knots, knots[:, -1:].contiguous())
    end = torch.searchsorted(knots, inside, right=True).minimum(last).clamp(min=1)
    low, high = knots.gather(1, end - 1), knots.gather(1, end)
    return (end - 1 + (inside - low) / (high - low).where(high > low, 1)).T.contiguous()


def warped(positions: Tensor, table: Tensor) -> Tensor:
    """`table` has the value at each knot. Only one of the two can get a gradient."""
    if table.requires_grad:
        return _Warped.apply(positions, table)
    return interpolated(positions, table)


def interpolated(positions: Tensor, table: Tensor) -> Tensor:
    segment = positions.detach().floor().clamp(0, table.shape[1] - 2)
    values, index = table.T.contiguous(), segment.long()
    return values.gather(0, index) + values.diff(dim=0).gather(0, index) * (positions - segment)


class _Warped(torch.autograd.Function):
    """Its gradient repeats. On a GPU, that of `gather` adds in any order."""

    @staticmethod
    def forward(ctx: Any, positions: Tensor, table: Tensor) -> Tensor:
        ctx.save_for_backward(positions)
        return interpolated(positions, table)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        places, pulls = ctx.saved_tensors[0].T.contiguous(), gradient.T.contiguous()
        starts = torch.arange(-1, SEGMENTS + 1).to(places)[:, None]
        # A point is the first knot's value, plus the share of each segment that lies below it.
        parts = zip(places.split(_COLUMNS_AT_ONCE), pulls.split(_COLUMNS_AT_ONCE), strict=True)
        sums = [(t[:, None] - starts).clamp_(0, 1).mul_(pull[:, None]).sum(2) for t, pull in parts]
        return None, -torch.cat(sums).diff()
