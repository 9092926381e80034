"""Reading files of arrays."""

import gzip

import numpy as np
import pytest

from genfast.io import formats
from tests.support.data import IDX, IMAGES


@pytest.mark.parametrize("content", [IDX, gzip.compress(IDX)], ids=["plain", "gzip"])
def test_idx_files(content, tmp_path):
    (tmp_path / "images-idx3-ubyte").write_bytes(content)
    assert np.array_equal(formats.read(tmp_path / "images-idx3-ubyte")[0], IMAGES[..., 0])
