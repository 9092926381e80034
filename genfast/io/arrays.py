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

from genfast._utils.memory import require_memory

from .atomic import replacing

_ZIP_START, _GZIP_START = b"PK", b"\x1f\x8b"
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_DAMAGE = (
    *(ValueError, EOFError, OverflowError, TokenError),
    *(zipfile.BadZipFile, gzip.BadGzipFile, zlib.error),
)
_BYTES_AT_ONCE = 1 << 24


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
                _require_length(_header(file)[1] + file.tell(), path.stat().st_size, exact=False)
            return npy.open_memmap(path, "r")
        if not start:
            raise _Refused("is empty")
        return _from_idx(path, is_packed=start.startswith(_GZIP_START))
    except _Refused as problem:
        raise ValueError(f"{path} {problem}") from None
    except _DAMAGE as error:
        raise ValueError(f"{path} is damaged or cut short ({error})") from None


def read_labels(path: Path, key: str | None, rows: int) -> NDArray[Any]:
    """An archive's array with one entry for each row. Among several, the names decide."""
    shapes = {}
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            for name in _array_names(archive):
                shapes[name] = _header(archive.open(f"{name}.npy"), False)[0]
    names = [name for name in shapes if name != key and shapes[name] in ((rows,), (rows, 1))]
    usual = "y", "labels", f"y{(key or '')[1:].lower()}"
    named = [name for name in names if name.lower() in usual]
    if len(names := named or names) != 1:
        raise ValueError(
            "--labels needs a folder with a subfolder for each label, or a .npz file with one "
            f"array that has a label for each row, best named y; "
            f"{path} has {' and '.join(names) or 'none'}"
        )
    if not named:
        warnings.warn(f"read the labels from {names[0]!r} in {path}", stacklevel=2)
    return read(path, names[0])


def _array_names(archive: zipfile.ZipFile) -> list[str]:
    return [name[:-4] for name in archive.namelist() if name.endswith(".npy")]


def _from_archive(path: Path, key: str | None) -> NDArray[Any]:
    with zipfile.ZipFile(path) as archive:
        names = _array_names(archive)
        if not names:
            raise _Refused("holds no NumPy arrays; unpack images, and save a spreadsheet as CSV")
        chosen = [name for name in names if key in (None, name)]
        headers = {name: _header(archive.open(f"{name}.npy"), len(chosen) == 1) for name in chosen}
        # Labels often lie beside the rows.
        if len(chosen) > 1 and len(wide := [n for n in chosen if len(headers[n][0]) > 1]) == 1:
            warnings.warn(f"read {wide[0]!r} from {path}; --key picks another array", stacklevel=3)
            return _from_archive(path, wide[0])
        if len(chosen) != 1:
            problem = "several arrays" if key is None else f"no array named {key!r}"
            raise _Refused(f"holds {problem}; choose with --key from {', '.join(names)}")
        (shape, size), entry = headers[chosen[0]], archive.getinfo(f"{chosen[0]}.npy")
        require_memory(size, f"the array of shape {shape} in {path}")
        _require_length(size, entry.file_size, exact=False)
        return npy.read_array(archive.open(entry), allow_pickle=False)


def _header(file: IO[bytes], is_wanted: bool = True) -> tuple[tuple[int, ...], int]:
    """The array's shape, and its size in bytes."""
    is_old = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0)(file)
    if is_wanted and dtype.hasobject:
        raise _Refused(
            "holds pickled Python objects, which are never loaded; save an array of numbers, as "
            "from array.astype(float), or of text, as from array.astype(str)"
        )
    return shape, dtype.itemsize * math.prod(shape)


def _from_idx(path: Path, is_packed: bool) -> NDArray[Any]:
    with gzip.open(path) if is_packed else path.open("rb") as file:
        if len(start := file.read(4)) < 4 or any(start[:2]) or start[2] not in _IDX_TYPES:
            raise _Refused(
                "is not a .npy or .npz file, nor an IDX file. A table's name must end in .csv or "
                ".tsv, and images are read from their folder"
            )
        shape = tuple(np.frombuffer(file.read(4 * start[3]), ">u4", start[3]).tolist())
        dtype, offset = np.dtype(_IDX_TYPES[start[2]]), file.tell()
        size = dtype.itemsize * math.prod(shape)
        if not is_packed:
            _require_length(offset + size, path.stat().st_size)
            return np.memmap(path, np.uint8, "r")[offset:].view(dtype).reshape(shape)
        require_memory(size, f"the array of shape {shape} in {path}")
        # In parts, since the file may hold far less than it promises, or far more.
        content = bytearray()
        while len(content) <= size and (part := file.read(_BYTES_AT_ONCE)):
            content += part
    _require_length(offset + size, offset + len(content))
    return np.frombuffer(content, dtype).reshape(shape)


def _require_length(promised: int, found: int, exact: bool = True) -> None:
    if found < promised:
        raise ValueError(f"it has {found:,} bytes, and its header promises {promised:,}")
    if exact and found > promised:
        raise ValueError(f"it has more than the {promised:,} bytes that its header promises")


def write(path: Path, samples: NDArray[Any], **others: Any) -> None:
    """Only a .npz file takes other arrays."""
    with replacing(path) as file:
        if path.suffix.lower() == ".npz":
            np.savez(file, samples=samples, **others)
        else:
            np.save(file, samples)
