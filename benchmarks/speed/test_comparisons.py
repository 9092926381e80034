"""Times each Comparison. A wrong result fails."""

import functools
from collections.abc import Iterator
from typing import Any

import pytest
import torch

import genfast
from benchmarks.harness.comparisons import Comparison, Contest
from benchmarks.harness.turns import OURS, TURNS, run_once, take_turn

from .hadamard import HADAMARD
from .migrations import MIGRATIONS


@functools.lru_cache(maxsize=1)
def _prepare(comparison: Comparison) -> Contest:
    torch.manual_seed(0)
    return comparison.prepare()


def _turns() -> Iterator[Any]:
    for comparison in *MIGRATIONS, *HADAMARD:
        for turn in range(1 if comparison.takes_seconds else TURNS):
            for name in OURS, *comparison.peers:
                label = f"{comparison}-{name.replace(' ', '')}-{turn}"
                yield pytest.param(comparison, name, id=label)


@pytest.mark.parametrize(("comparison", "name"), list(_turns()))
def test_comparison(comparison: Comparison, name: str, benchmark: Any) -> None:
    contest = _prepare(comparison)
    if name not in contest.steps:
        pytest.skip(f"{name} is not installed")
    step = contest.steps[name]
    with genfast.backend("cpu"):
        if comparison.takes_seconds:
            assert contest.is_right(name, run_once(benchmark, comparison, name, step))
        else:
            assert contest.is_right(name, step())
            take_turn(benchmark, comparison, name, "", step)
