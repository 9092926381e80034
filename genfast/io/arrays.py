"""Reads NumPy's .npy and .npz files and MNIST's IDX files. Pickles are never loaded."""

import gzip
import math
import warnings
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from .atomic import replacing

_ZIP_START, _GZIP_START = b"PK", b"\x1f\x8b"
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_DAMAGE = ValueError, EOFError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, TokenError


class _Refused(Exception):
    """What is wrong with a file that is not damaged."""


def read(path: Path, key: str | None = None) -> NDArray[Any]:
    """The file's array, as a memory map unless it lies in an archive."""
    with path.open("rb") as file:
        start = file.read(len(npy.MAGIC_PREFIX))
    try:
        if start.startswith(_ZIP_START):
            return _from_archive(path, key)
        if key is not None:
            raise _Refused("holds no named arrays; leave out --key")
        if start == npy.MAGIC_PREFIX:
            with path.open("rb") as file:
                _shape(file)
            return npy.open_memmap(path, "r")
        if not start:
            raise _Refused("is empty")
        if start.startswith(_GZIP_START):
            return _from_idx(np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8))
        return _from_idx(np.memmap(path, np.uint8, "r"))
    except _Refused as problem:
        raise ValueError(f"{path} {problem}") from None
    except _DAMAGE as error:
        raise ValueError(f"{path} is damaged or cut short ({error})") from None


def _from_archive(path: Path, key: str | None) -> NDArray[Any]:
    with zipfile.ZipFile(path) as archive:
        names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
        if not names:
            raise _Refused("holds no NumPy arrays; unpack images, and save a spreadsheet as CSV")
        chosen = [name for name in names if key in (None, name)]
        shapes = {name: _shape(archive.open(f"{name}.npy"), len(chosen) == 1) for name in chosen}
        # Labels often lie beside the rows.
        if len(chosen) > 1 and len(wide := [n for n in chosen if len(shapes[n]) > 1]) == 1:
            warnings.warn(f"read {wide[0]!r} from {path}; --key picks another array", stacklevel=3)
            return _from_archive(path, wide[0])
        if len(chosen) != 1:
            problem = "several arrays" if key is None else f"no array named {key!r}"
            raise _Refused(f"holds {problem}; choose with --key from {', '.join(names)}")
        return npy.read_array(archive.open(f"{chosen[0]}.npy"), allow_pickle=False)


def _shape(file: IO[bytes], is_wanted: bool = True) -> tuple[int, ...]:
    is_old = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0)(file)
    if is_wanted and dtype.hasobject:
        raise _Refused(
            "holds pickled Python objects, which are never loaded; save an array of numbers, as "
            "from array.astype(float)"
        )
    return shape


def _from_idx(content: NDArray[np.uint8]) -> NDArray[Any]:
    if len(content) < 4 or content[:2].any() or content[2] not in _IDX_TYPES:
        raise _Refused(
            "is not a .npy or .npz file, nor an IDX file. A table's name must end in .csv or "
            ".tsv, and images are read from their folder"
        )
    start, dtype = 4 + 4 * int(content[3]), np.dtype(_IDX_TYPES[int(content[2])])
    shape = content[4:start].view(">u4").tolist()
    if len(content) != (length := start + dtype.itemsize * math.prod(shape)):
        raise ValueError(f"it has {len(content)} bytes, not {length}")
    return content[start:].view(dtype).reshape(shape)


def write(path: Path, samples: NDArray[Any]) -> None:
    with replacing(path) as file:
        if path.suffix.lower() == ".npz":
            np.savez(file, samples=samples)
        else:
            np.save(file, samples)
