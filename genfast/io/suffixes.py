"""Tells the formats of tables by their names, without loading pandas."""

import contextlib
import zipfile
from pathlib import Path, PurePath

from . import compression

_CSV = ".csv", ".tsv", ".tab", ".txt", ".data"


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def is_csv(path: Path) -> bool:
    """A ZIP archive is often named for its content, without that file's suffix."""
    names: list[PurePath] = [path]
    if path.suffix.lower() == ".zip" and zipfile.is_zipfile(path):
        with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            names += map(PurePath, compression.members(archive))
    is_arrays = any(name.suffix == ".npy" for name in names)
    return not is_arrays and any(compression.inner_suffix(name) in _CSV for name in names)
