"""Runs one comparison: picks each contender's formula, checks its values, and then times it."""

import time
from collections.abc import Callable, Iterable, Mapping

import torch
from torch import Tensor

from benchmarks.harness import limits, machine, trials
from benchmarks.harness.comparisons import Comparison, Contest, Step
from benchmarks.harness.turns import Pace, take_turns, typical

from .contenders import FAISS, KEOPS, OURS, OURS_AVX2, PRODUCT, PYTORCH
from .results import Result, Timing


def formulas(step: Step | Mapping[str, Step]) -> Mapping[str, Step]:
    return {"": step} if callable(step) else step


def check(comparison: Comparison, most: int) -> None:
    """Every formula once, untimed."""
    with torch.set_grad_enabled(comparison.gradients):
        contest = comparison.prepare(most)
        for name, steps in contest.steps.items():
            for formula, step in formulas(steps).items():
                _require(contest, name, formula, step())


def measure(
    comparison: Comparison, most: int, pace: Pace, record: Callable[[Step], object] | None = None
) -> Result:
    """`record` is given genfast's step once that has been checked, unless it takes seconds."""
    with torch.set_grad_enabled(comparison.gradients):
        contest = comparison.prepare(most)
        probes = limits.probes() if contest.work else {}
        others = {name: probe.step for name, probe in probes.items()}
        if comparison.takes_seconds:
            timings = {name: _once(contest, name) for name in contest.steps}
            turns = take_turns(others, pace)
        else:
            timings, turns = _in_turns(contest, others, pace, comparison.memory_targets)
            if record:
                record(formulas(contest.steps[OURS])[timings[OURS].formula])
    rates = [probe.amount / typical(turns[name]) for name, probe in probes.items()]
    return Result(timings, contest.work, limits.Work(*rates) if rates else None)


def _in_turns(
    contest: Contest, others: Mapping[str, Callable[[], object]], pace: Pace, weighed: Iterable[str]
) -> tuple[dict[str, Timing], dict[str, list[float]]]:
    """The memory of the `weighed` contenders is measured even if they are not the fastest."""
    chosen = {name: _choose(contest, name) for name in contest.steps}
    steps = {name: formulas(contest.steps[name])[formula] for name, formula in chosen.items()}
    turns = take_turns({**steps, **others}, pace, steps.keys() - {OURS, OURS_AVX2, PRODUCT})
    slower = sorted(steps.keys() & PYTORCH, key=lambda name: typical(turns[name]))[1:]
    unreported = {OURS_AVX2, KEOPS, FAISS, PRODUCT, *slower}.difference(weighed)
    peaks = {name: machine.peak_bytes(steps[name]) for name in steps if name not in unreported}
    return {name: Timing(chosen[name], turns[name], peaks.get(name)) for name in steps}, turns


def _choose(contest: Contest, name: str) -> str:
    steps = formulas(contest.steps[name])
    if name.endswith("compiled") and len(steps) > 1:
        for step in steps.values():
            step()
    formula = trials.fastest(steps)
    _require(contest, name, formula, steps[formula]())
    return formula


def _once(contest: Contest, name: str) -> Timing:
    """For work that takes seconds, one call gives the values, the time and the memory."""
    ((formula, step),) = formulas(contest.steps[name]).items()
    found: list[Tensor] = []
    turns: list[float] = []

    def timed() -> list[Tensor]:
        started = time.perf_counter()
        found.extend(step())
        turns.append(time.perf_counter() - started)
        return found

    peak = machine.peak_bytes(timed)
    _require(contest, name, formula, found)
    return Timing(formula, turns, peak)


def _require(contest: Contest, name: str, formula: str, found: list[Tensor]) -> None:
    assert contest.is_right(name, found), f"wrong values from {name} {formula}".rstrip()
