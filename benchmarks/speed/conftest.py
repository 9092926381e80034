"""Turns pytest-benchmark's measurements into a table and a chart, beside its JSON file."""

import functools
import time
from pathlib import Path
from typing import Any

import pytest
import torch

from benchmarks.harness import machine, turns
from genfast.backends import BACKENDS

from . import report

_SUMMARY = pytest.StashKey[str]()
_RATES = pytest.StashKey[list[float]]()
_SECONDS_BETWEEN_RATES = 30


@pytest.fixture(autouse=True)
def _sample_product_rate(pytestconfig: pytest.Config) -> None:
    """Now and then through the run: the best is the machine's rate, whatever slow spells it has."""
    rate = _rate_in_period(time.monotonic() // _SECONDS_BETWEEN_RATES)
    pytestconfig.stash.setdefault(_RATES, []).append(rate)


@functools.cache
def _rate_in_period(period: float) -> float:
    return machine.product_rate()


def pytest_benchmark_update_json(
    config: pytest.Config, benchmarks: Any, output_json: dict[str, Any]
) -> None:
    rate = output_json["machine_info"]["product_flops_per_second"] = max(config.stash[_RATES])
    heading = (
        f"{output_json['machine_info']['cpu'].get('brand_raw', 'unknown processor')}; "
        f"{BACKENDS['cpu'].describe()}; torch {torch.__version__}; "
        f"matrix products at {rate / 1e9:.0f} GFLOP/s"
    )
    stem = Path(config.getoption("benchmark_json"))
    timings = turns.fastest_formulas(output_json["benchmarks"])
    text = f"{heading}\n\n{report.table(timings, rate)}\n"
    stem.with_suffix(".md").write_text(text, encoding="utf-8")
    picture = stem.with_suffix(".png")
    picture.unlink(missing_ok=True)  # an earlier run's would not match this table
    if rows := [row for row in report.gather(timings) if row.peers]:
        report.chart(rows, heading).savefig(picture)
    config.stash[_SUMMARY] = (
        f"{text}\nWrote {stem.with_suffix('.md')}{', .png' if rows else ''} and .json"
    )


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    terminalreporter.write_line(config.stash.get(_SUMMARY, "Pass --benchmark-json for the report."))
