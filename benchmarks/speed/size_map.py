"""The map of sizes: our speed over eager PyTorch's, across rows, columns and outputs."""

import functools
import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from benchmarks.harness.comparisons import Contest
from benchmarks.harness.turns import Pace, take_turns, typical

from . import drop_in
from .contenders import EAGER, OURS

ROWS = 1, 8, 64, 512, 4096, 65536
DIMS = 2, 16, 128, 784
OUTPUTS = 1, 10, 100, 1000
_FREQUENCIES = 300
_PACE = Pace(rounds=5, seconds_per_turn=0.004, seconds=0.4)

Grid = list[list[float]]  # a line for each of ROWS, and a column for each of DIMS × OUTPUTS


@dataclass(frozen=True)
class Panel:
    name: str
    title: str
    outputs: str  # what OUTPUTS counts
    prepare: Callable[[int, int, int, bool], Contest]
    option: bool  # prepare's last argument
    gradients: bool = False

    def __str__(self) -> str:
        return self.name


def _both(name: str, title: str, outputs: str, prepare: Callable[..., Contest]) -> list[Panel]:
    return [
        Panel(f"{name}-forward", f"{title}, no gradients", outputs, prepare, False),
        Panel(f"{name}-backward", f"{title}, with gradients", outputs, prepare, True, True),
    ]


PANELS = [
    *_both(
        "linear",
        f"FourierLinear, D = {_FREQUENCIES}",
        "outputs",
        functools.partial(drop_in.linear, count=_FREQUENCIES),
    ),
    *_both("features", "fourier_features", "frequencies", drop_in.features),
    Panel("planes-unpacked", "sign_projection, ±1", "planes", drop_in.signs, False),
    Panel("planes-packed", "sign_projection, packed", "planes", drop_in.signs, True),
]


def measure(panel: Panel, most: int) -> Grid:
    """A cell is NaN if the two sides give different values."""
    with torch.set_grad_enabled(panel.gradients):
        return [
            [
                _ratio(panel, min(rows, most), min(dims, most), min(outputs, most))
                for dims, outputs in itertools.product(DIMS, OUTPUTS)
            ]
            for rows in ROWS
        ]


def _ratio(panel: Panel, rows: int, dims: int, outputs: int) -> float:
    contest = panel.prepare(rows, dims, outputs, panel.option)
    steps = {name: step for name, step in contest.steps.items() if callable(step)}
    checked = {}
    for name, step in steps.items():
        started = time.perf_counter()
        found = step()
        checked[name] = time.perf_counter() - started
        if not contest.is_right(name, found):
            return math.nan
    turns = take_turns(steps, _PACE)
    # The checked call counts as a turn, which in the largest cells is one of two.
    return typical([checked[EAGER], *turns[EAGER]]) / typical([checked[OURS], *turns[OURS]])
