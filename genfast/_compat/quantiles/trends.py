"""Columns that nearly follow from others, such as totals.

Quantiles would bend such a relation into a thin curved sheet, which samples then miss. So the
generator makes only what the other columns leave unexplained.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .columns import Floats, Name, Numbers

_MOST_UNEXPLAINED, _EXACT = 0.1, 1e-9  # shares of a column's variance
# With fewer, a column could be explained by chance, or be a flag that a sum would blur.
_LEAST_ROWS_FOR_A_COLUMN, _LEAST_VALUES = 10, 20


@dataclass
class QuantileTrend:
    """The column named `rest.name` is `constant`, plus `weights` times `sources`, plus the rest."""

    sources: list[Name]
    weights: list[float]
    constant: float
    rest: Numbers
    is_exact: bool

    def encode(self, frame: pd.DataFrame, rng: np.random.Generator | None) -> Floats:
        rest = frame[self.rest.name].astype(float) - self._expected(frame)
        if self.is_exact:
            # Rounding errors lie within the two values of `rest`, and must not move a score.
            rest = rest.where(rest.abs() > self.rest.values[-1], 0)
        return self.rest.encode(rest, None if self.is_exact else rng)

    def decode(
        self, block: Floats, frame: pd.DataFrame, column: Numbers, calibrate: bool
    ) -> pd.Series:
        cells = self._expected(frame)
        if self.is_exact:
            return pd.Series(column.rounded(cells)).astype(column.dtype)
        if calibrate:
            self.rest.calibrate(block)
        sums = (cells + self.rest.decode(block).to_numpy())[:, None]
        if calibrate:
            column.calibrate(sums)
        return column.decode(sums)

    def _expected(self, frame: pd.DataFrame) -> Floats:
        return frame[self.sources].to_numpy(float) @ self.weights + self.constant


def find_trends(frame: pd.DataFrame, columns: list[Numbers]) -> list[QuantileTrend]:
    """Best explained first. A trend's sources hold no column of an earlier one."""
    left = [column for column in columns if len(column.values) > 1]
    trends: list[QuantileTrend] = []
    while 2 <= len(left) <= len(frame) / _LEAST_ROWS_FOR_A_COLUMN:
        cells = frame[[column.name for column in left]].to_numpy(float)
        mean, spread = cells.mean(0), cells.std(0)
        standard = (cells - mean) / spread
        if not np.isfinite(standard).all():
            break
        # The ridge keeps exact relations invertible.
        inverse = np.linalg.inv(standard.T @ standard / len(cells) + 1e-12 * np.eye(len(left)))
        unexplained = np.where(
            [len(c.values) >= _LEAST_VALUES for c in left], 1 / inverse.diagonal(), 1
        )
        if unexplained[best := int(unexplained.argmin())] > _MOST_UNEXPLAINED:
            break
        name, others = left.pop(best).name, np.arange(len(mean)) != best
        weights = np.linalg.lstsq(standard[:, others], standard[:, best], rcond=1e-6)[0]
        weights *= spread[best] / spread[others]
        constant = float(mean[best] - mean[others] @ weights)
        cells = cells[:, best] - (cells[:, others] @ weights + constant)
        if is_exact := bool(unexplained[best] < _EXACT):
            cells = np.array([-1e-2, 1e-2]) * spread[best]
        rest = Numbers.of(name, pd.Series(cells))
        trends.append(
            QuantileTrend([c.name for c in left], weights.tolist(), constant, rest, is_exact)
        )
    return trends
