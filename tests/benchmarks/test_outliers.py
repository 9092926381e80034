"""The outlier benchmark on a small table."""

import numpy as np

from benchmarks.quality import outliers


def test_the_outlier_benchmark(tmp_path):
    y = np.arange(600) % 10 == 0
    x = np.random.default_rng(0).normal(size=(600, 3)) + 9 * y[:, None]
    np.savez(tmp_path / "table.npz", x=x, y=y.astype(int))
    assert min(outliers.areas(tmp_path / "table.npz", is_clean=True).values()) > 0.95
    spoiled = outliers.areas(tmp_path / "table.npz", is_clean=False)
    assert spoiled["SVDD"] > spoiled['SVDD, `gamma="adaptive"`'] + 0.1
    assert outliers.false_alarms(tmp_path / "table.npz")["`false_alarm_rate=0.05`"] < 0.15
