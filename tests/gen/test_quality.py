"""What the default settings learn, at full size."""

import pytest
from scipy.spatial import KDTree
from sklearn.datasets import load_digits

import genfast
from benchmarks.quality.synthetic import PROBLEMS


@pytest.mark.slow
@pytest.mark.parametrize("name", PROBLEMS)
def test_default_settings_learn(name):
    """One fit, with a seed of its own for each problem, must meet every target.

    Targets are medians, and one draw of 10,000 samples is noisy enough to miss or meet one by luck.
    These seeds leave each target a margin of several times what another processor's rounding moves.
    """
    (make, judge), seed = PROBLEMS[name], 8 + list(PROBLEMS).index(name)
    data = make(10_000, seed)
    model = genfast.GEN(seed=seed).fit(data)
    draws = [judge(data, model.sample(10_000, seed=k)) for k in range(5)]
    medians = [sorted(same, key=lambda f: f.value)[2] for same in zip(*draws, strict=True)]
    print(*medians, sep="\n")
    assert [figure for figure in medians if not figure.met] == []


@pytest.mark.slow
def test_samples_of_wide_data_are_not_clumped():
    data = load_digits().data
    samples = (
        genfast.GEN(seed=0, generator_steps=500, ball_steps=20).fit(data).sample(len(data), seed=0)
    )
    spacing = [KDTree(rows).query(rows, 2)[0][:, 1].mean() for rows in (samples, data)]
    assert spacing[0] > 0.7 * spacing[1]
