"""The parameters of a kernel, with their priors."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from .rows import Sample, TrainingRows
from .space import NOISE_DEGREE, Space
from .warping import SEGMENTS, knots_of, quantile_levels

# No segment starts more than e to this power longer or shorter than its column's usual one.
_MOST_STRETCH = 3.0
_FIRST_POWER = 0.7
# The deviations of the priors: of a column's log scale from the common one, and of a segment's.
_SCALE_PRIOR, _COMMON_PRIOR, _BEND_PRIOR, _POWER_PRIOR = 1.0, 2.0, 0.3, 0.5
# The noise's log variance has heavy-tailed priors: for a category, and each degree of a column.
_NOISE_PRIORS = 0.15, 0.25, 0.1, 0.07
# Noise that depends on the row explains tails up to this heavy.
_USUAL_KURTOSIS = 12.0
_FIRST_BASIS, _FIRST_RATES = 0.3, (0.3, 1.0)
# A slope counts as far as it passes so many standard errors, and its prior is so many times wider.
_CLEAR_ERRORS, _VAGUE = 3.0, 5.0
# Wider rows do without the rough kernel, the ramps and a noise of their own; and without a trend.
_MOST_ROUGH_COLUMNS, _MOST_TRENDS = 48, 256
# More categories than this get random points, which are only about equally far apart.
_MOST_EMBEDDED = 16
_MOST_ROWS_FOR_KNOTS, _ROWS_FOR_MEANS = 20_000, 2000


def unwarped(rows: TrainingRows, device: torch.device) -> Space:
    """The smooth kernel alone, on standardised columns, with a trend and categories' effects."""
    levels, x = torch.from_numpy(rows.levels).to(device), rows[:_MOST_ROWS_FOR_KNOTS].x
    knots = knots_of(x, device) * (levels == 0)[:, None]
    spans = knots[:, -1:] - knots[:, :1]
    scale = max(1, int((spans > 0).sum() + (levels > 0).sum())) ** -0.5
    table = scale * _standardized((knots - knots[:, :1]) / spans.where(spans > 0, 1))
    books = [_points_for(count) for count in levels.tolist() if count]
    embedding = torch.block_diag(*books).to(knots) if books else knots.new_zeros(0, 0)
    noise = knots.new_zeros(1 + len(embedding) + NOISE_DEGREE * len(knots))
    roughness, none = knots.new_tensor([0, *_FIRST_RATES]), knots.new_zeros(0)
    bare = Space(knots, table, levels, scale * embedding, roughness, none.long(), none, none, noise)
    return _with_basis(bare, bare.positions(x[:_ROWS_FOR_MEANS]), has_ramps=False)


def _points_for(count: int) -> Tensor:
    if count <= _MOST_EMBEDDED:
        return torch.eye(count, dtype=torch.float64, device="cpu")
    drawn = torch.empty(count, _MOST_EMBEDDED, dtype=torch.float64, device="cpu")
    return normalize(drawn.normal_(generator=torch.Generator("cpu").manual_seed(0)))


def _standardized(table: Tensor) -> Tensor:
    masses = torch.gradient(quantile_levels())[0].to(table)
    masses = masses / masses.sum()
    centered = table - (table * masses).sum(1, keepdim=True)
    return centered * ((centered.square() * masses).sum(1, keepdim=True) + 1e-12).rsqrt()


def _owners(space: Space) -> Tensor:
    """For each column of the basis, a row that marks its kind and its column of the data."""
    columns = torch.arange(dims := len(space.knots), device=space.knots.device)
    parts = columns.repeat_interleave(space.levels), columns, columns.repeat_interleave(SEGMENTS)
    owners = torch.cat([columns[:1] - 1, *(dims * k + part for k, part in enumerate(parts))])
    marks = owners[space.kept, None] == torch.arange(len(parts) * dims, device=columns.device)
    return marks.double()


def _with_basis(space: Space, places: Tensor, has_ramps: bool) -> Space:
    """Each kind of each column adds the same variance to the prior."""
    is_used, dims = space.knots.diff() > 0, len(space.knots)
    parts = [
        is_used.new_ones(1 + len(space.embedding)),
        is_used.any(1) & (dims <= _MOST_TRENDS),
        (is_used & (is_used.sum(1, keepdim=True) > 1) & has_ramps).flatten(),
    ]
    space = space._replace(kept=torch.cat(parts).nonzero()[:, 0])
    values, owners = space.whole_basis(places)[:, space.kept], _owners(space)
    variances, means = torch.var_mean(values, 0, correction=0)
    scales = _FIRST_BASIS / dims**0.5 * (owners @ (variances @ owners) + 1e-4).rsqrt()
    means[0], scales[0] = 0, 1
    return space._replace(means=means, scales=scales)


class LinearFit(NamedTuple):
    """What least squares says of the priors.

    Within the data, a kernel with a long reach fits a line as well as the trend does, so the
    likelihood alone would not continue it. A clear slope therefore gets a vague prior.
    """

    trends: Tensor  # for each column, the least that its trend's prior is stretched by
    kurtosis: float  # of the residuals

    @classmethod
    def of(cls, space: Space, sample: Sample) -> Self:
        places, y = (part[:_ROWS_FOR_MEANS].double() for part in sample[:2])
        is_trend, dims = space.trends(), len(space.knots)
        x = space.basis(places)[:, is_trend] * (unit := dims**0.5 / _FIRST_BASIS)
        inverse = (x.T @ x + torch.eye(x.shape[1]).to(x)).inverse()
        slopes = inverse @ (x.T @ y)
        squares = (y - y.mean(0) - x @ slopes).square() + 1e-30
        variances = squares.sum(0) / max(1e-9, len(x) - len(inverse) - 3)
        errors = (inverse.diagonal()[:, None] * variances).sqrt()
        clear = (slopes.abs() - _CLEAR_ERRORS * errors).relu().amax(1)
        trends = _VAGUE * unit * clear @ _owners(space)[is_trend, dims : 2 * dims]
        return cls(trends, float((squares / squares.mean(0)).square().mean()))


class Scales(nn.Module):
    """Stretches each column of a space, and each part of its basis."""

    def __init__(self, start: Space, trends: Tensor) -> None:
        """`trends` is a `LinearFit`'s."""
        super().__init__()
        self.start, self._owners, zeros = start, _owners(start), start.knots.new_zeros
        dims = len(start.knots)
        self._categories = self._owners[1 : 1 + len(start.embedding), :dims]
        self._least = self._owners[:, dims : 2 * dims] @ trends
        self.common_scale, self.own_scales = nn.Parameter(zeros(())), nn.Parameter(zeros(dims, 1))
        self.common_basis, self.own_basis = nn.Parameter(zeros(3, 1)), nn.Parameter(zeros(3, dims))

    def mapped(self) -> Space:
        """Only its `points` are up to date."""
        factors = (self.common_scale + self.own_scales).exp()
        embedding = self.start.embedding * (self._categories @ factors)
        return self.start._replace(table=self._table() * factors, embedding=embedding)

    def space(self) -> Space:
        logs = self._owners @ (self.common_basis + self.own_basis).flatten()
        return self.mapped()._replace(scales=self.start.scales * (self._least + logs.exp()))

    def at(self, places: Tensor) -> tuple[Space, Tensor, Tensor]:
        """The space, and its points and basis."""
        return (space := self.space()), space.points(places), space.basis(places)

    def _table(self) -> Tensor:
        return self.start.table

    def _deviations(self) -> list[Tensor]:
        own, common = (self.own_scales, self.own_basis), (self.common_scale, self.common_basis)
        return [*(p / _SCALE_PRIOR for p in own), *(p / _COMMON_PRIOR for p in common)]

    def penalty(self) -> Tensor:
        """Minus the log of the prior, without which few rows would overfit."""
        return torch.cat([part.flatten() for part in self._deviations()]).square().sum() / 2


class Stretches(Scales):
    """For the same rows at every step, whose points and basis then only need a factor."""

    def __init__(self, start: Space, trends: Tensor, places: Tensor) -> None:
        super().__init__(start, trends)
        self._points, self._basis = start.points(places), start.basis(places) / start.scales
        embedded = (self._categories.T @ start.embedding.abs()).sign()
        self._sources = torch.cat([torch.eye(len(embedded)).to(embedded), embedded], 1)

    def at(self, places: Tensor) -> tuple[Space, Tensor, Tensor]:
        space, factors = self.space(), (self.common_scale + self.own_scales).exp()
        return space, self._points * (factors.T @ self._sources), self._basis * space.scales


class Warpings(Scales):
    """A segment's height is its width to a learned power, from 1 for the column as it is to 0 for
    nearly its ranks, times a learned factor."""

    def __init__(self, start: Space, trends: Tensor) -> None:
        super().__init__(start, trends)
        widths = start.knots.diff()
        logs = widths.log().where(widths > 0, math.nan)
        usual = logs.nanquantile(0.5, 1, keepdim=True, interpolation="lower")
        self._log_widths = (logs - usual).clamp(-_MOST_STRETCH, _MOST_STRETCH).nan_to_num()
        self._is_used = (widths > 0).to(widths)
        self._first_scale = (
            max(1, int(self._is_used.any(1).sum() + (start.levels > 0).sum())) ** -0.5
        )
        self.power = nn.Parameter(torch.full_like(self.own_scales, _FIRST_POWER))
        self.bends = nn.Parameter(torch.zeros_like(widths))

    def _table(self) -> Tensor:
        heights = (self.power * self._log_widths + self.bends).exp() * self._is_used
        # Unlike `cumsum`, a product repeats on a GPU.
        is_below = heights.new_ones(SEGMENTS, SEGMENTS + 1).triu(1)
        return self._first_scale * _standardized(heights @ is_below)

    def _deviations(self) -> list[Tensor]:
        own = self.bends / _BEND_PRIOR, (self.power - _FIRST_POWER) / _POWER_PRIOR
        return [*super()._deviations(), *own]


class Kernel(Warpings):
    """With the rough kernel, each column's own curve, and optionally each row's own noise."""

    def __init__(self, start: Space, line: LinearFit, places: Tensor, noise_varies: bool) -> None:
        self._is_rough = len(start.knots) <= _MOST_ROUGH_COLUMNS
        some = places[:_ROWS_FOR_MEANS].double()
        super().__init__(_with_basis(start, some, self._is_rough), line.trends)
        self._made_from, dims = (start, line, places, noise_varies), len(start.knots)
        counts = [1, len(start.embedding), *[dims] * NOISE_DEGREE]
        priors = [p for p, n in zip([0, *_NOISE_PRIORS], counts, strict=True) for _ in range(n)]
        self._noise_priors = start.noise.new_tensor(priors)
        self._noise_means = start.noise_features(some).mean(0)
        # Heavy tails make the likelihood too sure of the noise. It would give each large value a
        # noise of its own, and so leave those values out of the mean.
        self._noise_doubt = max(1, line.kurtosis / _USUAL_KURTOSIS) ** 3
        self.roughness = nn.Parameter(torch.zeros_like(start.roughness), self._is_rough)
        self.noise = nn.Parameter(torch.zeros_like(start.noise), self._is_rough and noise_varies)

    @torch.no_grad()
    def restarted(self, columns: list[int], scale: float) -> Self:
        """Unwarped, with this one's length scales, but `scale` to a deviation of those columns."""
        kernel = type(self)(*self._made_from)
        kernel.common_scale.copy_(self.common_scale)
        kernel.own_scales.copy_(self.own_scales)
        kernel.own_scales[columns] = math.log(scale / self._first_scale) - self.common_scale
        return kernel

    def space(self) -> Space:
        share, rates = self.roughness[:1].sigmoid(), self.roughness[1:].exp()
        roughness = torch.cat([share * self._is_rough, self.start.roughness[1:] * rates])
        noise = self.noise.sinh() * self._noise_priors
        noise = torch.cat([-(noise @ self._noise_means)[None], noise[1:]])
        return super().space()._replace(roughness=roughness, noise=noise)

    def _deviations(self) -> list[Tensor]:
        return [
            *super()._deviations(),
            self.roughness / _COMMON_PRIOR,
            self.noise * self._noise_doubt**0.5,
        ]
