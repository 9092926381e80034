"""Each kind of frequencies answers as the dense matrix that it stands for would."""

import pytest
import torch
from torch.testing import assert_close

from genfast import HadamardFrequencies
from genfast.frequencies import as_matrix, from_stored


@pytest.fixture(params=["dense", "hadamard"])
def pair(request):
    freq = HadamardFrequencies(5, 150, seed=0, dtype=torch.float64)
    return as_matrix(freq if request.param == "hadamard" else freq.dense()), freq.dense()


def test_products(pair):
    (matrix, dense), x, slopes = pair, torch.randn(7, 5).double(), torch.randn(7, 150).double()
    assert_close(matrix.project(x), x @ dense.T)
    assert_close(matrix.pull_back(slopes), slopes @ dense)
    again = from_stored(matrix.stored, 5)
    assert (again.kind, again.count, again.dims) == (matrix.kind, 150, 5)


@pytest.mark.parametrize(
    "rows", [slice(64, 128), slice(64, 150), torch.tensor([*range(64), *range(128, 150)])], ids=str
)
def test_whole_blocks_of_rows(pair, rows):
    matrix, dense = pair
    assert_close(matrix[rows].project(torch.eye(5).double()).T, dense[rows])


def test_order_and_extent(pair):
    matrix, dense = pair
    assert sorted(matrix.lowest_first().tolist()) == [*range(150)]
    lengths, _, full_rank = matrix.extent()
    assert full_rank
    assert (dense.norm(dim=1) <= lengths * (1 + 1e-12)).all()
    assert not matrix[0:3].extent()[2]
