"""Limits on what benchmarks.harness.machine.peak_bytes measures."""

import sys

import pytest


def assert_peak_below(peak, mebibytes):
    """Call this last: it skips the test where there is no way to measure."""
    if sys.platform != "linux":
        pytest.skip("this system does not report peak memory")
    assert peak is not None, "peak memory was not measured"
    assert peak < mebibytes * 2**20
