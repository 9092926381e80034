"""The process on many rows: ridge regression on random features, or on trained ones."""

import copy
import math
import warnings
from collections.abc import Iterator
from typing import Self

import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from .dual import solve_dual
from .posterior import Posterior
from .reader import Reader
from .ridge import Block, DirectSolver, NormalEquations, solve_iteratively
from .rows import TrainingRows
from .space import Space

_MOST_ROWS_COMPARED, _MOST_ITERATIONS = 50_000, 500


class FeatureSolution:
    """The direct solve for one set of frequencies, with the ridge that suits the judged rows.

    `residuals` are those of each judged row in a fit without it.
    """

    optimism = 1.0

    def __init__(
        self,
        reader: Reader,
        rows: TrainingRows,
        judged: TrainingRows,
        space: Space,
        noise: float,
        freq: Tensor,
        shares: Tensor | None = None,
    ) -> None:
        self.reader, self._rows, self.judged, self._noise = reader, rows, judged, noise
        self.space, self._freq, self._shares = space, freq, shares
        self._solve(NormalEquations.of(self._blocks(rows[:_MOST_ROWS_COMPARED]), freq))

    def _blocks(self, rows: TrainingRows, is_shown: bool = True) -> Iterator[Block]:
        parts, progress = rows.blocks(len(self.space.kept) // 2), self.reader.settings.progress
        shown = progress(parts, "solving") if is_shown else parts
        return (self.reader.block(part, self.space) for part in shown)

    def _solve(self, equations: NormalEquations) -> None:
        solver, judged = DirectSolver(equations, self._freq, self._shares), self.judged
        left_out = solver.leaving_out(self.reader.block(judged, self.space))

        # Few rows choose badly, so the likelihood's noise serves as a prior.
        def cost(ridge: float) -> float:
            error = self.reader.error(left_out(ridge).residuals, judged)
            return len(judged) * math.log(error + 1e-30) + math.log(ridge / self._noise) ** 2 / 4

        self._ridge = min(solver.ridges(), key=cost)
        self._weight, self._root = (
            solver.weight(self._ridge),
            solver.inverse_root(self._ridge).float(),
        )
        self.residuals, self._spreads = left_out(self._ridge)
        self._unfinished = equations if len(self._rows) > _MOST_ROWS_COMPARED else None

    def finish(self) -> None:
        """Takes in the rows that were not needed to compare solutions."""
        if earlier := self._unfinished:
            others = self._blocks(self._rows[_MOST_ROWS_COMPARED:])
            self._solve(NormalEquations.of(others, self._freq, earlier))
            self._unfinished = None

    def with_more_than_rows(self, freq: Tensor, held: int) -> Self:
        """`freq` begins with this one's, which still give the shape of the intervals."""
        other, reader, judged = copy.copy(self), self.reader, self.judged
        rows, votes = reader.block(self._rows, self.space), reader.tensor(judged[:held].votes)
        found = solve_dual(self.space, rows, freq, self._noise, votes, len(judged))
        other._freq, (other._weight, other.residuals) = freq, found
        return other

    def extend(self, more: Tensor, held: int) -> None:
        """Solves for further frequencies too, without the first `held` rows. The basis stays."""
        self.finish()
        linear, self._freq = self._weight[2 * len(self._freq) :], torch.cat([self._freq, more])

        def blocks() -> Iterator[Block]:
            every = self._blocks(self._rows[held:], is_shown=False)
            return (b._replace(targets=b.targets - b.basis @ linear) for b in every)

        steps = self.reader.settings.progress(range(_MOST_ITERATIONS), "iterating")
        weight, converged = solve_iteratively(blocks, self._freq, self._ridge, steps)
        if not converged:
            message = f"conjugate gradients did not converge in {_MOST_ITERATIONS} steps"
            warnings.warn(f"{message}; lower n_components", ConvergenceWarning, stacklevel=2)
        self._weight = torch.cat([weight, linear])
        if held:
            self.judged = self.judged[:held]
            self.residuals, self._spreads = self.residuals[:held], self._spreads[:held]
            mean = self.posterior().standard_mean(self.space.located(self.judged.x), torch.float64)
            self.residuals = self.reader.targets(self.judged) - mean

    def posterior(self) -> Posterior:
        self.finish()
        reader, (freq, weight) = self.reader, (t.cpu().numpy() for t in (self._freq, self._weight))
        space, noise = reader.calibrated(self.space, self.judged, self.residuals, self._spreads)
        # What the features cannot resolve is noise to them, whatever the user has stated.
        noise_std = (self.optimism * noise * reader.unit).clip(reader.settings.noise_std or 0)
        root = None if reader.settings.is_classifier else self._root.cpu().numpy()
        units = reader.center, reader.unit, noise_std
        return Posterior(space.arrays(), freq, weight, *units, root, self._ridge)
