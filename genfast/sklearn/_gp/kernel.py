"""What a Gaussian process learns about its inputs: a warping and a length scale for each column."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.utils import gen_batches
from torch import Tensor, nn

from .rows import Array

SMOOTHNESS = 2.5
_SEGMENTS, _TAIL = 24, 2
# No segment starts more than e to this power longer or shorter than its column's usual one.
_MOST_STRETCH = 3.0
_FIRST_POWER = 0.7
_OCTAVES = 5
# In length scales. Farther phases would overflow.
_FARTHEST = 1e6
# The deviations of the priors: of a column's log scale from the common one, and of a segment's.
_SCALE_PRIOR, _BEND_PRIOR, _POWER_PRIOR = 1.0, 0.3, 0.5
# How far rounding can spread a constant, relative to it, in float32 and in float64.
_SINGLE_ROUNDING, _DOUBLE_ROUNDING = 2e-6, 1e-13
# What rounding leaves of a difference that should be zero is so small, and has so few bits.
_LARGEST_REMAINDER, _REMAINDER_BITS = 1e-6, 16
# So many stay in a processor's cache.
_COLUMNS_AT_ONCE = 16


def knots_of(x: Array, device: torch.device) -> Tensor:
    """d × (segments + 1) quantiles of each column's distinct values, closer in the tails."""
    levels = _levels().numpy()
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


def _levels() -> Tensor:
    angles = torch.linspace(0, math.pi, _SEGMENTS + 1, dtype=torch.float64, device="cpu")
    return (1 - angles.cos()) / 2


def _columns(x: Array, device: torch.device) -> Tensor:
    return torch.from_numpy(np.array(x.T, np.float64, order="C")).to(device)


def positions(x: Array, knots: Tensor) -> Tensor:
    """Each cell's place among its column's knots: a segment's number, plus the share of it."""
    inside = _columns(x, knots.device).clamp_(knots[:, :1], knots[:, -1:])
    # Equal knots leave empty segments, which no cell may fall in.
    last = torch.searchsorted(knots, knots[:, -1:].contiguous())
    end = torch.searchsorted(knots, inside, right=True).minimum(last).clamp(min=1)
    low, high = knots.gather(1, end - 1), knots.gather(1, end)
    return (end - 1 + ((inside - low) / (high - low)).nan_to_num(0)).T.contiguous()


def warped(positions: Tensor, table: Tensor) -> Tensor:
    """`table` has the value at each knot."""
    segment = positions.floor().clamp(0, table.shape[1] - 2)
    values, index = table.T.contiguous(), segment.long()
    return values.gather(0, index) + values.diff(dim=0).gather(0, index) * (positions - segment)


class _Warped(torch.autograd.Function):
    """`warped` with a gradient that repeats. On a GPU, that of `gather` adds in any order."""

    @staticmethod
    def forward(ctx: Any, positions: Tensor, table: Tensor) -> Tensor:
        ctx.save_for_backward(positions)
        return warped(positions, table)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        places, pulls = ctx.saved_tensors[0].T.contiguous(), gradient.T.contiguous()
        starts = torch.arange(-1, _SEGMENTS + 1).to(places)[:, None]
        # A point is the first knot's value, plus the share of each segment that lies below it.
        for_heights = places.new_empty(len(places), len(starts))
        for some in gen_batches(len(places), _COLUMNS_AT_ONCE):
            shares = (places[some, None] - starts).clamp_(0, 1)
            for_heights[some] = shares.mul_(pulls[some, None]).sum(2)
        return None, -for_heights.diff()


def matern(a: Tensor, b: Tensor) -> Tensor:
    """The kernel between two sets of points."""
    distances = torch.cdist(a, b).mul_(5**0.5)
    return (1 + distances + distances.square() / 3) * distances.neg().exp_()


def widened(freq: Tensor) -> tuple[Tensor, Tensor]:
    """Frequencies far into the spectrum's tail, and shares of the prior that keep the kernel.

    Detail that is slight beside the trend lies in that tail, where a plain draw has next to none.
    """
    octaves = 2.0 ** torch.arange(_OCTAVES, dtype=torch.float64, device=freq.device)
    wide = freq * octaves[torch.arange(len(freq), device=freq.device) * _OCTAVES // len(freq), None]
    # The spectrum is Student's t. These are the log densities of its stretched copies.
    dims, freedom = freq.shape[1], 2 * SMOOTHNESS
    squares = (wide.norm(dim=1, keepdim=True) / octaves).square()
    densities = -(freedom + dims) / 2 * (squares / freedom).log1p() - dims * octaves.log()
    shares = densities.softmax(1)[:, 0]
    return wide.to(freq), shares / shares.mean()


class Warping(NamedTuple):
    """A learned kernel's map from rows to points."""

    knots: Tensor
    table: Tensor

    @property
    def slopes(self) -> Tensor:
        """Each column's average without its tails, or 0 if it is constant."""
        return self._slopes(torch.tensor([_TAIL, _SEGMENTS - _TAIL]).expand(len(self.knots), 2))

    def _slopes(self, ends: Tensor) -> Tensor:
        """Between two knots of each column."""
        ends = ends.clamp(0, _SEGMENTS).to(self.knots.device)
        heights, widths = (each.gather(1, ends).diff()[:, 0] for each in (self.table, self.knots))
        return (heights / widths).where(widths > 0, 0)

    def parts(self, x: Array) -> tuple[Tensor, Tensor]:
        """The points in float64, and how far they lie beyond the knots, at the tail's slope."""
        cells, knots = _columns(x, self.knots.device).T, self.knots
        first = (knots == knots[:, :1]).sum(1, keepdim=True)
        last = (knots < knots[:, -1:]).sum(1, keepdim=True)
        below = self._slopes(torch.cat([first - 1, first + _TAIL], 1))
        above = self._slopes(torch.cat([last - 1 - _TAIL, last], 1))
        beyond = cells - cells.clamp(knots[:, 0], knots[:, -1])
        beyond = beyond * below.where(beyond < 0, above)
        beyond = beyond.nan_to_num_(0).clamp_(-_FARTHEST, _FARTHEST)
        points = warped(positions(x, knots), self.table) + beyond
        return points, beyond.norm(dim=1, keepdim=True)


class Kernel(nn.Module):
    """Maps `positions` to points, between which the kernel has a length scale of 1.

    A column's warping rises in straight segments. Their heights are their widths to a learned
    power, from 1 for the column as it is to 0 for nearly its ranks, times a learned factor each.
    """

    def __init__(self, knots: Tensor) -> None:
        super().__init__()
        self.knots = knots
        widths, like = knots.diff(), knots.new_zeros(len(knots), 1, dtype=torch.float32)
        logs = widths.log().where(widths > 0, math.nan)
        usual = logs.nanquantile(0.5, 1, keepdim=True, interpolation="lower")
        logs = (logs - usual).clamp(-_MOST_STRETCH, _MOST_STRETCH)
        self._log_widths, self._is_used = logs.nan_to_num().to(like), (widths > 0).to(like)
        masses = torch.gradient(_levels())[0].to(like)
        self._masses = masses / masses.sum()
        self._first_scale = max(1, int(self._is_used.any(1).sum())) ** -0.5
        self.power = nn.Parameter(like + _FIRST_POWER)
        self.bends = nn.Parameter(torch.zeros_like(self._is_used))
        self.common_scale, self.own_scales = nn.Parameter(like.new_zeros(())), nn.Parameter(like)

    @torch.no_grad()
    def restarted(self, columns: list[int], scale: float) -> "Kernel":
        """Unwarped, with this one's length scales, but `scale` to a deviation of those columns."""
        kernel = Kernel(self.knots)
        kernel.common_scale.copy_(self.common_scale)
        kernel.own_scales.copy_(self.own_scales)
        kernel.own_scales[columns] = math.log(scale / self._first_scale) - self.common_scale
        return kernel

    def table(self) -> Tensor:
        heights = (self.power * self._log_widths + self.bends).exp() * self._is_used
        # Unlike `cumsum`, a product repeats on a GPU. In float64, no setting of torch coarsens it.
        is_below = self.knots.new_ones(_SEGMENTS, _SEGMENTS + 1).triu(1)
        values = (heights.double() @ is_below).float()
        values = values - (values * self._masses).sum(1, keepdim=True)
        precision = ((values.square() * self._masses).sum(1, keepdim=True) + 1e-12).rsqrt()
        return values * (
            precision * self._first_scale * (self.common_scale + self.own_scales).exp()
        )

    def forward(self, positions: Tensor) -> Tensor:
        return _Warped.apply(positions, self.table())

    def warping(self) -> Warping:
        return Warping(self.knots, self.table().detach().double())

    def penalty(self) -> Tensor:
        """Minus the log of the prior, without which few rows would overfit."""
        bends, power = self.bends / _BEND_PRIOR, (self.power - _FIRST_POWER) / _POWER_PRIOR
        parts = bends, power, self.own_scales / _SCALE_PRIOR, self.common_scale / 2
        return torch.cat([part.flatten() for part in parts]).square().sum() / 2
