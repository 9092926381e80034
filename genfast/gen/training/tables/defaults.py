"""The size of a table's generator and the length of its training."""

from collections.abc import Sequence

import numpy as np

from genfast.data import Defaults
from genfast.data.tabular.bins import Bins

from ...config import Settings
from .likelihood import X

# Fewer rows than this do better with a narrow network that has no hidden layer of its own.
_FEW_ROWS = X("FEW", 4000)
_EPOCHS, _LEAST_STEPS, _MOST_STEPS = X("EP", 30), 300, X("MOST", 1500)
# Beyond this many numbers for a row, batches and then steps shrink, which bounds memory and time.
_USUAL_NUMBERS, _BATCH, _LEAST_BATCH = 20_000, 512, 128


def network_size(rows: int) -> tuple[int, int]:
    """The width and the depth."""
    return (int(X("H0", 64)), 0) if rows < _FEW_ROWS else (int(X("H", 128)), 1)


def numbers_of_a_row(columns: Sequence[Bins], rows: int) -> int:
    """About how many a training step keeps."""
    width, depth = network_size(rows)
    return len(columns) * width * (4 + 3 * depth) + 3 * sum(map(len, columns))


def advice_for(settings: Settings, columns: Sequence[Bins], rows: int) -> Defaults:
    excess = max(1, numbers_of_a_row(columns, rows) / _USUAL_NUMBERS)
    batch_size = max(_LEAST_BATCH, int(_BATCH / excess) // 64 * 64)
    most = _MOST_STEPS * min(1, _BATCH / batch_size / excess)
    steps = int(np.clip(_EPOCHS * rows // (batch_size // 2), _LEAST_STEPS, max(_LEAST_STEPS, most)))
    values = {"likelihood_steps": steps, "generator_steps": steps, "batch_size": batch_size}
    values |= {"trained_frequencies": 0 if settings.coarse_to_fine else 512}
    return Defaults(settings=values | {"num_frequencies": 4096, "lr": 2e-3})
