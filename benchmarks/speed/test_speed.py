"""Times genfast beside its peers. A wrong result fails, and is not timed."""

import functools
from collections.abc import Iterator
from typing import Any

import pytest
import torch

import genfast
from benchmarks.harness.turns import OURS, OURS_AVX2, TURNS, take_turn
from genfast import functional as F
from genfast.backends import cpu

from . import peers
from .workloads import WORKLOADS, Problem, Workload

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
        for turn in range(1 if workload.target is None else TURNS):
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
        take_turn(benchmark, workload, name, formula, step)
