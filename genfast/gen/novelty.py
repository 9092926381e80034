"""Keeps a mixture's decoded samples about as far from the training rows as new rows would be.

A decoder averages, and an average is close to everything. Wider codes make up for that.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from .networks import MixtureGenerator
from .training.process_group import ProcessGroup

# The goal leaves room for the sampling error of two medians.
LEAST_NOVELTY, _GOAL = 0.9, 0.94
_NARROWEST, _WIDEST, _HALVINGS = 1.0, 2.0, 5
_PROBES, _ROWS_AT_ONCE = 1000, 4096
# Squared distances under this share of the rows' variance are those of copies.
_COPY = 1e-4


@torch.no_grad()
def widen_until_novel(
    generator: MixtureGenerator, sample: Callable[[int], Tensor], rows: Tensor, group: ProcessGroup
) -> float:
    """Sets the narrowest width that meets the goal, and returns the samples' novelty.

    That is their median distance to the nearest row, over the same for rows that are each held out
    in turn, with their copies. `sample` must use the same noise on every call.
    """
    rows = rows.reshape(len(rows), -1)
    mean, span = rows.mean(0), rows.max() - rows.min()

    def centered(some: Tensor) -> Tensor:
        return ((some.reshape(len(some), -1) - mean) / span).float()

    def median_distance(points: Tensor, beyond: Tensor | float) -> Tensor:
        parts = (torch.cdist(points, centered(part)) for part in rows.split(_ROWS_AT_ONCE))
        nearest = [part.masked_fill_(part < beyond, torch.inf).amin(1) for part in parts]
        return torch.stack(nearest).amin(0).median()

    probes = centered(rows[:: 1 + len(rows) // _PROBES])
    held_out = median_distance(probes, (_COPY * probes.square().sum(1).mean()).sqrt())

    def novelty_at(width: float) -> float:
        generator.width = width
        return float(group.from_leader(median_distance(centered(sample(_PROBES)), 0) / held_out))

    low = high = _NARROWEST
    if novelty_at(low) < _GOAL:
        high = _WIDEST
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            low, high = (middle, high) if novelty_at(middle) < _GOAL else (low, middle)
    if (novelty := novelty_at(high)) < LEAST_NOVELTY:
        # Width is not what is missing, and would only spoil the samples.
        novelty = novelty_at(MixtureGenerator.width)
    return novelty
