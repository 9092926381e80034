import numpy as np
import pytest

from genfast.tables.bins import Bins
from genfast.tables.smoothing import smoothed_counts


def _again(cells):
    bins = Bins.of(cells, is_ordered=True)
    return bins, bins.decode(bins.encode(cells), np.random.default_rng(0))


@pytest.mark.parametrize("count", [50, 20_000])
def test_new_values_stay_in_their_bins_and_out_of_gaps(count):
    rng = np.random.default_rng(0)
    cells = rng.random(count) + 100 * (rng.random(count) < 0.3)
    cells[:5] = np.nan
    bins, drawn = _again(cells)
    np.testing.assert_array_equal(bins.encode(drawn), bins.encode(cells))
    np.testing.assert_allclose(drawn, cells, atol=0.5)
    assert np.isin(drawn, cells).mean() < 0.1
    assert np.isfinite(bins.features()).all()


@pytest.mark.parametrize("seed", range(20))
def test_each_bin_has_several_rows_and_ends_at_no_lone_value(seed):
    rng = np.random.default_rng(seed)
    count = rng.choice([5, 30, 300, 3000])
    cells = rng.standard_cauchy(count).round(rng.integers(5))
    cells[: rng.integers(count)] = 0
    values, counts = np.unique(cells, return_counts=True)
    bins = Bins.of(cells, is_ordered=True)
    assert np.bincount(bins.encode(cells)).min() >= 2
    assert not np.isin(bins.ends, values[counts == 1]).any()
    assert bins.bin_shares.sum() == pytest.approx(1)


def test_a_column_that_repeats_its_values_keeps_to_them():
    cells = np.random.default_rng(0).integers(400, size=5000) ** 2.0
    assert set(_again(cells)[1]) <= set(cells)


def test_smoothing_removes_noise_but_keeps_round_values_and_peaks_common():
    values = np.arange(1.0, 201)
    truth = 20.0 * (1 + 3 * (values % 10 == 0) + 9 * (values == 77))
    counts = np.random.default_rng(0).poisson(truth)
    smoothed = smoothed_counts(values, counts)
    assert np.sum((smoothed - truth) ** 2 / truth) < 0.7 * np.sum((counts - truth) ** 2 / truth)
    assert smoothed[76] == pytest.approx(counts[76], rel=0.05)
