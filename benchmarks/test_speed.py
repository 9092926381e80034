"""Times genfast beside its peers. A wrong result fails, and is not timed."""

import functools
import time
from collections.abc import Iterator
from typing import Any

import pytest
import torch

import genfast
from genfast import functional as F
from genfast.backends import cpu

from . import machine, peers
from .report import OURS, OURS_AVX2
from .workloads import WORKLOADS, Problem, Workload

# Contenders take turns, so that a slow spell of the machine falls on all of them.
_TURNS = 3
_SECONDS_PER_TURN = 0.4
_TOLERANCE = 1e-4


@functools.lru_cache(maxsize=1)
def _prepare(workload: Workload) -> tuple[Problem, dict[tuple[str, str], peers.Function]]:
    torch.compiler.reset()
    return Problem(workload), dict(_contenders(workload))


def _contenders(workload: Workload) -> Iterator[tuple[tuple[str, str], peers.Function]]:
    ours = getattr(F, workload.operation)
    yield (OURS, cpu.instruction_set()), ours
    if workload.target is None:
        return
    if cpu.instruction_set() == "avx512":
        yield (OURS_AVX2, "avx2"), ours
    for name, formula, function in peers.formulas(workload.operation, workload.dims):
        yield (name, formula), function


def _turns() -> Iterator[Any]:
    for workload in WORKLOADS:
        for turn in range(1 if workload.target is None else _TURNS):
            for (name, formula), _ in _contenders(workload):
                label = f"{workload}-{name.replace(' ', '-')}-{formula}-{turn}"
                yield pytest.param(workload, name, formula, id=label)


@pytest.mark.parametrize(("workload", "name", "formula"), list(_turns()))
def test_speed(
    workload: Workload, name: str, formula: str, benchmark: Any, monkeypatch: pytest.MonkeyPatch
) -> None:
    problem, functions = _prepare(workload)
    if name == OURS_AVX2:
        monkeypatch.setenv("GENFAST_CPU_ISA", "avx2")
    step = functools.partial(problem.step, functions[name, formula], problem.leaves())
    expected = problem.expected
    with genfast.backend("cpu"):
        for found, exact in zip(step(), expected, strict=True):
            assert (found - exact).norm() <= _TOLERANCE * exact.norm()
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
