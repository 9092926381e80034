"""A quick, exact Gaussian process on a few rows. It shows what the real fit will have to face."""

import numpy as np
import torch
from torch import Tensor

from genfast._utils.progress import Progress

from .kernel import Warpings, unwarped
from .learning import maximize_evidence
from .rows import Array, Sample, TrainingRows

_CPU = torch.device("cpu")
_USUAL_ROWS, _EXTREME_ROWS, _STEPS = 256, 24, 30
ROWS_FOR_SPREAD = 20_000
_NOISES = [10.0**-power for power in range(-1, 6)]


def middle_and_spread(values: Array) -> tuple[Array, Array, Array]:
    """Each column's median, and the range of its middle four fifths, or else its whole range.

    The last result says for which columns the former was not zero.
    """
    values = values.astype(np.float64)
    low, middle, high = np.quantile(values, [0.1, 0.5, 0.9], 0, method="nearest")
    return middle, np.where(high > low, high - low, np.ptp(values, 0)), high > low


class Sketch:
    """Its targets are compressed: as they are in the middle, and logarithmic in the tails."""

    def __init__(self, rows: TrainingRows) -> None:
        self._middle, spread, self.has_spread = middle_and_spread(rows[:ROWS_FOR_SPREAD].y)
        self._spread = np.where(spread > 0, spread, 1)
        # A sample alone would not show which columns explain the extreme targets.
        sizes = np.abs(self.scaled(rows[_USUAL_ROWS:].y)).max(1)
        extreme = _USUAL_ROWS + np.argsort(-sizes)[:_EXTREME_ROWS]
        self.rows = rows[np.r_[: min(len(rows), _USUAL_ROWS), extreme]]
        self.targets = torch.from_numpy(np.arcsinh(self.scaled(self.rows.y)))
        self.votes = torch.from_numpy(self.rows.votes)

        start = unwarped(self.rows, _CPU)
        kernel = Warpings(start._replace(scales=0 * start.scales), 0 * start.knots[:, 0])
        sample = Sample(start.positions(self.rows.x), self.targets, self.votes)
        rng = torch.Generator("cpu").manual_seed(0)
        found = maximize_evidence(kernel, sample, rng, Progress(False), most_steps=_STEPS)
        self._space, self.noise = found.space, found.noise
        self._points = self.points(self.rows)

    def scaled(self, y: Array) -> Array:
        """Relative to the median, in spreads."""
        return ((y - self._middle) / self._spread).clip(-1e100, 1e100)

    def points(self, rows: TrainingRows) -> Tensor:
        return self._space.located(rows.x).points

    def covariances(self, rows: TrainingRows) -> Tensor:
        """With the sketch's own rows."""
        return self._space.covariance(self.points(rows), self._points)

    def precision(self, noise: float) -> Tensor:
        return (
            self._space.covariance(self._points, self._points) + (noise / self.votes).diag()
        ).inverse()

    def noise_levels(self) -> Array:
        """Each target's typical leave-one-out error, at the noise that suits it best."""
        errors = [
            (precision @ self.targets / precision.diagonal()[:, None]).abs().numpy()
            for precision in map(self.precision, _NOISES)
        ]
        return np.quantile(errors, 0.75, 1).min(0)
