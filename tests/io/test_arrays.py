"""Reading files of arrays."""

import gzip
import io
import zipfile

import numpy as np
import pytest

from genfast.cli import formats
from tests.support.data import IDX, IMAGES


@pytest.mark.parametrize("content", [IDX, gzip.compress(IDX)], ids=["plain", "gzip"])
def test_idx_files(content, tmp_path):
    (tmp_path / "images-idx3-ubyte").write_bytes(content)
    assert np.array_equal(formats.read(tmp_path / "images-idx3-ubyte")[0], IMAGES[..., 0])


@pytest.mark.parametrize(
    ("kind", "rows", "cause"),
    [
        *((kind, 10**9, "the limit") for kind in ("npz", "gz")),
        *((kind, 10**9, "header promises") for kind in ("npy", "idx")),
        *((kind, 1, "header promises") for kind in ("npz", "gz")),
    ],
)
def test_a_header_that_promises_too_much(kind, rows, cause, tmp_path):
    about = {"descr": "u1", "fortran_order": False, "shape": (rows, 10**6)}
    np.lib.format.write_array_header_1_0(npy := io.BytesIO(), about)
    with zipfile.ZipFile(npz := io.BytesIO(), "w") as archive:
        archive.writestr("x.npy", npy.getvalue())
    idx = b"\0\0\x08\x02" + np.array(about["shape"], ">u4").tobytes()
    contents = {"npy": npy.getvalue(), "npz": npz.getvalue(), "idx": idx, "gz": gzip.compress(idx)}
    (tmp_path / "data").write_bytes(contents[kind])
    with pytest.raises((MemoryError, ValueError), match=cause):
        formats.read(tmp_path / "data")
