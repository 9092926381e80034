"""Contenders take short turns, so that a slow spell of the machine falls on all of them."""

import math
import time
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from .trials import seconds

# A first call that is shorter than this is not timed: it finds the caches as a rival left them.
_SECONDS_TO_WARM = 0.03
# A baseline this slow, and this many times slower than the fastest one, sits out some rounds.
_SLOW_SECONDS, _SLOW_RATIO, _SLOW_PERIOD = 0.1, 2, 3


class Pace(NamedTuple):
    rounds: int
    seconds_per_turn: float
    # Once the turns have taken this long, and had their least rounds, they stop.
    seconds: float = math.inf
    least_rounds: int = 1


def take_turns(
    steps: Mapping[str, Callable[[], object]], pace: Pace, baselines: Collection[str] = ()
) -> dict[str, list[float]]:
    """Each contender's seconds for a call, in each of its turns."""
    turns: dict[str, list[float]] = {name: [] for name in steps}
    deadline = time.perf_counter() + pace.seconds
    for number in range(pace.rounds):
        if number >= pace.least_rounds and time.perf_counter() > deadline:
            break
        for name, step in steps.items():
            if number % _SLOW_PERIOD == 0 or not _is_far_behind(
                name, {b: turns[b] for b in baselines}
            ):
                turns[name].append(_turn(step, pace.seconds_per_turn))
    return turns


def typical(turns: list[float]) -> float:
    """The lower quartile. A busy neighbour only adds time, and most to code of many short steps."""
    return float(np.quantile(turns, 0.25))


def _turn(step: Callable[[], object], length: float) -> float:
    if (first := seconds(step)) >= _SECONDS_TO_WARM:
        return first
    deadline, calls = time.perf_counter() + length, [seconds(step)]
    while time.perf_counter() < deadline:
        calls.append(seconds(step))
    return float(np.median(calls))


def _is_far_behind(name: str, turns: dict[str, list[float]]) -> bool:
    if name not in turns:
        return False
    return min(turns[name]) > max(_SLOW_SECONDS, _SLOW_RATIO * min(map(min, turns.values())))
