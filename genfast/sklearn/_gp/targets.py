"""Several targets: which of them share a model, and the models' predictions side by side."""

import math
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import torch

from .exact import Exact
from .kriging.field import Field
from .posterior import Posterior
from .rows import Array, TrainingRows
from .sketch import Sketch

_KINDS = {"exact": Exact, "features": Posterior, "field": Field}
_MOST_SEPARATE = 8
# Targets that share a model differ in noise by at most this factor, unless they have next to none.
_NOISE_RATIO, _LEAST_NOISE = 2.5, 1e-3


def groups_of(rows: TrainingRows, is_noise_stated: bool) -> list[list[int]]:
    """A few targets get a model each. Many share one with those of similar noise."""
    count = rows.Y.shape[1]
    if count <= _MOST_SEPARATE or is_noise_stated:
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

    parts: list[Exact | Posterior | Field]
    order: Array

    def as_state(self) -> dict[str, Any]:
        """Plain data, for a pickle."""
        kinds = [name for part in self.parts for name, kind in _KINDS.items() if type(part) is kind]
        parts = [{each.name: getattr(p, each.name) for each in fields(p)} for p in self.parts]
        return {"kinds": kinds, "parts": parts, "order": self.order}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        pairs = zip(state["kinds"], state["parts"], strict=True)
        return cls([_KINDS[kind](**part) for kind, part in pairs], state["order"])

    @property
    def noise_std(self) -> Array:
        return np.concatenate([part.noise_std for part in self.parts])[self.order]

    def mean(self, X: Array, device: torch.device) -> Array:
        return np.hstack([part.mean(X, device) for part in self.parts])[:, self.order]

    def deviations(self, X: Array, device: torch.device) -> Array:
        """2 × N × k: those of the function, and of the noise."""
        return np.concatenate([part.deviations(X, device) for part in self.parts], 2)[
            ..., self.order
        ]

    def correlations(self, X: Array, device: torch.device) -> Array:
        """N × N × k, of the function's values."""
        found = []
        for part in self.parts:
            covariance = part.covariance(X, device).numpy(force=True)
            sizes = covariance.diagonal().clip(0) ** 0.5
            inverse = np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes > 0)
            correlation = ((covariance + covariance.T) / 2 * inverse * inverse[:, None]).clip(-1, 1)
            found += [correlation] * len(part.center)
        return np.stack([found[place] for place in self.order], 2)
