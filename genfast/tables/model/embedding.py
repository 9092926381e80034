"""The point that the ball and the matching loss see for a row of bins."""

import numpy as np
import torch
from torch import Tensor

from genfast.data import Labels

from ..bins import Bins
from .layout import Layout

# A category's commonest values get an axis each. The others get random directions among those.
_MOST_AXES, _LEAST_AXES, _AXES_OF_A_TABLE = 64, 16, 1024
# What training never saw lies this many typical distances from all that it did.
_UNSEEN = 3


class Embedding:
    def __init__(self, layout: Layout, labels: Labels | None, device: torch.device) -> None:
        columns, count = layout.bins_with(labels), len(layout.variables)
        most = int(np.clip(_AXES_OF_A_TABLE // count, _LEAST_AXES, _MOST_AXES))
        tables = [bins.features() if bins.is_ordered else _axes(bins, most) for bins in columns]
        self._tables = [torch.tensor(table, dtype=torch.float32, device=device) for table in tables]
        self._far = _UNSEEN * count**0.5
        self.ball_width = sum(table.shape[1] for table in tables[-count:]) + 1

    def __call__(self, codes: Tensor) -> Tensor:
        pairs = zip(self._tables, codes.long().unbind(1), strict=True)
        return torch.cat([table.index_select(0, own) for table, own in pairs], 1)

    def for_the_ball(self, points: Tensor, outlyingness: Tensor) -> Tensor:
        """Without a label, and with one more coordinate for a row's outlyingness."""
        return torch.column_stack([points[:, 1 - self.ball_width :], self._far * outlyingness])


def _axes(bins: Bins, most: int) -> np.ndarray:
    count = min(most, len(bins))
    # RandomState's numbers never change between versions, and a saved ball depends on these.
    signs = np.random.RandomState(0).randint(2, size=(len(bins), count)) * 2 - 1
    table = signs / np.sqrt(count)
    table[np.argsort(-bins.bin_shares, kind="stable")[:count]] = np.eye(count)
    return table - bins.bin_shares @ table
