"""The two-sample test's level, power, inputs and errors."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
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


def _mixed(count):
    """Columns that are continuous, discrete, rare and constant."""
    x = torch.randn(count, 8, dtype=torch.float64)
    return torch.cat([1e4 * x[:, :2].exp(), x[:, 2:4].round(), x[:, 4:7] > 2, 0 * x[:, 7:]], 1)


def test_the_level_holds_with_ties_and_constant_columns():
    results = [mmd_test(_mixed(15), _mixed(40), n_resamples=39) for _ in range(100)]
    assert np.mean([each.pvalue <= 0.05 for each in results]) <= 0.12
    assert np.mean([each.column is not None for each in results]) <= 0.12


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_share_is_seen_beside_dollars(dtype):
    rng = np.random.default_rng(0)
    x, y = (np.c_[rng.lognormal(11, 1, 300), rng.beta(a, 2, 300)].astype(dtype) for a in (2, 3.5))
    result = mmd_test(x, y, seed=0)
    assert (result.pvalue, result.column) == (0.001, 1)


def test_each_column_may_have_its_own_unit():
    x, y = _mixed(400), _mixed(300)
    x[:, 6], y[:, 6] = 0, torch.arange(300) == 0
    expected, units = mmd_test(x, y, seed=0), 10.0 ** torch.linspace(-30, 30, 8).double()
    found = mmd_test((x + 5) * units, (y + 5) * units, seed=0)
    assert found.pvalue == expected.pvalue
    assert found.statistic == pytest.approx(expected.statistic, abs=1e-6)


@pytest.mark.parametrize("sizes", [(60, 60), (3000, 40), (400, 400)])
@pytest.mark.parametrize("fault", ["stuck", "shifted", "wider"])
def test_one_faulty_column_of_many_is_seen_and_named(sizes, fault):
    x, y = (torch.randn(count, 128) for count in sizes)
    y[:, 77] = {"stuck": 0, "shifted": y[:, 77] + 2, "wider": 10 * y[:, 77]}[fault]
    result = mmd_test(x, y, n_resamples=199)
    assert (result.pvalue, result.column) == (0.005, 77)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_data_frames_column_is_named(frame):
    x = frame(dict(zip("abc", X.T, strict=True)))
    y = frame({"c": Y[:, 2], "b": 0 * Y[:, 1], "a": Y[:, 0]})
    statistic, pvalue = result = pickle.loads(pickle.dumps(mmd_test(x, y, seed=0)))
    assert repr(result) == f"MMDTestResult({statistic=}, {pvalue=}, column='b')"


def test_no_column_is_named_if_only_their_relation_differs():
    result = mmd_test(X[:, [0, 0]], np.c_[X[:, 0], X[::-1, 0]], seed=0)
    assert (result.pvalue, result.column) == (0.001, None)


def test_rounding_to_float32_is_no_difference():
    x = np.c_[X, np.full(200, 0.1), X.round(0) / 10]
    single = x.astype(np.float32)
    for y in single, single.astype(np.float64)[::-1], pd.DataFrame(x).astype({3: np.float32}):
        assert mmd_test(x, y, seed=0).pvalue > 0.9


def test_large_whole_numbers_are_not_taken_for_rounded_ones():
    x, y = np.c_[X, np.full(200, 20240102)], np.c_[Y, np.full(200, 20240104)]
    assert mmd_test(x, y, seed=0).column == 3


def test_a_column_is_named_only_if_the_samples_differ():
    pairs = np.random.default_rng(0).normal(size=(200, 2, 20, 10))
    results = [mmd_test(*pair, n_resamples=39, seed=0) for pair in pairs]
    assert all(each.column is None for each in results if each.pvalue > 0.05)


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
