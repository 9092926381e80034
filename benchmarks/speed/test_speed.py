"""Times genfast beside its baselines. A wrong result fails, and is not timed."""

import numpy as np
import pytest

from benchmarks.harness.comparisons import Step
from benchmarks.harness.turns import Pace

from . import measure, size_map
from .results import Store
from .suite import COMPARISONS


@pytest.mark.parametrize("key", COMPARISONS)
def test_table(
    key: str, store: Store, most: int, pace: Pace, request: pytest.FixtureRequest
) -> None:
    if request.config.getoption("check_only"):
        measure.check(COMPARISONS[key], most)
        return

    def record(step: Step) -> None:
        """pytest-benchmark keeps genfast's own times, to compare one commit with another."""
        request.getfixturevalue("benchmark").pedantic(step, rounds=pace.least_rounds)

    store.forget(key)
    store.save(key, measure.measure(COMPARISONS[key], most, pace, record).as_json())


@pytest.mark.parametrize("panel", size_map.PANELS, ids=str)
def test_map(panel: size_map.Panel, store: Store, most: int, pytestconfig: pytest.Config) -> None:
    if pytestconfig.getoption("check_only"):
        pytest.skip("the map checks its values as it times them")
    store.forget(f"map-{panel}")
    store.save(f"map-{panel}", grid := size_map.measure(panel, most))
    assert not np.isnan(grid).any(), f"wrong values in cells {np.argwhere(np.isnan(grid)).tolist()}"
