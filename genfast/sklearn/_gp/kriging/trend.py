"""A field's linear trend, as the exact process on a batch of rows found it."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from genfast._utils.tensors import viewed

from ..learning import Evidence
from ..rows import Array, Sample
from ..space import Space


class Trend(NamedTuple):
    """A slope and its deviation for each column, in the target's deviations over the column's."""

    space: dict[str, Array]
    slopes: Array
    doubts: Array

    @classmethod
    def of(cls, evidence: Evidence, sample: Sample) -> Self:
        space, is_trend = evidence.space, evidence.space.trends()
        parts = {name: getattr(space, name)[is_trend] for name in ("kept", "means", "scales")}
        space = space._replace(**parts, noise=0 * space.noise)
        basis = space.basis(sample.positions[: len(evidence.duals)].double())
        left = 1 - (evidence.precision @ basis * basis).sum(0)
        found = (basis.T @ evidence.duals)[:, 0], (evidence.amplitude * left.clamp(min=0)).sqrt()
        return cls(space.arrays(), *(each.numpy(force=True) for each in found))

    def at(self, x: Array | Tensor) -> tuple[Tensor, Tensor]:
        """Its values, and what each slope's doubt adds beyond the training range (N × d)."""
        space = Space.of(self.space, torch.device("cpu"))
        at = space.located(x)
        beyond = at.basis - space.basis(at.positions)
        return at.basis @ viewed(self.slopes), beyond * viewed(self.doubts)
