"""Refuses a setting that asks for an array larger than the machine's memory, before training."""

import math

from genfast._utils.memory import require_memory

from .config import ResolvedSettings
from .training.splits import Unsplit
from .training.summary import Dataset

_FLOAT32_BYTES = 4
# A batch passes through hidden layers, however narrow its rows are.
_LEAST_ROW = 1024


def require_room(settings: ResolvedSettings, dataset: Dataset, split: Unsplit) -> None:
    if settings.batch_size < (least := split.least_batch_size):
        raise ValueError(f"batch_size must be at least the number of ranks, {least}")
    width = math.prod(dataset.rows.shape)
    dims = dataset.encoded_width or settings.code_dim or width
    # The numbers that each unit of a setting takes.
    numbers = {
        "code_dim": max(width, settings.code_dim),
        # Dense ones are also checked in float64, and each has two entries in the ball's centre.
        "num_frequencies": 8 if settings.sampling == "hadamard" else 3 * dims + 2,
        "trained_frequencies": dims,
        "batch_size": max(max(width, _LEAST_ROW) // split.group.size, dataset.activations),
        "noise_dim": max(dims, settings.batch_size),
        "autoencoder_steps": 1 if settings.code_dim else 0,
        "ball_steps": 1,
        "likelihood_steps": 1,
        "generator_steps": 1,
    }
    for name, each in numbers.items():
        value = int(getattr(settings, name))
        what = f"a fit with {name}={value} on rows of {width} numbers"
        require_memory(_FLOAT32_BYTES * value * int(each), what, dataset.rows.device)
