"""The options of `make bench`, and its report."""

import gc
import os
import sys
from pathlib import Path
from typing import Any

import pytest
import torch
from torch.fx.experimental import _config as shapes_config

from benchmarks.harness import machine
from benchmarks.harness.turns import Pace
from genfast.backends import BACKENDS, select

from . import report
from .results import Store

_REHEARSAL_SIZE = 32
_PACE = Pace(rounds=7, seconds_per_turn=0.02, seconds=5, least_rounds=3)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--folder", type=Path, default="runs/bench", help="for results and the report")
    parser.addoption("--rehearse", action="store_true", help="at tiny sizes, without compiling")
    parser.addoption("--check-only", action="store_true", help="compile and check, but do not time")


def pytest_configure(config: pytest.Config) -> None:
    # Torch reads this once, and may have done so by now.
    if os.environ.get("THP_MEM_ALLOC_ENABLE") != "1":
        raise pytest.UsageError("careful PyTorch needs THP_MEM_ALLOC_ENABLE=1; run `make bench`")
    if (name := select(torch.device("cpu"), torch.float32, 2)) != "cpu":
        raise pytest.UsageError(f"the benchmarks are for the cpu back end, but {name} would run")
    # Otherwise two sizes that happen to be equal cost a compilation of their own.
    shapes_config.use_duck_shape = False
    if config.getoption("rehearse"):
        torch.compiler.set_stance("force_eager")


def _store(config: pytest.Config) -> Store:
    folder = config.getoption("folder")
    return Store(folder / "rehearsal" if config.getoption("rehearse") else folder)


@pytest.fixture(scope="session")
def store(pytestconfig: pytest.Config) -> Store:
    store = _store(pytestconfig)
    described = machine.processor(), BACKENDS["cpu"].describe(), f"torch {torch.__version__}"
    store.save("machine", "; ".join(described))
    return store


@pytest.fixture
def most(pytestconfig: pytest.Config) -> int:
    return _REHEARSAL_SIZE if pytestconfig.getoption("rehearse") else sys.maxsize


@pytest.fixture
def pace(pytestconfig: pytest.Config) -> Pace:
    return Pace(1, 0) if pytestconfig.getoption("rehearse") else _PACE


@pytest.fixture(autouse=True)
def _steady_start() -> None:
    """The compiler leaves many objects, and no timed call should pay for the collector's visit."""
    torch.manual_seed(0)
    gc.collect()
    gc.freeze()


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if not config.getoption("check_only") and not config.getoption("collectonly"):
        terminalreporter.write_line(report.write(_store(config)))
