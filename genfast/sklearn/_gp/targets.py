"""Several targets: which of them share a model, and the models' predictions side by side."""

import math
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import torch

from .kriging.field import Field
from .posterior import Posterior
from .rows import Array, TrainingRows
from .sketch import Sketch

_KINDS = {"features": Posterior, "field": Field}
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

    parts: list[Posterior | Field]
    order: Array

    def as_state(self) -> dict[str, Any]:
        """Plain data, for a pickle."""
        kinds = ["field" if isinstance(part, Field) else "features" for part in self.parts]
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

    def std(self, X: Array, device: torch.device) -> Array:
        return np.hstack([part.std(X, device) for part in self.parts])[:, self.order]
