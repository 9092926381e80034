"""Corrects a trained generator, so that the rows that keep the rules have each column's shares."""

from collections.abc import Sequence

import numpy as np
import torch

from ..bins import Bins
from .autoregressive import Autoregressive
from .layout import Layout

_MOST_ROWS, _MOST_CELLS = 1 << 14, 1 << 21
# Outside this range of rejected rows, shares are right already, or are beyond correcting.
_LEAST_REJECTED, _MOST_REJECTED = 0.01, 0.5
# A rare bin is taken to be kept about as often as others are, and no bin as under a third as often.
_PRIOR_ROWS, _LEAST_RATIO = 30, 1 / 3


def calibrate(
    network: Autoregressive,
    layout: Layout,
    columns: Sequence[Bins],
    rng: torch.Generator,
    rounds: int,
) -> None:
    """`columns` are the layout's, after any label. Each round allows for the rejected rows."""
    uniforms = network.draw_uniforms(min(_MOST_ROWS, _MOST_CELLS // len(columns)), rng)
    codes = network(uniforms, calibrate=[None] * len(columns))[0].cpu().numpy()
    for _ in range(rounds):
        drawn = layout.drawn(codes[:, -len(layout.variables) :], np.random.default_rng(0))
        cells, is_kept = layout.completed(drawn)
        is_kept &= layout.rules.hold(cells)
        if not _LEAST_REJECTED < 1 - (usual := is_kept.mean()) < _MOST_REJECTED:
            return
        fractions = []
        for own, bins in zip(codes.T, columns, strict=True):
            kept, rows = (np.bincount(own, weights, len(bins)) for weights in (is_kept, None))
            fraction = (kept + _PRIOR_ROWS * usual) / (rows + _PRIOR_ROWS)
            fractions.append(torch.from_numpy(fraction.clip(_LEAST_RATIO * usual)).to(uniforms))
        codes = network(uniforms, calibrate=fractions)[0].cpu().numpy()
