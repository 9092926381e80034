"""Refuses settings that cannot fit in memory, before anything is trained.

Each size is a lower bound: it counts only tensors that certainly exist at the same time.
"""

import math

from genfast._utils.memory import require_memory
from genfast.data import Rows

from .config import ResolvedSettings
from .defaults import hidden_widths
from .networks import presets
from .networks.autoencoder import BATCH_SIZE, HIDDEN
from .training.splits import Unsplit
from .training.summary import NOISE_FOR_CLUSTERS

_BYTES = 4  # of a float32
# A weight in training has a gradient and Adam's two averages.
_TRAINED = 4

Counts = dict[str, int]  # of numbers, under the setting that is most to blame for them


def require_room(
    settings: ResolvedSettings,
    rows: Rows,
    network: str,
    split: Unsplit,
    encoded: int | None,
) -> None:
    """`network` is the kind of generator: "mixture", "perceptron" or "given". `encoded` is the
    width of a given encoder's output."""
    if settings.batch_size < (least := split.least_batch_size):
        raise ValueError(f"batch_size must be at least the number of ranks, {least}")
    width = math.prod(rows.shape)
    dims = encoded or settings.code_dim or width
    mine = split.rows(settings.batch_size)
    is_dense = settings.sampling != "hadamard"
    matrix = settings.num_frequencies * (dims if is_dense else 4)
    kept = {
        "autoencoder_steps": settings.autoencoder_steps * bool(settings.code_dim),
        "ball_steps": settings.ball_steps,
        "likelihood_steps": settings.likelihood_steps,
        "code_dim": 2 * HIDDEN * settings.code_dim,
    }
    codes = settings.code_dim * min(len(rows), BATCH_SIZE)
    # Frequencies are checked in float64. A step takes its share of them, the centre and the mean.
    checked = (3 if is_dense else 1) * matrix + 2 * settings.num_frequencies
    shard = (matrix + 4 * settings.num_frequencies) // split.group.size
    generator = _generator(settings, network, width, mine.stop - mine.start)
    generator["trained_frequencies"] = _TRAINED * settings.trained_frequencies * dims
    noise_rows = NOISE_FOR_CLUSTERS if network == "mixture" else 0
    stages = [
        {"code_dim": kept["code_dim"] * _TRAINED + codes} if kept["autoencoder_steps"] else {},
        kept | {"noise_dim": noise_rows * settings.noise_dim},
        kept | {"num_frequencies": checked},
        kept | generator | {"num_frequencies": matrix + 4 * settings.num_frequencies + shard},
    ]
    for stage in filter(None, stages):
        name = max(stage, key=stage.__getitem__)
        # The noise is as wide as the code, unless it is given.
        name = "code_dim" if name == "noise_dim" and settings.noise_dim == dims > 64 else name
        what = f"a fit with {name}={getattr(settings, name)} on rows of {width} numbers"
        require_memory(_BYTES * sum(stage.values()), what, rows.device)


def _generator(settings: ResolvedSettings, network: str, width: int, rows: int) -> Counts:
    """`rows` are those of a batch that this rank generates."""
    dims, noise_dim = settings.code_dim or width, settings.noise_dim
    is_trained, weights, widths = settings.generator_steps > 0, 0, [width]
    if network == "mixture":
        weights = (noise_dim + 1) * dims
        # Each row gets a copy of its map, and only without a code space is that done in parts.
        widths = [weights] if settings.code_dim else [2 * dims]
    elif network == "perceptron":
        hidden = hidden_widths(dims)
        weights, widths = hidden[0] * noise_dim + hidden[-1] * width, [*hidden, *hidden, 3 * width]
    elif settings.preset:
        widths += presets.activation_widths(settings.preset)
        weights = widths[1] * noise_dim
    # Training keeps every layer's output for the backward pass.
    batch = settings.batch_size * noise_dim + rows * (sum(widths) if is_trained else max(widths))
    counts = {"noise_dim": weights * (_TRAINED if is_trained else 1), "batch_size": 0}
    counts["batch_size" if settings.batch_size > noise_dim else "noise_dim"] += batch
    return counts | {"generator_steps": 2 * settings.generator_steps}
