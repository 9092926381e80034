"""A field's fit, in two stages, so that it is solved only if it beats the other models."""

import numpy as np
import torch

from genfast._utils.progress import Progress
from genfast.backends import has_transforms

from ..calibration import deviations
from ..rows import Array, TrainingRows
from .field import Field, in_box
from .lattices import lattices_of
from .learning import learn_mixture
from .mixture import Mixture
from .neighbors import MISSING, Observations, Shells, conditioned
from .solver import solve

# Each row takes about a kilobyte during the fit.
MOST_COLUMNS, LEAST_ROWS, MOST_ROWS = 3, 200, 3_000_000
# For one, two and three columns. A transform then takes about a second.
_MOST_CELLS = 1 << 21, 1 << 21, 1 << 19
# Without transforms, the time goes with the rows times the frequencies.
_MOST_PHASES, _LEAST_CELLS = 1 << 31, 1 << 11
# The box ends this share of a side beyond all but a few rows, so that one cannot make it huge.
_MARGIN, _SHARE_BEYOND, _LEAST_BEYOND = 0.25, 1e-3, 2
# No column starts as less than this share of the most important one.
_LEAST_STRETCH = 0.01
# Detail is not worth resolving below this share of the variance of a prediction's error.
_DETAIL = 0.05


class Kriging:
    """`error` is the mean square for the first `judged` rows, as their neighbours predict them."""

    def __init__(
        self,
        rows: TrainingRows,
        targets: Array,
        slopes: Array,
        judged: int,
        rng: torch.Generator,
        progress: Progress,
    ) -> None:
        """The targets are standardised. `slopes` are rough inverse length scales, or 0."""
        x, self._dims, self._progress = rows.x.astype(np.float64), len(slopes), progress
        columns = np.flatnonzero(slopes)
        low, high = _bounds(x[:, columns])
        self._box = columns, low / 2 + high / 2, high - low
        points = in_box(x, *self._box)
        self._places = np.flatnonzero(((low <= x[:, columns]) & (x[:, columns] <= high)).all(1))
        self._judged = points[:judged], targets[:judged], rows.votes[:judged]

        self._most_cells = _MOST_CELLS[len(columns) - 1]
        if not has_transforms():
            self._most_cells = min(self._most_cells, _MOST_PHASES // len(x) + _LEAST_CELLS)
        stretch = torch.from_numpy(slopes[columns] * (high - low))
        stretch = (stretch / stretch.max()).clamp(min=_LEAST_STRETCH)
        y, votes, weights = (
            torch.from_numpy(each[self._places]) for each in (targets, rows.votes, rows.weights)
        )
        seen = Observations(points[self._places], y, votes, stretch.diag())
        self._mixture, metric = learn_mixture(seen, self._most_cells, rng, progress)
        self._seen = seen._replace(weights=weights, metric=metric)
        residuals, variances = self._left_out(self._mixture)
        self.error = float(np.mean(residuals**2 * rows.votes[:judged]))
        self._usual_variance = float(np.median(variances))

    def _left_out(self, mixture: Mixture) -> tuple[Array, Array]:
        """The judged rows' errors, and the variances that those should have."""
        seen, (at, targets, _) = self._seen, self._judged
        near = Shells(seen.for_search(seen.points)).neighbors(seen.for_search(at))
        near[torch.from_numpy(self._places)[near] == torch.arange(len(at))[:, None]] = MISSING
        residuals, variances = targets.copy(), np.empty(len(at))
        for some, found in conditioned(mixture, seen, near, at, at.new_ones(len(at))):
            residuals[some] -= (found.coefficients * seen.targets[near[some]]).sum(1).numpy()
            variances[some] = found.variances.numpy()
        return residuals, variances

    def length_scales(self) -> Array:
        found, (columns, _, sides) = np.full(self._dims, np.inf), self._box
        found[columns] = self._mixture.length_scales().numpy() * sides
        return found

    def solved(self, center: Array, unit: Array) -> Field:
        seen, usual = self._seen, self._usual_variance
        floor = float(self._mixture.noise) + _DETAIL * usual
        lattices = lattices_of(self._mixture, len(seen.points), floor, self._most_cells)
        duals, weight, mixture = solve(self._mixture, lattices, seen, usual, self._progress)
        weight = weight.view(2, -1) / len(lattices.freq) ** 0.5
        waves = lattices.freq, weight, lattices.counts, lattices.reaches
        # A row's error in a fit without it is its α times that error's variance.
        own = self._places[self._places < len(self._judged[0])]
        variances = self._left_out(mixture)[1][own]
        variances += float(mixture.noise) * (1 / seen.weights[: len(own)].numpy() - 1)
        scores = duals[: len(own)] * variances**0.5
        factor = deviations(scores[:, None], self._judged[2][own])
        arrays = [each.numpy() for each in (*waves, *mixture, *seen)]
        return Field(*self._box, *[*arrays, center, unit, factor * unit])


def _bounds(x: Array) -> tuple[Array, Array]:
    """By each column's distinct values."""
    low, high = np.empty((2, x.shape[1]))
    for axis, values in enumerate(map(np.unique, x.T)):
        beyond = min(max(_LEAST_BEYOND, int(_SHARE_BEYOND * len(values))), len(values) // 8)
        first, last = values[beyond], values[-1 - beyond]
        margin = _MARGIN * (last - first)
        kept = values[(first - margin <= values) & (values <= last + margin)]
        low[axis], high[axis] = kept[0], kept[-1]
    return low, high
