"""A learned kernel: how rows become points, how those covary, and how noisy each row is.

The kernel is a sum of three parts. A Matérn-5/2 kernel is smooth. A product of one exponential
kernel for each column is rough, and suits steps. A linear model on a basis holds the trend, each
category's own effect, and each column's own curve.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from genfast._utils.tensors import viewed
from genfast.frequencies.spectra import Sampling, Spectrum

from .rows import Array
from .warping import SEGMENTS, positions, warped

_SMOOTHNESS, _OCTAVES, _TAIL = 2.5, 5, 2
# Up to this many columns, quasi-random frequencies have the smaller kernel error.
_FEW_COLUMNS = 8
# In length scales, or in a column's ranges. Farther phases would overflow.
_FARTHEST = 1e6
# Arithmetic is slow where it underflows.
_VANISHED = 40.0
# The noise's log variance is a polynomial of this degree in each column, within these bounds.
NOISE_DEGREE, _MOST_LOG_NOISE = 3, 5.0


class Located(NamedTuple):
    points: Tensor
    basis: Tensor
    positions: Tensor
    beyond: Tensor  # N × 1: the distance from the training rows' range, in length scales


class Space(NamedTuple):
    knots: Tensor
    table: Tensor  # the warped value at each knot
    levels: Tensor  # how many categories each column has, or 0
    embedding: Tensor  # a point for each category, of all columns in turn
    # The rough kernel's share of the variance, and its rates for numbers and for categories.
    roughness: Tensor
    # The columns of `whole_basis` that are used, their means, and their weights' prior deviations.
    kept: Tensor
    means: Tensor
    scales: Tensor
    noise: Tensor  # a weight for each of `noise_features`

    @classmethod
    def of(cls, arrays: dict[str, Array], device: torch.device) -> Self:
        return cls(**{name: viewed(each).to(device) for name, each in arrays.items()})

    def arrays(self) -> dict[str, Array]:
        return {name: each.numpy(force=True) for name, each in self._asdict().items()}

    def cells(self, x: Array | Tensor) -> Tensor:
        given = x if isinstance(x, Tensor) else torch.from_numpy(np.array(x, np.float64))
        return given.to(self.knots)

    def positions(self, x: Array | Tensor) -> Tensor:
        """A category's position is its code."""
        cells = self.cells(x)
        return cells.where(self.levels > 0, positions(cells, self.knots))

    def located(self, x: Array | Tensor) -> Located:
        """Beyond the knots, a warping goes on at its tail's slope."""
        cells, knots = self.cells(x), self.knots
        first = (knots == knots[:, :1]).sum(1, keepdim=True)
        last = (knots < knots[:, -1:]).sum(1, keepdim=True)
        below = self._slopes(torch.cat([first - 1, first + _TAIL], 1))
        above = self._slopes(torch.cat([last - 1 - _TAIL, last], 1))
        outside, places = cells - cells.clamp(knots[:, 0], knots[:, -1]), self.positions(cells)
        beyond = _bounded(outside * below.where(outside < 0, above))
        points = self.points(places) + pad(beyond, (0, self.embedding.shape[1]))
        return Located(points, self.basis(places, outside), places, beyond.norm(dim=1)[:, None])

    def _one_hot(self, places: Tensor) -> Tensor:
        chosen = [(place, count) for place, count in enumerate(self.levels.tolist()) if count]
        parts = (places[:, [j]] == torch.arange(n, device=places.device) for j, n in chosen)
        return torch.cat([places[:, :0].detach(), *parts], 1)

    def points(self, places: Tensor) -> Tensor:
        """The smooth kernel has a length scale of 1 between them."""
        embedded = self._one_hot(places) @ self.embedding.to(places)
        return torch.cat([warped(places, self.table.to(places)), embedded], 1)

    def whole_basis(self, places: Tensor, outside: Tensor | float = 0.0) -> Tensor:
        """A constant, the categories, each column over its range, and a ramp for each segment."""
        spans = self.knots[:, -1] - self.knots[:, 0]
        trend = warped(places, self.knots - self.knots[:, :1]) + outside
        parts = [places.new_ones(len(places), 1), self._one_hot(places)]
        parts.append(_bounded(trend / spans.where(spans > 0, math.inf)))
        if (self.kept >= sum(part.shape[1] for part in parts)).any():
            starts = torch.arange(SEGMENTS, device=places.device)
            parts.append((places[..., None] - starts).clamp(0, 1).flatten(1))
        return torch.cat(parts, 1)

    def basis(self, places: Tensor, outside: Tensor | float = 0.0) -> Tensor:
        """Its weights have a standard normal prior."""
        return (self.whole_basis(places, outside)[:, self.kept] - self.means) * self.scales

    def trends(self) -> Tensor:
        """Which columns of the basis go on beyond the knots."""
        first = 1 + len(self.embedding)
        return (first <= self.kept) & (self.kept < first + len(self.knots))

    def noise_features(self, places: Tensor) -> Tensor:
        """A constant, the categories, and Legendre's polynomials of the positions."""
        t = (places * (2 / SEGMENTS) - 1) * (self.knots[:, -1] > self.knots[:, 0])
        polynomials = t, 1.5 * t**2, 2.5 * t**3 - 1.5 * t
        return torch.cat([t.new_ones(len(t), 1), self._one_hot(places), *polynomials], 1)

    def noise_factors(self, places: Tensor) -> Tensor:
        """Each row's noise variance, over the usual one."""
        if not (self.noise.requires_grad or self.noise.any()):
            return places.new_ones(len(places))
        return noise_factors(self.noise_features(places), self.noise)

    def covariance(self, a: Tensor, b: Tensor) -> Tensor:
        """Between two sets of points, without the basis. Only `a` gets a gradient."""
        (share, rate, category_rate), dims = self.roughness.to(a), len(self.knots)
        exponents, b = None, b.detach()
        if share:
            exponents = torch.cdist(a[:, :dims], b[:, :dims], p=1) * -rate
        if exponents is not None and len(self.embedding):
            # Minus the squared distances, as one product.
            p, q = a[:, dims:], b[:, dims:]
            p = torch.cat([2 * p, -p.square().sum(1, keepdim=True), -torch.ones_like(a[:, :1])], 1)
            q = torch.cat([q, torch.ones_like(b[:, :1]), q.square().sum(1, keepdim=True)], 1)
            exponents = exponents.addmm_(category_rate * p, q.T)
        return _Covariance.apply(a, b, exponents, share)

    def smooth_frequencies(self, count: int, rng: torch.Generator) -> Tensor:
        dims = len(self.knots) + self.embedding.shape[1]
        sampling: Sampling = "quasi-random" if dims <= _FEW_COLUMNS else "orthogonal"
        drawn = Spectrum("matern", _SMOOTHNESS, sampling).draw(count, dims, rng)
        return drawn.to(self.knots.device, torch.float32)

    def rough_frequencies(self, count: int, rng: torch.Generator) -> Tensor:
        like, (_, rate, category_rate) = torch.empty(0, device="cpu").float(), self.roughness
        numbers = like.new_empty(count, len(self.knots)).cauchy_(0, float(rate), generator=rng)
        categories = like.new_empty(count, self.embedding.shape[1])
        categories.normal_(0, float(2 * category_rate) ** 0.5, generator=rng)
        return torch.cat([numbers, categories], 1).to(self.knots.device)

    def frequencies(self, count: int, rng: torch.Generator) -> Tensor:
        """Of `covariance`. The two kinds alternate evenly, so that any first part is a sample."""
        ends = (float(self.roughness[0]) * np.arange(count + 1)).round().astype(int)
        drawn = self.smooth_frequencies(count, rng)
        places = np.where(np.diff(ends), count + ends[:-1], np.arange(count) - ends[:-1])
        return torch.cat([drawn, self.rough_frequencies(ends[-1], rng)])[places]

    def length_scales(self) -> Array:
        """Each column's average without its tails. Two categories count as 1 apart."""
        middle = torch.tensor([_TAIL, SEGMENTS - _TAIL], device="cpu").expand(len(self.knots), 2)
        slopes, levels = self._slopes(middle).numpy(force=True), self.levels.numpy(force=True)
        firsts = self.embedding.numpy(force=True)[(levels.cumsum() - levels)[levels > 0]]
        slopes[levels > 0] = 2**0.5 * np.linalg.norm(firsts, axis=1)
        with np.errstate(divide="ignore"):
            return 1 / slopes

    def _slopes(self, ends: Tensor) -> Tensor:
        """Between two knots of each column."""
        ends = ends.clamp(0, SEGMENTS).to(self.knots.device)
        heights, widths = (each.gather(1, ends).diff()[:, 0] for each in (self.table, self.knots))
        return (heights / widths).where(widths > 0, 0)


class _Covariance(torch.autograd.Function):
    """Mixes the Matérn kernel with exp(exponents). Autograd would take three times as long."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, exponents: Tensor | None, share: Tensor) -> Tensor:
        distances = torch.cdist(5**0.5 * a, 5**0.5 * b, compute_mode="use_mm_for_euclid_dist")
        decay = distances.clamp_(max=_VANISHED).neg().exp_()
        slopes = torch.addcmul(decay, decay, distances)
        smooth = torch.addcmul(slopes, decay, distances.square_(), value=1 / 3, out=distances)
        if exponents is None:
            ctx.save_for_backward(a, b, share, slopes)
            return smooth
        rough = torch.clamp(exponents, min=-_VANISHED, out=decay).exp_()
        ctx.save_for_backward(a, b, share, slopes, smooth, rough)
        return smooth.lerp(rough, share)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError("paths have no second derivatives, so no create_graph=True")
        a, b, share, slopes, *parts = ctx.saved_tensors
        pulls = gradient * slopes
        for_a = (pulls @ b - pulls.sum(1, keepdim=True) * a) * (5 / 3 * (1 - share))
        if not parts:
            return for_a, None, None, None
        for_share = -torch.mul(gradient, parts[0], out=pulls).sum()
        for_share += torch.mul(gradient, parts[1], out=pulls).sum()
        return for_a, None, pulls.mul_(share), for_share


def noise_factors(features: Tensor, weights: Tensor) -> Tensor:
    return (features @ weights).clamp(-_MOST_LOG_NOISE, _MOST_LOG_NOISE).exp()


def _bounded(values: Tensor) -> Tensor:
    return values.nan_to_num(0).clamp(-_FARTHEST, _FARTHEST)


def widened(freq: Tensor) -> tuple[Tensor, Tensor]:
    """Frequencies far into the spectrum's tail, and shares of the prior that keep the kernel.

    Detail that is slight beside the trend lies in that tail, where a plain draw has next to none.
    """
    octaves = 2.0 ** torch.arange(_OCTAVES, dtype=torch.float64, device=freq.device)
    wide = freq * octaves[torch.arange(len(freq), device=freq.device) * _OCTAVES // len(freq), None]
    # The spectrum is Student's t. These are the log densities of its stretched copies.
    dims, freedom = freq.shape[1], 2 * _SMOOTHNESS
    squares = (wide.norm(dim=1, keepdim=True) / octaves).square()
    densities = -(freedom + dims) / 2 * (squares / freedom).log1p() - dims * octaves.log()
    shares = densities.softmax(1)[:, 0]
    return wide.to(freq), shares / shares.mean()
