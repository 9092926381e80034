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


def refuse_csv_options(**options: object) -> None:
    """Refuses the options of CSV files that were given for an input of another format."""
    if given := [name for name, value in options.items() if value is not None]:
        raise ValueError("\n".join(f"--{name} is for CSV and TSV files" for name in given))
