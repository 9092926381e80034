"""A process on random features, fitted. It holds only arrays, so its pickles load anywhere."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from genfast import functional as F
from genfast._utils.tensors import viewed, without_autocast

from .rows import Array, batches
from .space import Located, Space

# In length scales beyond the training rows' range. The kernel has all but vanished there.
_REACH = 3.0


@dataclass(frozen=True)
class Posterior:
    space: dict[str, Array]
    freq: Array
    weight: Array  # for the features, and then the basis
    center: Array
    unit: Array
    noise_std: Array
    # For the first frequencies and the basis. Times their values, its rows' squared length is the
    # mean's variance over the noise's.
    inverse_root: Array | None
    ridge: float

    @property
    def feature_count(self) -> int:
        return 2 * len(self.freq)

    def mean(self, X: Array, device: torch.device) -> Array:
        """In float64, so that a row's result hardly depends on the rows beside it."""
        out = np.empty((len(X), len(self.center)))
        for some, _, at in self._located(X, len(self.center), device):
            out[some] = self.standard_mean(at, torch.float64).cpu().numpy()
        return out * self.unit + self.center

    def standard_mean(self, at: Located, dtype: torch.dtype) -> Tensor:
        waves, linear = self._product(at, viewed(self.weight), dtype)
        # A finite sum of waves never dies away by itself.
        return waves / (1 + (at.beyond / _REACH) ** 8) + linear

    def _product(self, at: Located, weight: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The part of the first features, and that of the basis."""
        points, basis, count = at.points.to(dtype), at.basis, len(weight) - at.basis.shape[1]
        freq, weight = viewed(self.freq[: count // 2]).to(points), weight.to(points)
        with without_autocast(points.device):
            return F.feature_dot(points, freq, 1.0, weight[:count]), basis.to(dtype) @ weight[
                count:
            ]

    def errors(self, at: Located, directions: Tensor, dtype: torch.dtype) -> Tensor:
        return torch.add(*self._product(at, directions, dtype))

    @property
    def root(self) -> Tensor:
        assert self.inverse_root is not None
        return viewed(self.inverse_root)

    def deviations(self, X: Array, device: torch.device) -> tuple[Array, Array]:
        root, found = self.root.to(device), np.empty((4, len(X), 1))
        for some, space, at in self._located(X, len(root), device):
            spread = self.errors(at, root, torch.float32).square_().sum(1, keepdim=True)
            # Errors among close rows say little about a gap, or about what lies beyond the range.
            unknown = (spread * self.ridge).clamp(max=1).maximum(at.beyond.tanh())
            factors = space.noise_factors(at.positions)[:, None]
            outside = (at.basis - space.basis(at.positions)).float()[:, is_trend := space.trends()]
            trend = (outside @ root[len(root) - len(is_trend) :][is_trend]).norm(dim=1)[:, None]
            found[:, some] = torch.stack([spread, unknown**2, trend**2, factors]).cpu().numpy()
        return self._in_units(*found)

    def _in_units(
        self, spread: Array, unknown: Array, trend: Array, factors: Array
    ) -> tuple[Array, Array]:
        variance = (self.noise_std / np.where(self.unit > 0, self.unit, np.inf)) ** 2
        function = np.maximum(spread * variance, unknown + (trend - factors) * variance)
        return function**0.5 * self.unit, factors**0.5 * self.noise_std

    def covariance(self, X: Array, device: torch.device) -> Tensor:
        errors = self.errors(Space.of(self.space, device).located(X), self.root, torch.float64)
        return errors @ errors.T

    def paths(self, count: int, rng: torch.Generator) -> "_Paths":
        drawn = self.root.new_empty(len(self.root), len(self.center) * count, dtype=torch.float64)
        directions, basis = (
            self.root.double() @ drawn.normal_(generator=rng),
            len(self.space["kept"]),
        )
        drawn.normal_(generator=rng)[len(drawn) - basis :] = 0
        return _Paths(self, directions, drawn)

    def _located(
        self, X: Array, width: int, device: torch.device
    ) -> Iterator[tuple[slice, Space, Located]]:
        space = Space.of(self.space, device)
        parts = batches(len(X), X.shape[1] + len(space.kept) + width)
        return ((some, space, space.located(X[some])) for some in parts)


class _Paths(NamedTuple):
    model: Posterior
    directions: Tensor
    prior: Tensor  # for the doubt beyond the training range

    def __call__(self, cells: Tensor, dtype: torch.dtype) -> Tensor:
        model, at = self.model, Space.of(self.model.space, cells.device).located(cells)
        center, unit, noise = map(cells.new_tensor, (model.center, model.unit, model.noise_std))
        moves = model.errors(at, self.directions, dtype).unflatten(1, (len(center), -1))
        found = (center + unit * model.standard_mean(at, dtype))[..., None] + noise[:, None] * moves
        if (is_beyond := at.beyond[:, 0] > 0).any():
            at = Located(*(part[is_beyond] for part in at))
            doubts = model.errors(at, self.prior, dtype) * at.beyond.tanh()
            found[is_beyond] += unit[:, None] * doubts.unflatten(1, (len(center), -1))
        return found
