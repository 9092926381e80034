"""Contenders take turns, so that a slow spell of the machine falls on all of them."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from . import machine

OURS, OURS_AVX2 = "genfast", "genfast AVX2"
TURNS = 3
_SECONDS_PER_TURN = 0.4


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_bytes: int | None


Timings = dict[str, Timing]


def take_turn(
    benchmark: Any, workload: object, name: str, formula: str, step: Callable[[], list[Tensor]]
) -> None:
    peak = machine.peak_bytes(step)
    # Also the warm-up after peak_bytes has emptied the allocator.
    calls, started = 0, time.perf_counter()
    while time.perf_counter() - started < _SECONDS_PER_TURN / 4:
        step()
        calls += 1
    benchmark.group = str(workload)
    benchmark.extra_info.update(contender=name, formula=formula, peak_bytes=peak)
    seconds = (time.perf_counter() - started) / calls
    benchmark.pedantic(step, rounds=max(2, round(_SECONDS_PER_TURN / seconds)))


def run_once(benchmark: Any, workload: object, name: str, step: Callable[[], Any]) -> Any:
    """For work that takes seconds. Returns its result."""
    results: list[Any] = []

    def timed() -> list[Tensor]:
        results.append(benchmark.pedantic(step, rounds=1))
        return []

    benchmark.group = str(workload)
    benchmark.extra_info.update(contender=name, formula="", peak_bytes=machine.peak_bytes(timed))
    return results[0]


def fastest_formulas(benchmarks: list[dict[str, Any]]) -> dict[str, Timings]:
    """For each workload and contender. A formula's time is the median over all its turns."""
    turns = defaultdict(list)
    for entry in benchmarks:
        info = entry["extra_info"]
        turns[entry["group"], info["contender"], info["formula"]].append(entry)
    best: dict[str, Timings] = defaultdict(dict)
    for (group, name, _), entries in turns.items():
        seconds = statistics.median(t for entry in entries for t in entry["stats"]["data"])
        peaks = [entry["extra_info"]["peak_bytes"] for entry in entries]
        if name not in best[group] or seconds < best[group][name].seconds:
            best[group][name] = Timing(seconds, None if None in peaks else max(peaks))
    return best
