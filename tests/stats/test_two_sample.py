"""The two-sample test's level, power, inputs and errors."""

import numpy as np
import pandas as pd
import pytest
import torch

from benchmarks.quality import two_sample
from genfast import mmd_test

X, Y = np.random.default_rng(0).normal(size=(2, 200, 3))


@pytest.mark.parametrize("sizes", [(20, 20), (7, 60), (135, 131)])
def test_p_values_are_uniform_if_nothing_differs(sizes):
    draws = ([torch.randn(n, 2).exp() for n in sizes] for _ in range(100))
    pvalues = np.array([mmd_test(*pair, n_resamples=39).pvalue for pair in draws])
    assert np.mean(pvalues <= 0.05) <= 0.11
    assert pvalues.mean() == pytest.approx(0.51, abs=0.09)


@pytest.mark.parametrize("dims", [1, 20, 100])
def test_it_finds_a_shift_and_a_spread_as_the_exact_test_does(dims):
    x = torch.randn(150, dims)
    for y in torch.randn(400, dims) + dims**-0.25, 2 * torch.randn(400, dims):
        assert max(mmd_test(x, y).pvalue, two_sample.exact_test(x, y)) <= 0.01


def test_it_finds_fine_structure_that_the_median_bandwidth_misses():
    x, y = two_sample.ALTERNATIVES["blobs, 500 + 500 × 2"]()
    assert mmd_test(x, y).pvalue < 0.05 < two_sample.exact_test(x, y)


def test_containers_units_and_modes_change_nothing():
    expected, frame = mmd_test(X, Y, seed=1), pd.DataFrame(Y, columns=[*"abc"])
    pairs = [(X.tolist(), torch.tensor(Y, requires_grad=True)), (X * 1e30, Y * 1e30)]
    pairs += [(X + 1e6, Y + 1e6), (pd.DataFrame(X, columns=[*"abc"]), frame[[*"cab"]])]
    state = torch.get_rng_state()
    for pair in pairs:
        with torch.autocast("cpu"):
            assert mmd_test(*pair, seed=1) == pytest.approx(expected, rel=1e-2)
    assert torch.equal(state, torch.get_rng_state())


def test_constant_samples():
    assert mmd_test(np.ones(30), np.ones(50)).pvalue == 1
    assert mmd_test(np.ones(30), np.zeros(50)).pvalue == 0.001


def test_rare_values_in_tiny_units_are_seen():
    x, y = np.zeros((2, 20_000))
    y[:40] = 1e-12
    assert max(mmd_test(x, y, seed=seed).pvalue for seed in range(3)) < 0.01


@pytest.mark.parametrize(
    ("y", "words"),
    [
        (Y[:1], "two rows"),
        (Y[:, :2], "rows have shape"),
        (np.where(Y > 2.5, np.nan, Y), "NaN"),
        (Y.astype(str), "real numbers"),
        (Y * 1j, "real numbers"),
        (np.ma.masked_greater(Y, 2), "masked"),
        (np.where(Y.max() == Y, 1e200, Y), "dwarf"),
    ],
)
def test_bad_samples_are_refused(y, words):
    with pytest.raises((TypeError, ValueError), match=words):
        mmd_test(X, y)
