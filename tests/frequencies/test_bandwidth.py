"""The rules that choose a scale from data."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist
from torch.testing import assert_close

from genfast.frequencies.bandwidth import scale_and_octaves
from genfast.nn import FourierFeatures


@pytest.mark.parametrize("count", [2, 4, 5, 300])
def test_the_scale_passes_over_copies_of_a_row(count):
    rows = torch.randn(count, 2).repeat(2, 1)
    distances = pdist(rows.numpy())
    close, median = np.quantile(distances[distances > 0], [0.02, 0.5])
    expected = 1 / median, max(0, np.log2(median / close / 2))
    assert scale_and_octaves(rows, torch.Generator()) == pytest.approx(expected, rel=1e-4)


def test_a_scale_from_data():
    repeats = torch.tensor([0.0] * 50 + [2.0] * 50 + [90, 200, 500])[:, None]
    assert FourierFeatures(1, 8).fit_scale(repeats).scale == 1 / 2
    x = torch.tensor([[0.0], [4.0]])
    assert FourierFeatures(1, 8).fit_scale(x, rule="scale").scale ** 2 / 2 == pytest.approx(0.25)
    layer = FourierFeatures(1, 8, learn_scale=True)
    layer.log_gain.data += 1
    assert layer.fit_scale(x).scale.item() == 1 / 4
    assert layer.fit_scale(torch.cat([x[:1].expand(100_000, 1), 2 * x])).scale.item() == 1 / 8


@pytest.mark.parametrize("rule", ["median", "scale"])
def test_a_scale_for_each_input_undoes_their_units(rule):
    x, units = torch.randn(500, 3) * torch.tensor([1, 1, 0]), torch.tensor([1e-3, 1e3, 1])
    layer = FourierFeatures(3, 8, per_dimension=True)
    expected = layer.fit_scale(x, rule=rule).scale.clone()
    assert_close(layer.fit_scale(x * units, rule=rule).scale * units, expected)


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (torch.ones(5, 2), "two different rows"),
        (torch.ones(1, 2), "two different rows"),
        (torch.ones(0, 2), "two different rows"),
        (torch.eye(2) / 0, "NaN or infinite"),
        (torch.eye(3), "shape"),
    ],
)
def test_data_that_gives_no_scale(x, cause):
    with pytest.raises(ValueError, match=cause):
        FourierFeatures(2, 8).fit_scale(x)
