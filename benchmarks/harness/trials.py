"""Short trials that find the fastest of several ways to do the same work."""

import math
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

Name = TypeVar("Name")

# After each round, only this many stay, and only if they took at most this multiple of the best.
_ROUNDS = (6, 3.0), (4, 1.6), (3, 1.3), (2, 1.15), (1, 1.0)
_SECONDS_PER_TRIAL = 0.004
# After this long, the second round is the last.
_SECONDS = 2


def seconds(step: Callable[[], object]) -> float:
    started = time.perf_counter()
    step()
    return time.perf_counter() - started


def fastest(steps: Mapping[Name, Callable[[], object]]) -> Name:
    """Each counts its best call, since noise only adds time."""
    best, started = dict.fromkeys(steps, math.inf), time.perf_counter()
    for number, (most, slack) in enumerate(_ROUNDS):
        if len(best) == 1 or (number >= 2 and time.perf_counter() - started > _SECONDS):
            break
        for name in best:
            deadline = time.perf_counter() + _SECONDS_PER_TRIAL
            best[name] = min(best[name], seconds(steps[name]))
            while time.perf_counter() < deadline:
                best[name] = min(best[name], seconds(steps[name]))
        ranked = sorted(best, key=best.__getitem__)[:most]
        best = {name: best[name] for name in ranked if best[name] <= slack * best[ranked[0]]}
    return next(iter(best))
