"""The cost model: which points a transform should take, on which grid, and whether that pays.

It reads only shapes, extents and constants, and never a clock, so the same call gets the same plan.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from genfast.backends.protocol import Projection

from .libraries import Grid
from .points import Box, Boxes, by_column, nested_boxes, sorted_sample, typical_sizes, whole_box

# For the grids of all threads together.
GRID_BYTES = 256 << 20
_CELL_BYTES, _CACHED_CELLS = 16, 1 << 17
# A transform must be this much faster in theory, since the rates differ between processors.
_MARGIN = 1.25
# The error is then below plain PyTorch's in float32, and about 1e-12 in float64.
TOLERANCES, _LEAST_TOLERANCE = {torch.float32: 1e-7, torch.float64: 1e-12}, 1e-13
# FINUFFT's limit, in cells. An upsampling that needs a wider kernel cannot reach the tolerance.
_WIDEST_KERNEL = 16
# Beyond this, float64's rounding of a phase shows, and only the direct kernels round as torch does.
_LARGEST_PHASE = 1e9
# FINUFFT divides by each extent. Adding this to the points leaves none that is subnormal.
_NEGLIGIBLE = 1e-290
_MOST_SLABS = 64
# Extents are rounded up to so many steps in an octave, so that like calls share a search.
_STEPS_PER_OCTAVE = 8
# Smaller boxes are sought if the grid slows a transform so much.
_LEAST_SLOWDOWN_FOR_BOXES = 1.3
# A search that finds nothing must cost little, so there is none for a call that takes less than so
# many plans do. Where it could cost more than this share, only a box about all points is tried, and
# only if a small sample is promising when it is widened so much.
_LEAST_PLANS = 2.8
_MOST_SHARE_FOR_SEARCH, _SAMPLE_WIDENING = 0.07, 1.6


class Rates(NamedTuple):
    """Nanoseconds of one thread, or of a whole GPU."""

    plan: float
    transform: float
    point: float  # to prepare it
    target: float  # in addition, for each value of the kernel at a point of the smaller side
    value: float  # in each transform, for each of those values at any point
    neighbor: float  # in each transform, for each cell that a point's kernel covers
    cell: float  # in each transform, for each cell of the FFT
    gather: float  # to move a point or its value into a slab, into a box, or into sorted order
    upsamplings: tuple[float, ...]


class Job(NamedTuple):
    rows: int
    frequencies: int
    dims: int
    dtype: torch.dtype
    transforms: int
    threads: int
    rates: Rates

    def time(self, a: Any, b: Any, width: Any, cells: Any) -> Any:
        """Of one thread's piece, with so many points on its two sides."""
        rates, points, values = self.rates, a + b, self.dims * width
        targets = (points - abs(a - b)) / 2
        plan = rates.plan + rates.point * points + rates.target * values * targets
        point = rates.value * values + rates.neighbor * width**self.dims
        point = point + 2 * rates.gather * (cells > _CACHED_CELLS)
        each = rates.transform + point * points + rates.cell * cells
        # In one dimension, the kernel's spectrum takes as long as an FFT does.
        return plan + self.transforms * each + rates.cell * cells * (self.dims == 1)

    def moves(self, points: Any) -> Any:
        return self.rates.gather * (1 + self.transforms) * points


class Layout(NamedTuple):
    rows: Box
    freq: Box
    grid: Grid
    splits_rows: bool  # or else the frequencies
    pieces: int
    slab_axis: int | None  # None if the pieces are runs of points
    time: float

    def __str__(self) -> str:
        boxes = {"far rows": self.rows, "the spectrum's tail": self.freq}
        outside = " and ".join(name for name, box in boxes.items() if not box.is_whole)
        rest = outside and f", with direct kernels for {outside}"
        return f"{self.pieces} grids{rest}, in about {self.time / 1e6:.2g} ms"


class _Tilings(NamedTuple):
    """The ways to divide a transform between threads, side by side in arrays."""

    upsampling: Any
    width: Any  # of the kernel, in cells
    splits_rows: Any
    pieces: Any
    slabs: Any  # `pieces` if they are slabs, and otherwise 1


# Upsamplings, each with the width of its kernel.
_Kernels = tuple[tuple[float, int], ...]


def could_pay(job: Job, direct: float) -> bool:
    """By the shapes alone, against the direct kernels' time."""
    return max(_MARGIN * _least_time(job), _LEAST_PLANS * job.rates.plan) < direct


def best_layout(job: Job, direct: float, p: Projection) -> tuple[Layout, Tensor, Tensor] | str:
    """With the scaled rows and the frequencies, by column. Or else why there is none."""
    x, freq, scale = (each.detach() for each in p)
    with np.errstate(all="ignore"):
        samples = sorted_sample(x) * abs(scale.numpy(force=True)), sorted_sample(freq)
        # Tiny sines keep their relative accuracy in the direct kernels, so they must here too.
        typical = float(typical_sizes(samples[0]) @ typical_sizes(samples[1]))
        tolerance = TOLERANCES[job.dtype] * (typical if typical < 1 else 1)
        if tolerance < _LEAST_TOLERANCE:
            return f"a typical phase is only {typical:.1g}"
        kernels = _kernels(tolerance, job.rates.upsamplings, job.dims)
        search = job.rates.plan + job.rates.point * (job.rows + job.frequencies)
        if is_small := search > _MOST_SHARE_FOR_SEARCH * direct:
            extents = math.prod(_SAMPLE_WIDENING * (each[-1] - each[0]) for each in samples)
            if not _MARGIN * _best_tilings(job, kernels, extents)[0] < direct:
                return "a sample of the points needs too large a grid"
        points = by_column(x).mul_(scale[:, None]), by_column(freq)
        if job.dtype is torch.float64:
            points = points[0].add_(_NEGLIGIBLE), points[1].add_(_NEGLIGIBLE)
        boxes = [whole_box(each) for each in points]
        best = _fastest(job, direct, kernels, tolerance, *boxes)
        if not is_small and best.time > _LEAST_SLOWDOWN_FOR_BOXES * _least_time(job):
            best = _fastest(job, direct, kernels, tolerance, *map(nested_boxes, points, boxes))
    if math.isinf(best.time):
        return f"the points need a grid of more than {GRID_BYTES >> 20} MiB, or are not finite"
    if _MARGIN * best.time >= direct:
        return f"they should take {direct / 1e6:.2g} ms, and transforms {best.time / 1e6:.2g} ms"
    return best, *points


@functools.lru_cache(256)
def _least_time(job: Job) -> float:
    """On a grid that costs nothing."""
    few, many = sorted([job.rows, job.frequencies])
    width = _kernel_width(TOLERANCES[job.dtype], 2, job.dims)
    pieces = (many / job.threads, few), (many, few / job.threads)
    return min(job.time(a, b, width, 0) for a, b in pieces)


def _asked_for(tolerance: float, upsampling: float) -> float:
    """On the coarsest grid, the error in a box's corners is several times the others'."""
    return tolerance / 4 if upsampling < 1.5 else tolerance


def _kernel_width(tolerance: float, upsampling: float, dims: int) -> int:
    """As FINUFFT chooses it."""
    tolerance = _asked_for(tolerance, upsampling)
    decay = math.pi * math.sqrt(1 - 1 / upsampling)
    return math.ceil(math.log(0.18 * 1.4**dims / tolerance) / decay + 1)


@functools.lru_cache(16)
def _kernels(tolerance: float, upsamplings: tuple[float, ...], dims: int) -> _Kernels:
    widths = ((each, _kernel_width(tolerance, each, dims)) for each in upsamplings)
    return tuple(each for each in widths if each[1] <= _WIDEST_KERNEL)


def _fastest(
    job: Job, direct: float, kernels: _Kernels, tolerance: float, rows: Boxes, freq: Boxes
) -> Layout:
    """Of every pair of boxes, with every tiling."""
    extents = (rows.high - rows.low)[:, None] * (freq.high - freq.low)
    times, choices, cells = _best_tilings(job, kernels, extents)
    left_out = np.add.outer(rows.left_out, freq.left_out)
    reach = np.maximum(-rows.low, rows.high) @ np.maximum(-freq.low, freq.high).T
    dividing = job.rates.plan + job.moves(job.rows + job.frequencies)
    extra = direct * left_out + dividing * (left_out > 0)
    times = np.where(reach < _LARGEST_PHASE, times + extra, math.inf)

    i, j = best = divmod(int(times.argmin()), len(freq.low))
    tiling = _Tilings(*(each.item(choices[best]) for each in _tilings(kernels, job.threads)))
    is_large = bool(cells[best] > _CACHED_CELLS)
    grid = Grid(_asked_for(tolerance, tiling.upsampling), tiling.upsampling, is_large)
    axis = int(extents[best].argmax()) if tiling.slabs > 1 else None
    boxes = Box(rows.low[i], rows.high[i], not i), Box(freq.low[j], freq.high[j], not j)
    return Layout(*boxes, grid, tiling.splits_rows, tiling.pieces, axis, float(times[best]))


def _best_tilings(job: Job, kernels: _Kernels, extents: Any) -> Any:
    """The least time, that tiling's place, and the cells of its FFT. The last axis of `extents`
    has each column's extent in the rows times that in the frequencies."""
    steps = np.ceil(_STEPS_PER_OCTAVE * np.log2(np.sort(extents) + 1), dtype=float)
    return _best_for_steps(job, kernels, steps.shape, steps.tobytes())


@functools.lru_cache(256)
def _best_for_steps(job: Job, kernels: _Kernels, shape: tuple[int, ...], steps: bytes) -> Any:
    tilings, extents = _tilings(kernels, job.threads), np.frombuffer(steps).reshape(*shape, 1)
    extents = 2 ** (extents / _STEPS_PER_OCTAVE) - 1
    # FINUFFT takes 2σXS/π cells for half-widths X and S, and rounds that up to a fast size.
    density, spread = tilings.upsampling * (1.1 / (2 * math.pi)), 1
    for axis in range(job.dims):
        extent = extents[..., axis, :] / (tilings.slabs if axis == job.dims - 1 else 1)
        spread = spread * np.maximum(extent * density + tilings.width + 1, 2 * tilings.width)
    cells = spread * tilings.upsampling**job.dims

    split = np.where(tilings.splits_rows, job.rows, job.frequencies)
    other, rounds = job.rows + job.frequencies - split, np.ceil(tilings.pieces / job.threads)
    times = rounds * job.time(split / tilings.pieces, other, tilings.width, cells)
    times += job.moves(split + other * rounds) * (tilings.slabs > 1)
    # A thread holds the grid that it spreads into, a copy of that, and the FFT's finer grid.
    size = np.minimum(tilings.pieces, job.threads) * (2 * spread + cells) * _CELL_BYTES
    times = np.where(size <= GRID_BYTES, times, math.inf)
    choices = times.argmin(-1)
    return times.min(-1), choices, np.take_along_axis(cells, choices[..., None], -1)[..., 0]


@functools.cache
def _tilings(kernels: _Kernels, threads: int) -> _Tilings:
    slabs = [n for k in range(_MOST_SLABS.bit_length()) if 1 < (n := threads << k) <= _MOST_SLABS]
    divisions = [(1, 1), (threads, 1), *zip(slabs, slabs, strict=True)]
    every = [(*k, side, *d) for k in kernels for side in (True, False) for d in divisions]
    return _Tilings(*map(np.array, zip(*every, strict=True)))
