"""A mixture as a weighted sum of waves, for points in a box of side 1 about the origin.

Each Gaussian gets a regular lattice of frequencies, as in *Equispaced Fourier representations for
efficient Gaussian process regression from a billion data points* (Greengard, Rachh and Barnett).
Its waves repeat, with a period that is longer than the box by twice the Gaussian's reach.
"""

import math
from typing import NamedTuple

import torch
from scipy.optimize import brentq
from scipy.special import chdtrc
from torch import Tensor

from .mixture import Mixture

# How many deviations of its spectrum the finest Gaussian usually needs.
_USUAL_RADIUS = 3.6
# The cells along an axis that a transform takes even where the kernel is constant.
_LEAST_CELLS = 8
# A wave is left out if its variance is below this share of what the rows leave unknown of it.
_NEGLIGIBLE = 0.02


class Lattices(NamedTuple):
    """The frequencies of all Gaussians in a row. ω and -ω are one."""

    freq: Tensor
    variances: Tensor  # of each frequency's cosine and sine
    counts: Tensor  # for each Gaussian
    reaches: Tensor  # J × d: how far beyond the box each one matters, and has not begun to repeat
    left_out: float  # the variance of all other waves


def log_cells(precisions: Tensor, radii: Tensor | float = _USUAL_RADIUS) -> Tensor:
    """Of a grid that resolves all waves, which decides a transform's time and memory."""
    bands = (precisions.diagonal(0, 1, 2).sqrt().T * radii).amax(1)
    return (bands / math.pi + _LEAST_CELLS).log().sum()


def finest_width(stretch: Tensor, most_cells: float) -> float:
    def excess(log_width: float) -> float:
        precision = (stretch / math.exp(log_width)).square().diag()
        return float(log_cells(precision[None])) - math.log(most_cells)

    return math.exp(brentq(excess, -30, 10))


def lattices_of(mixture: Mixture, rows: int, floor: float, most_cells: float) -> Lattices:
    """`floor` is the variance of an observation below which detail is of no use."""
    variances, precisions, _ = mixture
    widths = precisions.inverse().diagonal(0, 1, 2).sqrt()
    covered = (rows * (math.sqrt(2 * math.pi) * widths).clamp(max=1).prod(1)).clamp(min=1)
    radii = (2 * (variances * covered / (_NEGLIGIBLE * floor)).log().relu()).sqrt()
    bands = radii * precisions.diagonal(0, 1, 2).sqrt().norm(dim=1)
    reaches = radii.clamp(min=_USUAL_RADIUS)[:, None] * widths
    while log_cells(precisions, radii) > math.log(most_cells):
        is_finest = bands > 0.97 * bands.max()
        radii, bands = (torch.where(is_finest, 0.97 * each, each) for each in (radii, bands))
    parts = [_lattice(*each) for each in zip(precisions, radii, 1 + 2 * reaches, strict=True)]
    freq, shares = zip(*parts, strict=True)
    left_out = variances.numpy() @ chdtrc(precisions.shape[1], radii.square().numpy())
    counts = torch.tensor([len(each) for each in freq])
    weighted = torch.cat(shares) * variances.repeat_interleave(counts)
    return Lattices(torch.cat(freq), weighted, counts, reaches, float(left_out))


def _lattice(precision: Tensor, radius: Tensor, periods: Tensor) -> tuple[Tensor, Tensor]:
    """The frequencies within so many deviations, and their shares of the variance."""
    steps, dims = 2 * math.pi / periods, len(periods)
    ends = (radius * precision.diagonal().sqrt() / steps).long().tolist()
    # The first axis takes the positive half, and its frequencies are offset so that none is zero.
    axes = [torch.arange(-end if axis else 0, end + 1) for axis, end in enumerate(ends)]
    freq = torch.cartesian_prod(*axes).view(-1, dims).to(steps)
    freq[:, 0] += 0.5
    freq *= steps
    squares = (freq @ precision.inverse() * freq).sum(1)
    is_kept = squares < radius**2
    density = (squares[is_kept] / -2).exp() / ((2 * math.pi) ** dims * precision.det()).sqrt()
    return freq[is_kept], 2 * steps.prod() * density
