"""GEN's tables beside those of other methods, and beside GEN with a part taken out."""

import functools
import math
import statistics
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

import genfast
from genfast.cli import formats
from genfast.tables.columns import Cells
from genfast.tables.files.csv_values import for_training
from genfast.tables.model import critic, likelihood
from genfast.tables.schema import Schema

from .output import report
from .table_rivals import gaussian_copula, sequential_trees

# From training rows and a seed, a function that draws as many rows with a seed.
Method = Callable[[pd.DataFrame, int], Callable[[int], pd.DataFrame]]

_TRAINING_SHARE, _MOST_TRAINING_ROWS = 2 / 3, 12_000


def _gen(training: pd.DataFrame, seed: int, **settings: Any) -> Callable[[int], pd.DataFrame]:
    model = genfast.GEN(seed=seed, **settings).fit(training)
    return lambda draw: model.sample(len(training), seed=draw)


def _gen_without_trial(
    training: pd.DataFrame, seed: int, **settings: Any
) -> Callable[[int], pd.DataFrame]:
    with mock.patch.object(critic, "USEFUL_SEPARATION", -math.inf):
        return _gen(training, seed, **settings)


def _gen_by_likelihood(training: pd.DataFrame, seed: int) -> Callable[[int], pd.DataFrame]:
    with mock.patch.object(critic, "MATCHING_WEIGHT", 0):
        return _gen_without_trial(training, seed, hinge_weight=0)


def _gen_by_fused_losses(training: pd.DataFrame, seed: int) -> Callable[[int], pd.DataFrame]:
    with mock.patch.object(likelihood.Likelihood, "forward", return_value=0):
        return _gen_without_trial(training, seed, likelihood_steps=0)


def _rival(make: Callable[..., Cells], **options: Any) -> Method:
    def fit(training: pd.DataFrame, seed: int) -> Callable[[int], pd.DataFrame]:
        schema, cells = Schema.of(training)
        is_ordered = [column.is_ordered for column in schema.columns]

        @functools.cache
        def draw(number: int) -> pd.DataFrame:
            rng = np.random.default_rng([seed, number])
            return schema.decode(make(cells, is_ordered, len(cells), rng, **options), rng)

        draw(0)  # these methods fit as they draw
        return draw

    return fit


METHODS: dict[str, Method] = {
    "GEN": _gen,
    "start": functools.partial(_gen, generator_steps=0),
    "likelihood-steps": _gen_by_likelihood,
    "all-steps": _gen_without_trial,
    "untrained": functools.partial(_gen, likelihood_steps=0, generator_steps=0),
    "fused-steps": _gen_by_fused_losses,
    "trees-5": _rival(sequential_trees, leaf=5),
    "trees-20": _rival(sequential_trees, leaf=20),
    "copula": _rival(gaussian_copula),
}


def tables(
    folder: Path,
    table: Path,
    held_out: Path | None = None,
    target: str | None = None,
    seeds: int = 3,
    draws: int = 3,
    method: list[str] | None = None,
) -> None:
    """Means over seeds and draws. Without `held_out`, each seed splits the table's different rows.

    Each `method` is a key of METHODS; by default all are run.
    """
    warnings.simplefilter("ignore", UserWarning)
    rows, lines = _read(table), []
    splits = [(rows, _read(held_out)) if held_out else _split(rows, seed) for seed in range(seeds)]
    for name in method or METHODS:
        scores = [_scores(METHODS[name], *s, target, seed, draws) for seed, s in enumerate(splits)]
        found = pd.DataFrame(scores)
        cells = {measure: f"{mean:.3f}" for measure, mean in found.mean().items()}
        cells["detection"] += f" ({found.detection.min():.3f} to {found.detection.max():.3f})"
        lines.append({"method": name, **cells, "seconds": f"{found.seconds.median():.0f}"})
    report(folder, "tables", lines)


def _read(path: Path) -> pd.DataFrame:
    if path.suffix != ".npz":
        return for_training(formats.read(path)[0])
    with np.load(path) as arrays:
        return pd.DataFrame(np.column_stack([arrays["x"], arrays["y"]])).add_prefix("x")


def _split(rows: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    rows = rows.drop_duplicates().sample(frac=1, random_state=seed)
    count = min(_MOST_TRAINING_ROWS, int(_TRAINING_SHARE * len(rows)))
    return rows[:count], rows[count:]


def _scores(
    method: Method,
    training: pd.DataFrame,
    held_out: pd.DataFrame,
    target: str | None,
    seed: int,
    draws: int,
) -> dict[str, float]:
    started = time.perf_counter()
    draw = method(training, seed)
    seconds = time.perf_counter() - started
    reports: list[Any] = [
        genfast.evaluate(draw(each), held_out, training, target=target, seed=each)
        for each in range(draws)
    ]
    measures: dict[str, Callable[[Any], float]] = {
        "detection": lambda found: found.detection,
        **({"utility": lambda found: found.utility} if target else {}),
        "broken rules": lambda found: found.broken_rules or 0,
        "copies": lambda found: found.copies - found.held_out.copies,
        "distance": lambda found: found.distance / found.held_out.distance,
    }
    means = {name: statistics.fmean(map(measure, reports)) for name, measure in measures.items()}
    return means | {"seconds": seconds}
