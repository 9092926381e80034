"""The meter that every limit on memory relies on."""

import sys

import pytest
import torch

from benchmarks.harness.machine import peak_bytes


@pytest.mark.skipif(sys.platform != "linux", reason="this system does not report peak memory")
def test_peak_memory_counts_a_freed_temporary_but_not_the_result():
    floats = 2**25  # 128 MiB
    assert peak_bytes(lambda: [torch.ones(floats).sum()]) / 2**20 == pytest.approx(128, abs=16)
    assert peak_bytes(lambda: [torch.ones(floats)]) / 2**20 < 16
