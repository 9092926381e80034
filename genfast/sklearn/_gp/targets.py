"""Several targets: which of them share a model, and the models' predictions side by side."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from .posterior import Posterior
from .rows import Array, TrainingRows
from .sketch import Sketch

_MOST_SEPARATE = 8
# Targets that share a model differ in noise by at most this factor, unless they have next to none.
_NOISE_RATIO, _LEAST_NOISE = 2.5, 1e-3


def groups_of(rows: TrainingRows) -> list[list[int]]:
    """A few targets get a model each. Many share one with those of similar noise."""
    count = rows.Y.shape[1]
    if count <= _MOST_SEPARATE:
        return [[target] for target in range(count)]
    levels = Sketch(rows).noise_levels().clip(_LEAST_NOISE)
    groups: list[list[int]] = []
    least = -math.inf
    for target in levels.argsort(kind="stable").tolist():
        if levels[target] > _NOISE_RATIO * least:
            groups.append([])
            least = levels[target]
        groups[-1].append(target)
    return groups


@dataclass(frozen=True)
class Posteriors:
    """`order` has each target's place among the columns of all parts."""

    parts: list[Posterior]
    order: Array

    @property
    def noise_std(self) -> Array:
        return np.concatenate([part.noise_std for part in self.parts])[self.order]

    def mean(self, X: Array, device: torch.device) -> Array:
        return np.hstack([part.mean(X, device) for part in self.parts])[:, self.order]

    def std(self, X: Array, device: torch.device) -> Array:
        return np.hstack([part.std(X, device) for part in self.parts])[:, self.order]
