"""A kernel that is a sum of Gaussians, each about twice as wide as the last.

Their variances say how rough a field is. Those that fall as the width to the power 2ν give a Matérn
kernel of smoothness ν, and one alone gives a field that is perfectly smooth.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

# Shares of the target's variance and of the kernel's, which keep the equations solvable.
_LEAST_NOISE, _ROUNDING = 1e-7, 1e-10
# The deviations of the priors: of the log variances' second differences, and of the change in shape
# from one Gaussian to the next.
_BEND_PRIOR, _SHAPE_PRIOR = 1.5, 0.15
# Adam moves every parameter at one pace, so these set how fast the shapes can change.
_COMMON_PACE, _OWN_PACE = 0.3, 0.1
# The correlation of a Matérn-5/2 kernel at its length scale.
_CORRELATION_AT_LENGTH_SCALE = 0.524


class Mixture(NamedTuple):
    """k(Δ) = Σ variance · exp(-Δᵀ precision Δ / 2), and the noise of a row of weight 1."""

    variances: Tensor  # J
    precisions: Tensor  # J × d × d
    noise: Tensor

    def at(self, offsets: Tensor) -> Tensor:
        """(..., d) to (...,)."""
        squares = (offsets[..., None] * offsets[..., None, :]).flatten(-2)
        # torch's exp is slow where it underflows.
        exponents = squares @ (self.precisions.flatten(1).T / -2)
        return exponents.clamp(min=-100).exp() @ self.variances

    def noises(self, weights: Tensor) -> Tensor:
        # With a gradient, exact data would shrink the variances in order to lower this floor.
        return self.noise / weights + _LEAST_NOISE + _ROUNDING * self.variances.detach().sum()

    def length_scales(self) -> Tensor:
        """Along each axis."""
        dims = self.precisions.shape[1]
        lengths = torch.logspace(-9, 4, 1301).to(self.variances)
        found = self.at(lengths[:, None, None] * torch.eye(dims).to(lengths))
        above = (found > _CORRELATION_AT_LENGTH_SCALE * self.variances.sum()).sum(0)
        return lengths[above.clamp(max=len(lengths) - 1)]


class LearnedMixture(nn.Module):
    """Each Gaussian has its own variance, and its own lengths and angles near the common ones."""

    def __init__(self, stretch: Tensor, finest: float) -> None:
        """Distances start as those of the points times `stretch`, of which the largest is 1."""
        super().__init__()
        count, dims = math.ceil(math.log2(1 / finest)) + 2, len(stretch)
        self._stretch, self._widths = stretch, finest * 2.0 ** torch.arange(count).to(stretch)
        self.log_variances = nn.Parameter((self._widths / self._widths.sum()).log())
        self.log_noise = nn.Parameter(stretch.new_tensor(math.log(0.03)))
        self.common_shape = nn.Parameter(stretch.new_zeros(dims, dims))
        self.own_shapes = nn.Parameter(stretch.new_zeros(count, dims, dims))

    def _root(self, shape: Tensor) -> Tensor:
        lengths = self._stretch * shape.diagonal(0, -2, -1).exp()
        return lengths[..., None] * (shape.tril(-1) + torch.eye(len(self._stretch)).to(shape))

    def metric(self) -> Tensor:
        """Points times this have the distances that the common shape gives."""
        return self._root(_COMMON_PACE * self.common_shape.detach())

    def forward(self) -> Mixture:
        own = self.own_shapes - self.own_shapes.mean(0)
        roots = self._root(_COMMON_PACE * self.common_shape + _OWN_PACE * own)
        roots = roots / self._widths[:, None, None]
        return Mixture(self.log_variances.exp(), roots @ roots.mT, self.log_noise.exp())

    def penalty(self) -> Tensor:
        """Minus the log of the prior."""
        bends = self.log_variances.diff(2) / _BEND_PRIOR
        turns = _OWN_PACE * self.own_shapes.diff(dim=0) / _SHAPE_PRIOR
        # A heavy tail, since the variances of a smooth field fall off a cliff.
        return (2 * (bends.square() / 3).log1p()).sum() + turns.square().sum() / 2
