"""The weights that take some of a table's columns into a hidden state, and out of it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from genfast._utils.devices import rows_at

from ..bins import Bins

NEVER = -1e9  # the logit of padding, and of bins that are not allowed
_FIRST_SPREAD, _OUTPUT_GAIN, _MOST_LOG_PRECISION = 0.2, 2, 10
_CALIBRATION_ROUNDS, _MOST_CORRECTED = 20, 5


class ColumnGroup(nn.Module):
    """Columns of one kind and of similar size, padded so that one product serves them all.

    An ordered column's weights belong to its smooth features, so neighbouring bins learn together.
    """

    log_shares: Tensor  # columns × 1 × bins
    basis: Tensor  # columns × bins × (features + 3); the last are 1, z and z² for the normal score

    def __init__(self, columns: Sequence[Bins], width: int) -> None:
        super().__init__()
        self.is_ordered, self.size = columns[0].is_ordered, max(map(len, columns))
        shares = _stacked([np.log(bins.bin_shares)[None] for bins in columns], NEVER)
        self.register_buffer("log_shares", shares, persistent=False)
        self.corrections, features = nn.Buffer(torch.zeros_like(shares)), self.size
        if self.is_ordered:
            own = _stacked([bins.features() for bins in columns], 0)
            filled = [np.arange(self.size)[:, None] < len(bins.starts) for bins in columns]
            scores, features = 2 * own[..., :1], own.shape[2]
            basis = torch.cat([own, _stacked(filled, 0), scores, scores**2], 2)
            self.register_buffer("basis", basis, persistent=False)
        inputs = shares.new_empty(len(columns), features, width).normal_(std=_FIRST_SPREAD)
        outputs = features + 2 if self.is_ordered else features
        self.inputs = nn.Parameter(inputs)
        self.outputs = nn.Parameter(shares.new_zeros(len(columns), width, outputs))
        self.bias = nn.Parameter(shares.new_zeros(len(columns), 1, outputs))

    def additions(self) -> Tensor:
        """What each bin adds to the hidden state: columns × bins × width."""
        return self.basis[..., :-3] @ self.inputs if self.is_ordered else self.inputs

    def amounts(self) -> Tensor:
        """Each bin's score and value, on which later columns are regressed: columns × bins × 2."""
        return self.basis[..., :2]

    def logits(self, hidden: Tensor, normal: Tensor | None, own: slice = slice(None)) -> Tensor:
        """For the columns `own`. `normal` has the mean and log deviation from that regression."""
        gain = _OUTPUT_GAIN / math.sqrt(hidden.shape[2])
        out = torch.baddbmm(self.bias[own], hidden, self.outputs[own], alpha=gain)
        if normal is None:
            return out + self.log_shares[own]
        weights, shift, widening = out.split([out.shape[2] - 2, 1, 1], 2)
        mean, log_deviation = normal.split(1, 2)
        mean = mean + shift * log_deviation.detach().exp() / 2
        log_precision = (-2 * log_deviation - widening / 2).clamp(max=_MOST_LOG_PRECISION)
        precision = log_precision.exp()
        # The logarithm of that normal density over the standard one, as a polynomial in the score.
        powers = (log_precision - precision * mean**2) / 2, precision * mean, (1 - precision) / 2
        weights = torch.cat([weights, *powers], 2)
        return torch.baddbmm(self.log_shares[own], weights, self.basis[own].mT)

    def calibrate(self, logits: Tensor, at: int, kept: Tensor | None) -> None:
        """Corrects a column's logits, so that on average each bin gets its share (Sinkhorn).

        `kept` is the fraction of each bin's rows that sampling will keep.
        """
        chances, wanted = logits.softmax(1) + 1e-12, self.log_shares[at, 0].exp()
        if kept is not None:
            wanted[: len(kept)] /= kept
            wanted /= wanted.sum()
        factors = torch.ones_like(wanted)
        for _ in range(_CALIBRATION_ROUNDS):
            factors = wanted * len(chances) / ((1 / (chances @ factors)) @ chances)
        self.corrections[at, 0] = factors.log().clamp(-_MOST_CORRECTED, _MOST_CORRECTED)


def looked_up(tables: Tensor, codes: Tensor) -> Tensor:
    """Each column's codes in its own table."""
    starts = torch.arange(len(tables), device=codes.device)[:, None] * tables.shape[1]
    return rows_at(tables.flatten(0, 1), codes + starts)


def _stacked(matrices: list[NDArray[Any]], padding: float) -> Tensor:
    stack = np.full((len(matrices), *np.max([m.shape for m in matrices], 0)), padding, np.float32)
    for out, matrix in zip(stack, matrices, strict=True):
        out[: len(matrix), : matrix.shape[1]] = matrix
    return torch.from_numpy(stack)
