"""Ridge regression on Fourier features: (Φᵀ W Φ + ridge I) w = Φᵀ W y, without ever holding Φ."""

import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from genfast import functional as F

# Rounding to float32 moves the Gram matrix's eigenvalues by about this times its trace / √(2D).
_ROUNDING = 1e-6
_RIDGES_PER_DECADE, _RIDGE_OVER_TRACE = 3, 10
_MOST_RANK, _MOST_SKETCHED = 1024, 1 << 24
_ROWS_SKETCHED_AT_ONCE = 4096
# Conjugate gradients stop once so many steps have gained less than this share of the objective.
_STEPS_REMEMBERED, _LEAST_GAIN = 10, 1e-3


class Block(NamedTuple):
    points: Tensor
    basis: Tensor  # further features, which follow those of Φ
    targets: Tensor
    weights: Tensor


def _moments(block: Block, freq: Tensor, values: Tensor) -> Tensor:
    return F.feature_sum(block.points, freq, 1.0, block.weights[:, None] * values)


@dataclass(frozen=True)
class NormalEquations:
    """Φᵀ W Φ and Φᵀ W y, in float64."""

    gram: Tensor
    moments: Tensor

    @classmethod
    def of(cls, blocks: Iterable[Block], freq: Tensor, earlier: Self | None = None) -> Self:
        empty = freq.new_zeros((), dtype=torch.float64)
        gram, moments = (earlier.gram, earlier.moments) if earlier else (empty, empty)
        for block in blocks:
            single = Block(*(part.float() for part in block))
            values, count = torch.cat([block.basis, block.targets], 1), block.basis.shape[1]
            waves = F.feature_gram(single.points, freq, 1.0, weights=single.weights).double()
            across = _moments(single, freq, values.float()).double()
            others = torch.cat([across, block.basis.T * block.weights @ values])
            left = torch.cat([waves, across[:, :count].T])
            gram, moments = (
                gram + torch.cat([left, others[:, :count]], 1),
                moments + others[:, count:],
            )
        return cls(gram, moments)


class LeftOut(NamedTuple):
    """What a fit without each row would give for it. The mean's variance is over the noise's."""

    residuals: Tensor
    variances: Tensor


class DirectSolver:
    """Diagonalises the equations once. Every ridge's leave-one-out errors are then cheap.

    `shares` has a number for each frequency, which divides the ridge of its two features.
    """

    def __init__(
        self, equations: NormalEquations, freq: Tensor, shares: Tensor | None = None
    ) -> None:
        if shares is None:
            values, self._vectors = torch.linalg.eigh(equations.gram)
        else:
            others = len(equations.gram) - 2 * len(shares)
            roots = pad(shares.sqrt().repeat(2), (0, others), value=1)[:, None]
            values, vectors = torch.linalg.eigh((equations.gram * roots).mul_(roots.T))
            self._vectors = vectors.mul_(roots)
        self._values, self._freq = values.clamp(min=0), freq.double()
        self._moments = self._vectors.T @ equations.moments

    def weight(self, ridge: float) -> Tensor:
        return self._vectors @ (self._moments / (self._values + ridge)[:, None])

    def inverse_root(self, ridge: float) -> Tensor:
        """R, for which R Rᵀ is the inverse of the equations' matrix."""
        return self._vectors * (self._values + ridge).rsqrt()

    def ridges(self) -> list[float]:
        """From the least that rounding allows, to one that leaves next to nothing of the fit."""
        trace = float(self._values.sum())
        least = _ROUNDING * trace / math.sqrt(len(self._values))
        count = _RIDGES_PER_DECADE * math.log10(_RIDGE_OVER_TRACE * trace / least)
        return [least * 10 ** (i / _RIDGES_PER_DECADE) for i in range(round(count) + 1)]

    def leaving_out(self, rows: Block) -> Callable[[float], LeftOut]:
        """As a function of the ridge. The rows must be among those of the equations."""
        for_waves, for_basis = self._vectors.tensor_split([2 * len(self._freq)])
        turned = F.feature_dot(rows.points, self._freq, 1.0, for_waves).addmm_(
            rows.basis, for_basis
        )
        squares = turned.square()

        def left_out(ridge: float) -> LeftOut:
            inverse = 1 / (self._values + ridge)
            spread = (squares @ inverse)[:, None]
            kept = (1 - rows.weights[:, None] * spread).clamp(min=1e-9)
            residuals = rows.targets - turned @ (self._moments * inverse[:, None])
            return LeftOut(residuals / kept, (spread / kept)[:, 0])

        return left_out


def solve_iteratively(
    blocks: Callable[[], Iterable[Block]], freq: Tensor, ridge: float, steps: Iterable[int]
) -> tuple[Tensor, bool]:
    """Preconditioned conjugate gradients, for Φ alone. The weights, and if they converged."""
    precondition, freq = _nystroem_preconditioner(blocks, freq, ridge), freq.double()
    residual = objective = freq.new_zeros(())
    for block in blocks():
        residual = residual + _moments(block, freq, block.targets)
        objective = objective + block.weights @ block.targets.square()
    weight, direction = torch.zeros_like(residual), precondition(residual)
    size, earlier = (residual * direction).sum(0), deque([objective], _STEPS_REMEMBERED + 1)
    for _ in steps:
        product = ridge * direction + _gram_times(blocks(), freq, direction)
        step = (size / (direction * product).sum(0)).nan_to_num(0)
        weight, residual = weight + step * direction, residual - step * product
        earlier.append(objective := objective - step * size)
        if (earlier[0] - objective <= _LEAST_GAIN * objective.abs()).all():
            return weight, True
        scaled, before = precondition(residual), size
        size = (residual * scaled).sum(0)
        direction = scaled + (size / before).nan_to_num(0) * direction
    return weight, False


def _gram_times(blocks: Iterable[Block], freq: Tensor, matrix: Tensor) -> Tensor:
    total = torch.zeros_like(matrix)
    for block in blocks:
        for parts in zip(*(part.split(_ROWS_SKETCHED_AT_ONCE) for part in block), strict=True):
            total += _moments(Block(*parts), freq, F.feature_dot(parts[0], freq, 1.0, matrix))
    return total


def _nystroem_preconditioner(
    blocks: Callable[[], Iterable[Block]], freq: Tensor, ridge: float
) -> Callable[[Tensor], Tensor]:
    """Flattens the Gram matrix's largest eigenvalues, which some rows' features nearly span."""
    rank = max(1, min(_MOST_RANK, _MOST_SKETCHED // (2 * len(freq))))
    points = next(iter(blocks())).points.float()
    some = points[:: -(-len(points) // rank)]
    basis = torch.linalg.qr(F.fourier_features(some, freq, 1.0).T).Q
    sketch = _gram_times((Block(*(t.float() for t in b)) for b in blocks()), freq, basis).double()
    values, vectors = torch.linalg.eigh(basis.T.double() @ sketch)
    is_resolved = values > _ROUNDING * values[-1]
    root = sketch @ (vectors[:, is_resolved] * values[is_resolved].rsqrt())
    values, vectors = torch.linalg.eigh(root.T @ root)
    leading = root @ (vectors * values.rsqrt())
    change = ((values[0] + ridge) / (values + ridge) - 1)[:, None]
    return lambda residual: residual + leading @ (change * (leading.T @ residual))
