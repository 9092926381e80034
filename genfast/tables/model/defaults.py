"""The size of a table's generator and the length of its training."""

from collections.abc import Sequence

from genfast.data import Defaults
from genfast.gen.config import Settings

from ..bins import Bins

# Few rows, or very many bins, do better with a narrow network that has no hidden layer of its own.
_FEW_ROWS, _MANY_BINS = 4000, 8192
_EPOCHS, _LEAST_STEPS, _MOST_LIKELIHOOD_STEPS, _MOST_GENERATOR_STEPS = 50, 300, 1500, 1000
# Beyond this many numbers for a row, batches and then steps shrink, which bounds memory and time.
_USUAL_NUMBERS, _BATCH, _LEAST_BATCH = 32_000, 512, 128


def network_size(columns: Sequence[Bins], rows: int) -> tuple[int, int]:
    """The width and the depth."""
    return (64, 0) if rows < _FEW_ROWS or sum(map(len, columns)) > _MANY_BINS else (128, 1)


def numbers_of_a_row(columns: Sequence[Bins], rows: int) -> int:
    """About how many a training step keeps."""
    width, depth = network_size(columns, rows)
    return len(columns) * width * (4 + 3 * depth) + 3 * sum(map(len, columns))


def recommend(settings: Settings, columns: Sequence[Bins], rows: int) -> Defaults:
    excess = max(1, numbers_of_a_row(columns, rows) / _USUAL_NUMBERS)
    batch_size = max(_LEAST_BATCH, int(_BATCH / excess) // 64 * 64)
    wanted, share = _EPOCHS * rows // (batch_size // 2), min(1, _BATCH / batch_size / excess)
    limits = {"likelihood_steps": _MOST_LIKELIHOOD_STEPS, "generator_steps": _MOST_GENERATOR_STEPS}
    values = {
        key: max(_LEAST_STEPS, min(wanted, int(share * most))) for key, most in limits.items()
    }
    values |= {"batch_size": batch_size, "num_frequencies": 4096}
    values |= {"trained_frequencies": 0 if settings.coarse_to_fine else 512}
    return Defaults(settings=values | {"lr": 1e-3 if rows < _FEW_ROWS else 3e-3}, own_loss=True)
