"""A whole fit: learn the kernel on a sample, solve on all rows, and measure the errors."""

import math
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from genfast._utils.progress import Progress
from genfast.frequencies.spectra import Sampling, Spectrum

from .calibration import deviations
from .kernel import SMOOTHNESS, Kernel, Warping, knots_of, positions, widened
from .kriging.field import Field
from .kriging.fit import LEAST_ROWS, MOST_COLUMNS, MOST_ROWS, Kriging
from .learning import Sample, train_frequencies, usual_steps
from .posterior import Posterior
from .restarts import learn_kernel
from .ridge import Block, DirectSolver, NormalEquations, solve_iteratively
from .rows import Array, TrainingRows, batches

# Of frequencies. With more than the most, conjugate gradients take over from the usual number.
_LEAST, USUAL, MOST_SOLVED_DIRECTLY, _PER_ROW = 512, 1024, 2048, 4
# Up to this many columns, quasi-random frequencies have the smaller kernel error.
_FEW_COLUMNS = 8
# The kernel is learned on a sample of at most so many rows and cells.
_MOST_ROWS_SAMPLED, _MOST_CELLS_SAMPLED = 400_000, 1 << 25
_MOST_ROWS_COMPARED, _MOST_ROWS_FOR_KNOTS = 50_000, 20_000
# Fewer rows keep their random frequencies, and none of them are held out.
_LEAST_ROWS_SPLIT, _HELD_OUT_SHARE, _LEAST_HELD_OUT, _MOST_HELD_OUT = 1500, 0.1, 300, 4000
_MOST_ITERATIONS = 500
# Wider frequencies are tried if the squared error is this many times the exact process's.
_MOST_LOSS = 1.15
# Shares of the random features' squared error. Below the first, kriging takes their place, and
# below the second, their frequencies are not even trained.
_LEAST_GAIN, _CLEAR_GAIN = 0.97, 0.7


class FitOptions(NamedTuple):
    frequencies: int | None
    frequency_steps: int | None
    device: torch.device
    progress: Progress
    is_classifier: bool


class Fit(NamedTuple):
    """`unseen` has the predictions for the `judged` rows, each made without that row. A
    field has none."""

    posterior: Posterior | Field
    length_scales: Array
    has_learned_frequencies: bool
    judged: TrainingRows
    unseen: Array | None


def fit(rows: TrainingRows, settings: FitOptions, rng: torch.Generator) -> Fit:
    dims, progress = rows.X.shape[1], settings.progress
    count = settings.frequencies or int(np.clip(_PER_ROW * len(rows), _LEAST, USUAL))
    sampling: Sampling = "quasi-random" if dims <= _FEW_COLUMNS else "orthogonal"
    drawn = Spectrum("matern", SMOOTHNESS, sampling).draw(count, dims, rng).to(settings.device)
    freq = drawn if count <= MOST_SOLVED_DIRECTLY else drawn[:USUAL]

    most_sampled = max(_LEAST_ROWS_SPLIT, _MOST_CELLS_SAMPLED // (dims + rows.Y.shape[1]))
    sampled = rows[: min(_MOST_ROWS_SAMPLED, most_sampled)]
    reader = _Reader.of(sampled, settings)
    knots = knots_of(sampled[:_MOST_ROWS_FOR_KNOTS].x, settings.device)
    held = int(np.clip(_HELD_OUT_SHARE * len(sampled), _LEAST_HELD_OUT, _MOST_HELD_OUT))
    if len(rows) < _LEAST_ROWS_SPLIT:
        held = 0
    even = sampled.with_even_classes() if settings.is_classifier else sampled
    even_reader = _Reader.of(even, settings)
    training = even_reader.sample(even[held:], knots)
    kernel, noise, _, exact_errors = learn_kernel(knots, training, rng, progress)
    judged, compared = rows[: held or len(rows)], rows[:_MOST_ROWS_COMPARED]

    def solution(warping: Warping, freq: Tensor, shares: Tensor | None = None) -> _Solution:
        return _Solution(reader, warping, freq, compared, judged, noise, shares)

    solutions = [solution(kernel.warping(), freq)]
    if len(freq) == count and solutions[0].error > _MOST_LOSS * exact_errors.square().mean():
        solutions.append(solution(kernel.warping(), *widened(freq)))
    best = min(solutions, key=lambda each: each.error)
    slopes = kernel.warping().slopes.cpu()
    del solutions
    kriging = _kriging(rows, reader, slopes.numpy() > 0, len(judged), rng)
    steps, is_learned = settings.frequency_steps, False
    if steps is None and not (kriging and kriging.error < _CLEAR_GAIN * best.error):
        steps = usual_steps(training, freq)
    if held and steps:
        held_out = even_reader.sample(even[:held], knots)
        trained, moved = train_frequencies(kernel, freq, training, held_out, steps, rng, progress)
        if (other := solution(trained.warping(), moved)).error < best.error:
            best, is_learned = other, True
    del training

    if kriging and kriging.error < _LEAST_GAIN * best.error:
        with torch.device("cpu"):
            field = kriging.solved(reader.center, reader.unit)
            # The solver may have had to take some of the target for noise.
            if kriging.error < best.error:
                return Fit(field, kriging.length_scales(), False, judged, None)
    if len(rows) > len(compared):
        others, earlier = rows[len(compared) :], (best.shares, best.equations)
        best = _Solution(reader, best.warping, best.freq, others, judged, noise, *earlier)
    weight, residuals = best.weight, best.residuals
    all_freq = torch.cat([best.freq, drawn[len(freq) :]])
    if len(all_freq) > len(freq):
        weight = _solve_large(reader, best, all_freq, rows[held:])
    posterior = reader.posterior(best, all_freq, weight)
    if len(all_freq) > len(freq) and held:
        residuals = (judged.y - posterior.mean(judged.x, settings.device)) / reader.divisor
    optimism = 1 if held else _optimism(kernel, len(rows))
    noise_std = optimism * deviations(residuals / best.variances**0.5, judged.votes)
    posterior = replace(posterior, noise_std=noise_std * reader.unit)
    scales = (1 / slopes).numpy()
    return Fit(posterior, scales, is_learned, judged, judged.y - residuals * reader.unit)


def _kriging(
    rows: TrainingRows, reader: "_Reader", varies: Array, judged: int, rng: torch.Generator
) -> Kriging | None:
    """For one target on few columns, unless the user has chosen the number of features."""
    settings = reader.settings
    if settings.frequencies or settings.is_classifier or len(rows) < LEAST_ROWS:
        return None
    if not (0 < varies.sum() <= MOST_COLUMNS and rows.Y.shape[1] == 1 and reader.unit):
        return None
    rows = rows[:MOST_ROWS]
    targets = ((rows.y - reader.center) / reader.unit)[:, 0]
    with torch.device("cpu"):
        return Kriging(rows, targets, varies, judged, rng, settings.progress)


def _optimism(kernel: Kernel, count: int) -> float:
    """How much larger new errors are than those of the rows that the kernel was learned on.

    It grows with the columns, and with how far the kernel has moved from its prior. The constants
    were fitted to samples of 30 to 300 rows from nine data sets.
    """
    return 1 + 0.4 * math.sqrt(len(kernel.knots) / count) + 2 * kernel.penalty().item() / count


@dataclass(frozen=True)
class _Reader:
    """Brings rows to the device, with their targets standardised."""

    center: Array
    unit: Array
    settings: FitOptions

    @classmethod
    def of(cls, rows: TrainingRows, settings: FitOptions) -> "_Reader":
        y = rows.y.astype(np.float64)
        # Relative to a row, so that a constant target is exactly that; and without overflow.
        first = y[0].copy()
        largest = np.abs(np.subtract(y, first, out=y)).max(0)
        center = np.average(np.divide(y, largest, out=y, where=largest > 0), 0, rows.votes)
        unit = largest * np.average((y - center) ** 2, 0, rows.votes) ** 0.5
        if settings.is_classifier:
            unit = np.full_like(unit, np.mean(unit**2) ** 0.5)
        return cls(first + largest * center, unit, settings)

    @property
    def divisor(self) -> Array:
        return np.where(self.unit > 0, self.unit, 1)

    def _rest(self, rows: TrainingRows, weights: Array) -> list[Tensor]:
        parts = (rows.y - self.center) / self.divisor, weights
        return [torch.from_numpy(part).to(self.settings.device, torch.float32) for part in parts]

    def with_votes(self, rows: TrainingRows) -> list[Tensor]:
        """The targets and the votes."""
        return self._rest(rows, rows.votes)

    def sample(self, rows: TrainingRows, knots: Tensor) -> Sample:
        places = knots.new_empty(len(rows), len(knots), dtype=torch.float32)
        for some in batches(*places.shape):
            places[some] = positions(rows[some].x, knots)
        return Sample(places, *self.with_votes(rows))

    def block(self, rows: TrainingRows, warping: Warping) -> Block:
        return Block(warping.parts(rows.x)[0].float(), *self._rest(rows, rows.weights))

    def blocks(self, parts: Iterable[TrainingRows], warping: Warping) -> Iterator[Block]:
        return (self.block(part, warping) for part in parts)

    def posterior(self, solution: "_Solution", freq: Tensor, weight: Tensor) -> Posterior:
        knots, table, waves, weights = (t.cpu().numpy() for t in (*solution.warping, freq, weight))
        root = None if self.settings.is_classifier else solution.inverse_root.cpu().numpy()
        units = self.center, self.unit, self.unit
        return Posterior(knots, table, waves, weights, *units, root, solution.ridge)


class _Solution:
    """The direct solve for one kernel, with the ridge that predicts the judged rows best."""

    def __init__(
        self,
        reader: _Reader,
        warping: Warping,
        freq: Tensor,
        rows: TrainingRows,
        judged: TrainingRows,
        noise: float,
        shares: Tensor | None = None,
        earlier: NormalEquations | None = None,
    ) -> None:
        self.warping, self.freq, self.shares = warping, freq, shares
        blocks = reader.blocks(reader.settings.progress(rows.blocks(), "solving"), warping)
        self.equations = NormalEquations.of(blocks, freq, earlier)
        solver, block = DirectSolver(self.equations, freq, shares), reader.block(judged, warping)
        left_out, votes = solver.leaving_out(block), reader.with_votes(judged)[1]

        def error(ridge: float) -> float:
            squares = left_out(ridge).residuals.square().mean(1)
            return float((squares * votes).mean())

        # Few rows choose badly, so the likelihood's noise serves as a prior.
        def cost(ridge: float) -> float:
            return len(judged) * math.log(error(ridge) + 1e-30) + math.log(ridge / noise) ** 2 / 4

        self.ridge = min(solver.ridges(), key=cost)
        self.error, self.weight = error(self.ridge), solver.weight(self.ridge)
        self.residuals, self.variances = (part.cpu().numpy() for part in left_out(self.ridge))
        self.inverse_root = solver.inverse_root(self.ridge).float()


def _solve_large(reader: _Reader, smaller: _Solution, freq: Tensor, rows: TrainingRows) -> Tensor:
    parts, steps = rows.blocks(), reader.settings.progress(range(_MOST_ITERATIONS), "iterating")
    weight, converged = solve_iteratively(
        lambda: reader.blocks(parts, smaller.warping), freq, smaller.ridge, steps
    )
    if not converged:
        message = f"conjugate gradients did not converge in {_MOST_ITERATIONS} steps"
        warnings.warn(f"{message}; lower n_components", ConvergenceWarning, stacklevel=2)
    return weight
