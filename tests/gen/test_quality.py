"""What the default settings learn, at full size."""

import pytest
from scipy.spatial import KDTree
from sklearn.datasets import load_digits

import genfast
from benchmarks.quality.synthetic import PROBLEMS


@pytest.mark.slow
@pytest.mark.parametrize("name", PROBLEMS)
def test_default_settings_learn(name):
    """Targets are medians of five seeds, so each must be met by one of any three."""
    make, judge = PROBLEMS[name]
    met = {}
    for seed in 1, 2, 3:
        data = make(10_000, seed)
        for figure in judge(data, genfast.GEN(seed=seed).fit(data).sample(10_000, seed=seed)):
            met[figure.name] = met.get(figure.name) or figure.met
        if all(met.values()):
            break
    assert all(met.values()), met


@pytest.mark.slow
def test_samples_of_wide_data_are_not_clumped():
    data = load_digits().data
    samples = (
        genfast.GEN(seed=0, generator_steps=500, ball_steps=20).fit(data).sample(len(data), seed=0)
    )
    spacing = [KDTree(rows).query(rows, 2)[0][:, 1].mean() for rows in (samples, data)]
    assert spacing[0] > 0.7 * spacing[1]
