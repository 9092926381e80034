"""A whole fit: learn the kernel on a sample, solve in each way that suits, and keep the best."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .exact import Exact, ExactSolution, optimism
from .features import FeatureSolution
from .kernel import Kernel, LinearFit, Stretches, unwarped
from .kriging.field import Field
from .kriging.fit import LEAST_ROWS, MOST_COLUMNS, MOST_ROWS, Kriging
from .kriging.trend import Trend
from .learning import JITTER, maximize_small
from .outliers import gross_errors
from .posterior import Posterior
from .reader import FitOptions, Reader
from .restarts import columns_with_detail, learn_kernel
from .rows import Array, TrainingRows, batches
from .space import Space, widened
from .training import train_frequencies, usual_steps

# Of frequencies. With more than the most, conjugate gradients take over from the usual number.
USUAL, MOST_SOLVED_DIRECTLY = 1024, 2048
# A rough kernel gets as many frequencies as make so many phases, if that is within these limits.
_PHASES, _LEAST_MANY, _MOST_MANY, _MOST_TARGETS_FOR_MANY = 2**28, 8192, 65_536, 8
# With less noise, conjugate gradients take too long, and trained frequencies do better.
_LEAST_NOISE_FOR_MANY = 5e-3
# Up to so many rows, the plain kernel is the only one; can settle the fit; and is tried.
_MOST_ONLY_PLAIN, _MOST_SETTLED, _MOST_PLAIN = 25, 100, 400
# It settles the fit if it finds no noise, and leaves at most this share of the variance.
_MOST_LEFT = 0.25
# A column's range on one side of its median, over that on the other; and a peak over the rest.
_MOST_SKEW, _HIGHEST_PEAK = 8.0, 20.0
_NEARLY_EXACT = 0.03  # the median error, over the target's deviation
# Up to so many rows are solved exactly. Kriging cannot then gain if the function's variance is
# below this share of the noise's, and neighbours do not err alike.
MOST_EXACT, _RESOLVED = 2000, 0.1
# The kernel is learned on a sample of at most so many rows and cells.
_MOST_ROWS_SAMPLED, _MOST_CELLS_SAMPLED = 400_000, 1 << 25
# Fewer rows keep their random frequencies, and none of them are held out.
_LEAST_ROWS_SPLIT, _HELD_OUT_SHARE, _LEAST_HELD_OUT, _MOST_HELD_OUT = 1500, 0.1, 300, 4000
# Wider frequencies are tried if the squared error is this many times the exact process's.
_MOST_LOSS = 1.15
# Shares of a squared error. Below the first, kriging takes the place of features. Below the
# second, a model has so clearly won that slower ones are not tried.
_LEAST_GAIN, _CLEAR_GAIN = 0.97, 0.7

Solution = ExactSolution | FeatureSolution


class Fit(NamedTuple):
    """`unseen` has the predictions for the `judged` rows, each made without that row. A
    field has none."""

    posterior: Exact | Posterior | Field
    length_scales: Array
    judged: TrainingRows
    unseen: Array | None
    has_learned_frequencies: bool = False
    outliers: Array = np.zeros(0, int)


def fit(rows: TrainingRows, settings: FitOptions, rng: torch.Generator) -> Fit:
    plain, outliers = _plain(rows, settings), rows.places[:0]
    if not (_is_settled(plain) or settings.is_classifier or settings.noise_std == 0):
        is_gross = gross_errors(rows)
        kept = rows[~is_gross]
        others = _plain(kept, settings) if is_gross.any() else plain
        # Among few exact rows, an odd value is a narrow peak, and may be the very one sought.
        is_exact = others and others.residuals.abs().median() < _NEARLY_EXACT
        is_few = len(rows) <= _MOST_SETTLED
        if not (is_exact and is_few and np.ptp(rows.y) < _HIGHEST_PEAK * np.ptp(kept.y)):
            plain, outliers, rows = others, rows.places[is_gross], kept
    if plain and (_is_settled(plain) or (len(rows) <= _MOST_ONLY_PLAIN and not _is_skewed(rows))):
        return _finished(plain, plain.space)._replace(outliers=outliers)
    return _Search(rows, settings, rng).best(plain)._replace(outliers=outliers)


def _is_settled(plain: ExactSolution | None) -> bool:
    if not plain or plain.ridge > JITTER or len(plain.judged) > _MOST_SETTLED:
        return False
    return plain.reader.error(plain.residuals, plain.judged) < _MOST_LEFT


def _is_skewed(rows: TrainingRows) -> bool:
    low, middle, high = np.quantile(rows.x.astype(np.float64), [0, 0.5, 1], 0)
    shorter, longer = np.sort([middle - low, high - middle], 0)
    return bool(((longer > _MOST_SKEW * shorter) & (shorter > 0) & (rows.levels == 0)).any())


def _plain(rows: TrainingRows, settings: FitOptions) -> ExactSolution | None:
    """A smooth kernel on the columns as they are. Exact data needs it: warpings have kinks."""
    if settings.frequencies or settings.is_classifier or len(rows) > _MOST_PLAIN:
        return None
    start, reader = unwarped(rows, settings.device), Reader.of(rows, settings)
    sample = reader.sample(rows, start)
    evidence = maximize_small(
        Stretches(start, LinearFit.of(start, sample).trends, sample.positions),
        sample,
        reader.variance,
    )
    return ExactSolution(reader, rows, evidence)


def _finished(solution: Solution, space: Space) -> Fit:
    posterior, judged = solution.posterior(), solution.judged
    unseen = judged.y - solution.residuals.cpu().numpy() * solution.reader.unit
    return Fit(posterior, space.length_scales(), judged, unseen)


class _Search:
    def __init__(self, rows: TrainingRows, settings: FitOptions, rng: torch.Generator) -> None:
        self._rows, self._settings, self._rng = rows, settings, rng
        most = max(_LEAST_ROWS_SPLIT, _MOST_CELLS_SAMPLED // (rows.X.shape[1] + rows.Y.shape[1]))
        sampled = rows[: min(_MOST_ROWS_SAMPLED, most)]
        held = int(np.clip(_HELD_OUT_SHARE * len(sampled), _LEAST_HELD_OUT, _MOST_HELD_OUT))
        self._held = held = held if len(rows) >= _LEAST_ROWS_SPLIT else 0
        self._reader, self._judged = Reader.of(sampled, settings), rows[: held or len(rows)]

        even = sampled.with_even_classes() if settings.is_classifier else sampled
        start, reader = unwarped(sampled, settings.device), Reader.of(even, settings)
        self._training = reader.sample(even[held:], start)
        self._held_out = reader.sample(even[:held], start) if held else None
        noise_varies = settings.noise_std is None and not settings.is_classifier
        line = LinearFit.of(start, self._training)
        kernel = Kernel(
            start,
            line._replace(trends=line.trends * (not settings.is_classifier)),
            self._training.positions,
            noise_varies,
        )
        how = rng, settings.progress, reader.variance
        self._kernel, self._evidence = learn_kernel(kernel, self._training, *how)

    def _error(self, solution: Solution) -> float:
        return self._reader.error(solution.residuals, self._judged) * solution.optimism**2

    def best(self, plain: ExactSolution | None) -> Fit:
        count, space = self._settings.frequencies or USUAL, self._evidence.space
        direct = count if count <= MOST_SOLVED_DIRECTLY else USUAL
        smooth = space.smooth_frequencies(direct, self._rng)
        best, many = self._first(plain, direct)
        has_detail = not isinstance(best, ExactSolution) or self._leaves_detail(best)
        kriging, trained = self._kriging() if has_detail else None, None
        is_field = kriging is not None and kriging.error < _CLEAR_GAIN * self._error(best)
        # Whether other random frequencies can still gain.
        is_open = isinstance(best, FeatureSolution) and not (is_field and self._is_noisy)
        if isinstance(best, FeatureSolution) and many is not None and not is_field:
            more = best.with_more_than_rows(many, self._held)
            is_open = self._error(more) > _MOST_LOSS * self._error(best)
            best = min(best, more, key=self._error)
        if not is_field and (trained := self._trained(smooth, self._error(best))):
            is_open &= self._error(trained) > _CLEAR_GAIN * self._error(best)
            best = min(best, trained, key=self._error)
        if is_open and not self._settings.frequencies:
            usual = self._features(space, space.frequencies(direct, self._rng))
            best = min(best, usual, key=self._error)
        if is_open and direct == count and self._error(best) > _MOST_LOSS * self._exact_error():
            best = min(best, self._features(space, *widened(smooth)), key=self._error)

        least = self._reader.error(best.residuals, self._judged)
        if kriging and kriging.error < _LEAST_GAIN * least:
            with torch.device("cpu"):
                field = kriging.solved()
            # The solver may have had to take some of the target for noise.
            if field and kriging.error < least:
                return Fit(field, kriging.length_scales(), self._judged, None)
        if isinstance(best, FeatureSolution) and direct < count:
            best.extend(space.frequencies(count - direct, self._rng), self._held)
        found = _finished(best, space if best is trained else best.space)
        return found._replace(has_learned_frequencies=best is trained)

    def _leaves_detail(self, exact: ExactSolution) -> bool:
        places = exact.space.positions(self._rows.x)
        is_sparse = float(exact.spreads.median()) > _RESOLVED
        return is_sparse or bool(columns_with_detail(self._kernel, places, exact.residuals))

    def _first(self, plain: ExactSolution | None, count: int) -> tuple[Solution, Tensor | None]:
        """The quick solution that others must beat, and many more frequencies if they may gain."""
        space, is_given = self._evidence.space, bool(self._settings.frequencies)
        if len(self._rows) <= MOST_EXACT and not is_given:
            exact = ExactSolution(self._reader, self._rows, self._evidence)
            return min(filter(None, [exact, plain]), key=self._error), None
        drawn = space.frequencies((many := self._many()) or count, self._rng)
        few = self._features(space, drawn if is_given else drawn[: USUAL // 2])
        return few, drawn if many else None

    @property
    def _is_noisy(self) -> bool:
        return self._evidence.noise >= _LEAST_NOISE_FOR_MANY

    def _exact_error(self) -> float:
        found = self._evidence
        return float((found.duals / found.precision.diagonal()[:, None]).square().mean())

    def _many(self) -> int:
        """How many frequencies to try beyond the usual ones, or 0."""
        count, targets = min(_MOST_MANY, _PHASES // len(self._rows)), self._rows.Y.shape[1]
        is_suited = self._evidence.space.roughness[0] > 0 and targets <= _MOST_TARGETS_FOR_MANY
        is_suited &= self._is_noisy
        return count if is_suited and count >= _LEAST_MANY and not self._settings.frequencies else 0

    def _features(self, space: Space, *waves: Tensor) -> FeatureSolution:
        """Random frequencies have seen no row, so more than the held-out ones can judge them."""
        most = next(batches(_MOST_HELD_OUT, self._rows.X.shape[1])).stop
        rows = self._rows, self._rows[: max(len(self._judged), most)]
        found = FeatureSolution(self._reader, *rows, space, self._evidence.noise, *waves)
        found.optimism = 1 if self._held else optimism(self._evidence, len(self._rows))
        return found

    def _trained(self, freq: Tensor, rival: float) -> FeatureSolution | None:
        settings = self._settings
        steps = usual_steps(self._training, freq)
        steps = steps if settings.frequency_steps is None else settings.frequency_steps
        # Only the exact process keeps to a stated noise.
        if settings.noise_std is not None and len(self._rows) <= MOST_EXACT:
            return None
        if not (steps and self._held_out):
            return None
        how = steps, rival, self._rng, settings.progress
        found = train_frequencies(self._kernel, freq, self._training, self._held_out, *how)
        if not found:
            return None
        rows = self._rows, self._judged
        return FeatureSolution(self._reader, *rows, found[0], self._evidence.noise, found[1])

    def _kriging(self) -> Kriging | None:
        """For one target on few numeric columns, unless the user has chosen features or noise."""
        settings, rows, space = self._settings, self._rows[:MOST_ROWS], self._evidence.space
        given = settings.given_columns
        varies = np.isfinite(space.length_scales()) & (np.arange(len(rows.levels)) < given)
        if settings.frequencies or settings.is_classifier or settings.noise_std is not None:
            return None
        if len(rows) < LEAST_ROWS or rows.levels.any() or not 0 < varies.sum() <= MOST_COLUMNS:
            return None
        if rows.Y.shape[1] > 1 or not self._reader.unit:
            return None
        trend = Trend.of(self._evidence, self._training)
        reader = replace(self._reader, settings=settings._replace(device=torch.device("cpu")))
        with torch.device("cpu"):
            return Kriging(reader, rows, trend, varies, len(self._judged), self._rng)
