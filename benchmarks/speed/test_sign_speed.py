"""Times the sign projection beside its peers. A wrong result fails, and is not timed."""

import functools
from collections.abc import Iterator
from typing import Any

import pytest

import genfast
from benchmarks.harness.turns import OURS, OURS_AVX2, TURNS, take_turn
from genfast.backends import cpu

from .signs import PRODUCT, SIGN_WORKLOADS, Call, SignProblem, SignWorkload

_problem = functools.lru_cache(maxsize=1)(SignProblem)


def _contenders(problem: SignProblem) -> dict[tuple[str, str], Call]:
    calls: dict[tuple[str, str], Call] = {(OURS, cpu.instruction_set()): problem.ours}
    if cpu.instruction_set() == "avx512":
        calls[OURS_AVX2, "avx2"] = problem.ours
    return calls | {(name, formula): call for name, formula, call in problem.peers()}


def _turns() -> Iterator[Any]:
    for workload in SIGN_WORKLOADS:
        for turn in range(TURNS):
            for name, formula in _contenders(_problem(workload)):
                label = f"{workload}-{name.replace(' ', '-')}-{formula}-{turn}"
                yield pytest.param(workload, name, formula, id=label)


@pytest.mark.parametrize(("workload", "name", "formula"), list(_turns()))
def test_sign_speed(
    workload: SignWorkload, name: str, formula: str, benchmark: Any, monkeypatch: pytest.MonkeyPatch
) -> None:
    problem = _problem(workload)
    call = _contenders(problem)[name, formula]
    if name == OURS_AVX2:
        monkeypatch.setenv("GENFAST_CPU_ISA", "avx2")
    with genfast.backend("cpu"):
        assert name == PRODUCT or problem.is_right(call())
        take_turn(benchmark, workload, name, formula, lambda: [call()])
