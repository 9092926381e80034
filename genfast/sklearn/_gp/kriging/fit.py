"""A field's fit, in two stages, so that it is solved only if it beats the other models."""

import numpy as np
import torch

from genfast.backends import has_transforms

from ..calibration import deviations, refined_noise
from ..reader import Reader
from ..rows import Array, TrainingRows, batches
from ..space import Space, noise_factors
from .field import Field, in_box, is_within
from .lattices import lattices_of
from .learning import learn_mixture
from .mixture import Mixture
from .neighbors import MISSING, Observations, Shells, best_stretch, predicted
from .solver import Solution, solve
from .trend import Trend

# Each row takes about a kilobyte during the fit.
MOST_COLUMNS, LEAST_ROWS, MOST_ROWS = 3, 200, 3_000_000
# For one, two and three columns. A transform then takes about a second.
_MOST_CELLS = 1 << 21, 1 << 21, 1 << 19
# Without transforms, the time goes with the rows times the frequencies.
_MOST_PHASES, _LEAST_CELLS = 1 << 31, 1 << 11
# The box ends this share of a side beyond all but a few rows, so that one cannot make it huge.
_MARGIN, _SHARE_BEYOND, _LEAST_BEYOND = 0.25, 1e-3, 2
# Intervals are narrowed only up to the variance that this share of the judged rows stay below.
_SHARE_JUDGED = 0.95
# Detail is not worth resolving below this share of the variance of a prediction's error.
_DETAIL = 0.05


class Kriging:
    """`error` is the mean square for the first `judged` rows, as their neighbours predict them;
    and once it is solved, as the field would without them."""

    def __init__(
        self,
        reader: Reader,
        rows: TrainingRows,
        trend: Trend,
        varies: Array,
        judged: int,
        rng: torch.Generator,
    ) -> None:
        """`varies` has a flag for each column."""
        self._reader, self._trend, self._judged = reader, trend, rows[:judged]
        progress, parts = reader.settings.progress, batches(len(rows), 16 * len(varies))
        line = torch.cat([trend.at(rows[some].x)[0] for some in parts])
        targets = (reader.targets(rows)[:, 0] - line).numpy()
        x, columns = rows.x, np.flatnonzero(varies)
        self._dims, self._votes, self._progress = len(varies), rows.votes[:judged], progress
        low, high = _bounds(x[:, columns].astype(np.float64))
        self._box = columns, low / 2 + high / 2, high - low
        self._most_cells = _MOST_CELLS[len(columns) - 1]
        if not has_transforms():
            self._most_cells = min(self._most_cells, _MOST_PHASES // len(x) + _LEAST_CELLS)

        points = in_box(x, *self._box)
        y, votes, weights = map(torch.from_numpy, (targets, rows.votes, rows.weights))
        seen = Observations(points, y, votes, best_stretch(points.numpy(), targets).diag())
        self._mixture, metric = learn_mixture(seen, self._most_cells, rng, progress)
        self._seen = seen._replace(weights=weights, metric=metric)
        means, variances = self._left_out(self._mixture)
        self.error = float(np.mean((targets[:judged] - means) ** 2 * self._votes))
        self._usual_variance = float(np.median(variances))

    def _left_out(self, mixture: Mixture) -> tuple[Array, Array]:
        """The judged rows' means and variances, given their neighbours."""
        seen, at = self._seen, self._seen.points[: len(self._votes)]
        near = Shells(seen.for_search(seen.points)).neighbors(seen.for_search(at))
        near[near == torch.arange(len(at))[:, None]] = MISSING
        return predicted(mixture, seen, near, at)

    def length_scales(self) -> Array:
        found, (columns, _, sides) = np.full(self._dims, np.inf), self._box
        found[columns] = self._mixture.length_scales().numpy() * sides
        return found

    def solved(self) -> Field | None:
        """None if there is nothing but noise about the trend."""
        seen, usual, is_inside = self._seen, self._usual_variance, is_within(self._seen.points)
        floor = float(self._mixture.noise) + _DETAIL * usual
        lattices = lattices_of(self._mixture, len(seen.points), floor, self._most_cells)
        if not len(lattices.freq):
            return None
        found = solve(self._mixture, lattices, seen.only(is_inside), usual, self._progress)
        weight = found.weight.view(2, -1) / len(lattices.freq) ** 0.5
        waves = lattices.freq, weight, lattices.variances, lattices.counts, lattices.reaches
        arrays = [each.numpy() for each in (*waves, *found.mixture, *seen)]
        arrays += [
            np.array(lattices.left_out),
            np.array(usual),
            self._reader.center,
            self._reader.unit,
        ]
        space, *calibration = self._calibration(found, is_inside[: len(self._votes)].numpy())
        return Field(space.arrays(), *[*self._trend[1:], *self._box, *arrays, *calibration])

    def _calibration(self, found: Solution, is_inside: Array) -> tuple[Space, Array, Array]:
        """A row's error in a fit without it is its α times that error's variance."""
        usual, count = self._left_out(found.mixture)[1][is_inside], is_inside.sum()
        weights = self._seen.weights.numpy()[: len(is_inside)][is_inside]
        variances = usual + float(found.mixture.noise) * (1 / weights - 1)
        errors = found.duals[:count] * variances + found.residuals[:count]
        self.error = float(np.mean(errors**2 * self._votes[is_inside]))
        space, rows = Space.of(self._trend.space, torch.device("cpu")), self._judged[is_inside]
        features = space.noise_features(space.positions(rows.x))
        scaled, votes = map(torch.from_numpy, ((errors / variances**0.5)[:, None], rows.votes))
        noise = refined_noise(features, space.noise, scaled, 0 * votes, votes)
        scaled = scaled / noise_factors(features, noise).sqrt()[:, None]
        factor, most = deviations(scaled.numpy(), rows.votes)[0], np.quantile(usual, _SHARE_JUDGED)
        return space._replace(noise=noise), np.array(factor**2), np.array(most)


def _bounds(x: Array) -> tuple[Array, Array]:
    beyond = max(_LEAST_BEYOND, int(_SHARE_BEYOND * len(x)))
    first, last = np.partition(x, [beyond, -1 - beyond], 0)[[beyond, -1 - beyond]]
    margin = np.where(last > first, _MARGIN * (last - first), np.inf)
    near = np.where((first - margin <= x) & (x <= last + margin), x, np.nan)
    return np.nanmin(near, 0), np.nanmax(near, 0)
