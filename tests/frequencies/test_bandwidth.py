import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist

from genfast.frequencies.bandwidth import scale_and_octaves


@pytest.mark.parametrize("count", [2, 4, 5, 300])
def test_the_scale_passes_over_copies_of_a_row(count):
    rows = torch.randn(count, 2).repeat(2, 1)
    distances = pdist(rows.numpy())
    close, median = np.quantile(distances[distances > 0], [0.02, 0.5])
    expected = 1 / median, max(0, np.log2(median / close / 2))
    assert scale_and_octaves(rows, torch.Generator()) == pytest.approx(expected, rel=1e-4)
