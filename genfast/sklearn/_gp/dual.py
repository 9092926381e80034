"""Ridge regression on more features than rows, by conjugate gradients on a number for each row.

A rough kernel needs tens of thousands of frequencies. A step is one `feature_sum` and one
`feature_dot`, and the kernel between all rows and a few of them makes the preconditioner.
"""

import math
from collections.abc import Callable

import torch
from scipy.sparse.linalg import LinearOperator, cg
from torch import Tensor

from genfast import functional as F

from .learning import cholesky
from .ridge import Block
from .rows import Array, batches
from .space import Space

_RANK, _MOST_STEPS = 768, 30
# The residual that is sought, over the noise's deviation.
_TOLERANCE = 0.1
# Batches take detail for noise that all rows resolve, so these shares of their noise are tried.
_SHARES = 1.0, 0.4, 0.15


def solve_dual(
    space: Space, rows: Block, freq: Tensor, noise: float, votes: Tensor, judged: int
) -> tuple[Tensor, Tensor]:
    """The weights, and the first `judged` rows' residuals in a fit without them.

    The rows that have `votes` are really held out, and choose the ridge. The others' residuals are
    approximate. All these fits are columns of the same sums, and so share the cosines and sines.
    """
    points, basis, held = rows.points.float(), rows.basis, len(votes)
    ridges, count = [noise * share for share in _SHARES], len(_SHARES)
    noises = torch.cat([(r / rows.weights[:, None]).expand_as(rows.targets) for r in 2 * ridges], 1)
    targets, is_used = rows.targets.repeat(1, 2 * count), torch.ones_like(noises)
    is_used.chunk(2, 1)[0][:held] = 0

    def weight_of(duals: Tensor) -> Tensor:
        return torch.cat([F.feature_sum(points, freq, 1.0, duals.float()), basis.T @ duals])

    def means_of(weight: Tensor, some: slice = slice(None)) -> Tensor:
        for_waves, for_basis = weight.tensor_split([2 * len(freq)])
        return F.feature_dot(points[some], freq, 1.0, for_waves.float()) + basis[some] @ for_basis

    def operator(function: Callable[[Tensor], Tensor]) -> LinearOperator:
        def product(vector: Array) -> Array:
            found = function(is_used.new_tensor(vector).view_as(is_used))
            return (is_used * found).flatten().numpy(force=True)

        return LinearOperator((is_used.numel(),) * 2, product, dtype=float)

    inverse = _Nystroem(space, rows, ridges, held)
    matrix = operator(lambda duals: means_of(weight_of(duals)) + noises * duals)
    wanted = (is_used * targets).flatten().numpy(force=True)
    limits = {"rtol": 0, "atol": _TOLERANCE * (noise * len(wanted)) ** 0.5, "maxiter": _MOST_STEPS}
    duals = is_used.new_tensor(cg(matrix, wanted, M=operator(inverse), **limits)[0]).view_as(
        is_used
    )
    weight = weight_of(duals)
    residuals = (targets[:held] - means_of(weight, slice(held))).chunk(2 * count, 1)

    # Few rows choose badly, so the likelihood's noise serves as a prior.
    def cost(place: int) -> float:
        error = float(votes @ residuals[place].square().mean(1))
        return held * math.log(error + 1e-30) + math.log(_SHARES[place]) ** 2

    best = min(range(count), key=cost)
    duals, weight = (each.chunk(2 * count, 1)[count + best] for each in (duals, weight))
    others = duals[:judged] / inverse.diagonal(count + best, judged)[:, None]
    others *= residuals[best].abs().sum() / others[:held].abs().sum().clamp(min=1e-30)
    return weight, torch.cat([residuals[best], others[held:]])


class _Nystroem:
    """The inverse, up to a factor, of the kernel's approximation from a few rows. What that leaves
    of each row counts as noise. Each ridge has one without the held rows, and one with."""

    def __init__(self, space: Space, rows: Block, ridges: list[float], held: int) -> None:
        chosen = rows.points[-_RANK:]
        among = space.covariance(chosen, chosen)
        among.diagonal().add_(1e-4)
        root, low_rank = cholesky(among).T, chosen.new_empty(len(rows.points), len(chosen))
        for some in batches(*low_rank.shape):
            across = space.covariance(rows.points[some], chosen)
            low_rank[some] = torch.linalg.solve_triangular(root, across, upper=True, left=False)
        left = (1 - low_rank.norm(dim=1) ** 2).clamp(min=0)
        # The ridges' noises are nearly in proportion, so one Gram matrix serves them all.
        noises = [left + ridge / rows.weights for ridge in ridges]
        self._scales = (usual := noises[len(ridges) // 2]).rsqrt()[:, None]
        self._low_rank = low_rank = torch.cat([low_rank, rows.basis], 1).mul_(self._scales)
        without = low_rank[held:].T @ low_rank[held:]
        grams = without, without.addmm(low_rank[:held].T, low_rank[:held])
        added = [(each / usual).mean().expand(len(without)).diag() for each in noises]
        self._roots = [cholesky(gram + ridge) for gram in grams for ridge in added]

    def __call__(self, residuals: Tensor) -> Tensor:
        scaled = self._scales * residuals
        pairs = zip(
            (self._low_rank.T @ scaled).chunk(len(self._roots), 1), self._roots, strict=True
        )
        solved = torch.cat([torch.cholesky_solve(*pair) for pair in pairs], 1)
        return self._scales * (scaled - self._low_rank @ solved)

    def diagonal(self, place: int, count: int) -> Tensor:
        turned = torch.linalg.solve_triangular(
            self._roots[place], self._low_rank[:count].T, upper=False
        )
        return self._scales[:count, 0] ** 2 * (1 - turned.square().sum(0)).clamp(min=1e-9)
