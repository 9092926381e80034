"""Reads and writes NumPy's .npy and .npz files. Pickles are never loaded."""

import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from genfast._files import replacing

_NPY_START, _ZIP_START = np.lib.format.MAGIC_PREFIX, b"PK"
_DAMAGE = ValueError, EOFError, zipfile.BadZipFile, zlib.error, tokenize.TokenError


def read(path: Path, key: str | None = None) -> NDArray[Any]:
    """The file's array; in a .npz file, the only one or the one named `key`."""
    if not path.is_file():
        problem = "is a folder, not a .npy or .npz file" if path.is_dir() else "does not exist"
        raise FileNotFoundError(f"{path} {problem}")
    with path.open("rb") as file:
        start = file.read(len(_NPY_START))
        file.seek(0)
        if start == _NPY_START:
            if key is not None:
                raise ValueError(f"{path} holds one array with no name; leave out --key")
            return _read_array(file, path)
        if not start.startswith(_ZIP_START):
            problem = (
                "is not a .npy or .npz file; write it with numpy.save" if start else "is empty"
            )
            raise ValueError(f"{path} {problem}")
        try:
            with zipfile.ZipFile(file) as archive:
                names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
                return _read_array(archive.open(f"{_choose(names, key, path)}.npy"), path)
        except zipfile.BadZipFile as error:
            raise ValueError(f"{path} is damaged or cut short ({error})") from None


def _choose(names: list[str], key: str | None, path: Path) -> str:
    if not names:
        raise ValueError(f"{path} holds no NumPy arrays")
    if key is None and len(names) == 1:
        return names[0]
    if key is None or key not in names:
        problem = "several arrays" if key is None else f"no array named {key!r}"
        raise ValueError(f"{path} holds {problem}; choose with --key from {', '.join(names)}")
    return key


def _read_array(file: IO[bytes], path: Path) -> NDArray[Any]:
    try:
        return np.lib.format.read_array(file, allow_pickle=False)
    except _DAMAGE as error:
        if "allow_pickle" in str(error):
            raise ValueError(
                f"{path} holds pickled Python objects, which are never loaded; save an array of "
                "numbers, as from array.astype(float)"
            ) from None
        raise ValueError(f"{path} is damaged or cut short ({error})") from None


def require_known_suffix(path: Path) -> None:
    if path.suffix.lower() not in (".npy", ".npz"):
        raise ValueError(f"{path} must end in .npy or .npz")


def write(path: Path, samples: NDArray[Any]) -> None:
    with replacing(path) as file:
        if path.suffix.lower() == ".npz":
            np.savez(file, samples=samples)
        else:
            np.save(file, samples)
