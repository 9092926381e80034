"""What a fit is given, and what each kind of model gives back."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from genfast._utils.progress import Progress

from .calibration import deviations, refined_noise
from .ridge import Block
from .rows import Array, Sample, TrainingRows, batches
from .space import Space

# Larger samples are held in float32.
_MOST_ROWS_IN_FLOAT64 = 4096


class FitOptions(NamedTuple):
    frequencies: int | None
    frequency_steps: int | None
    noise_std: float | None
    device: torch.device
    progress: Progress
    is_classifier: bool
    given_columns: int  # The others were derived from these.


@dataclass(frozen=True)
class Reader:
    """Brings rows to the device, with their targets standardised."""

    center: Array
    unit: Array
    settings: FitOptions

    @classmethod
    def of(cls, rows: TrainingRows, settings: FitOptions) -> Self:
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
    def variance(self) -> float | None:
        """Of the noise, if the user has stated it."""
        if (stated := self.settings.noise_std) is None:
            return None
        return float(np.clip(stated / self.divisor.mean(), 0, 1e4) ** 2)

    @property
    def divisor(self) -> Array:
        return np.where(self.unit > 0, self.unit, 1)

    def tensor(self, values: Array) -> Tensor:
        return torch.from_numpy(values).to(self.settings.device, torch.float64)

    def targets(self, rows: TrainingRows) -> Tensor:
        return self.tensor((rows.y - self.center) / self.divisor)

    def sample(self, rows: TrainingRows, space: Space) -> Sample:
        dtype = torch.float32 if len(rows) > _MOST_ROWS_IN_FLOAT64 else torch.float64
        places = space.knots.new_empty(len(rows), len(space.knots), dtype=dtype)
        for some in batches(*places.shape):
            places[some] = space.positions(rows[some].x)
        return Sample(places, self.targets(rows).to(dtype), self.tensor(rows.votes).to(dtype))

    def block(self, rows: TrainingRows, space: Space) -> Block:
        points, basis, places, _ = space.located(rows.x)
        weights = self.tensor(rows.weights) / space.noise_factors(places)
        return Block(points, basis, self.targets(rows), weights)

    def error(self, residuals: Tensor, rows: TrainingRows) -> float:
        """The mean square for these rows, which are the first of the residuals."""
        return float((residuals[: len(rows)].square().mean(1) * self.tensor(rows.votes)).mean())

    def calibrated(
        self, space: Space, rows: TrainingRows, residuals: Tensor, variances: Tensor
    ) -> tuple[Space, Array]:
        """The space with its noise refined, and a factor for each target's deviations.

        `variances` are those of the function at the rows, over the usual noise's.
        """
        places = space.positions(rows.x)
        if not self.settings.is_classifier and self.variance is None:
            features, votes = space.noise_features(places), self.tensor(rows.votes)
            noise = refined_noise(features, space.noise, residuals, variances, votes)
            space = space._replace(noise=noise)
        errors = residuals / (variances + space.noise_factors(places)).sqrt()[:, None]
        return space, deviations(errors.cpu().numpy(), rows.votes)
