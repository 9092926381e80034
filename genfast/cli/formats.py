"""Chooses the reader or the writer for a path. pandas loads only when it is needed."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from genfast.data.arrays import Form
from genfast.io import arrays, compression, images
from genfast.io.image_depth import Levels
from genfast.io.suffixes import is_csv, is_parquet

_WRITTEN: dict[str, Form] = {".npy": "array", ".npz": "array", ".png": "grid", "": "folder"}


def is_table(path: Path) -> bool:
    """Whether `read` takes the path for a CSV file, plain or compressed, or a Parquet file."""
    return not path.is_dir() and (is_parquet(path) or is_csv(path))


def read(
    path: Path,
    key: str | None = None,
    drop: Sequence[str] = (),
    side: int | None = None,
    *,
    shape: tuple[int, ...] | None = None,
    levels: Levels | None = None,
    known: Collection[str] = (),
    skip: Callable[[Path], bool] = lambda _: False,
    **csv_options: Any,
) -> tuple[Any, dict[str, Any]]:
    """The rows, and a column that says where in `path` each is, unless its position does.

    Images are fitted to `shape` and `levels`, and a folder's files for which `skip` is true are
    left out. A CSV file's cells are text; `known` and `csv_options` are as in `frames.read`.
    """
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    holds_table = is_table(path)
    given = [name for name, value in csv_options.items() if value is not None]
    if given and (is_parquet(path) or not holds_table):
        raise ValueError("\n".join(f"--{name} is for CSV and TSV files" for name in given))
    if drop and not holds_table:
        raise ValueError("--drop is for CSV, TSV and Parquet files")
    if side and not path.is_dir():
        raise ValueError("--image-size is for folders of images")
    if key is not None and (holds_table or path.is_dir()):
        raise ValueError("--key is for .npz files")
    if path.is_dir():
        names, pixels = images.read(path, side, shape, skip, levels)
        return pixels, {"file": names}
    if holds_table:
        from genfast.tables.files import frames

        frame = frames.read(path, drop, known, **csv_options)
        return frame, {"line": frame.index}
    return arrays.read(path, key), {}


def read_labels(path: Path, key: str | None, rows: int, places: dict[str, Any]) -> Any:
    """A label for each row that `read` gave with this key and these places."""
    if not path.is_dir():
        return arrays.read_labels(path, key, rows)
    names = [PurePosixPath(name).parts for name in places["file"]]
    # Folders that hold every image, such as train/, tell none apart.
    while len({parts[0] for parts in names}) == 1 and min(map(len, names)) > 2:
        names = [parts[1:] for parts in names]
    if loose := [parts[0] for parts in names if len(parts) == 1]:
        raise ValueError(
            f"--labels takes the subfolders' names, but {len(loose)} of the images in {path} are "
            f"in no subfolder, such as {loose[0]}"
        )
    return [parts[0] for parts in names]


def form_of_output(path: Path) -> Form:
    suffix = "" if path.is_dir() else path.suffix.lower()
    if suffix and (is_parquet(path) or compression.inner_suffix(path) in (".csv", ".tsv")):
        return "table"
    if suffix not in _WRITTEN:
        raise ValueError(
            f"{path} must end in .npy or .npz, .csv or .tsv (compressed if followed by "
            f"{', '.join(compression.SUFFIXES)}), .parquet or .png, or name a folder for images"
        )
    return _WRITTEN[suffix]


def labels_file(path: Path, form: Form) -> Path | None:
    """Where the samples' labels go, if the output itself has no room for them."""
    if form in ("grid", "folder") or path.suffix.lower() == ".npz":
        return None
    return path.with_name(f"{path.name.rpartition('.')[0]}-labels.npy")


def write(
    path: Path,
    samples: Any,
    labels: Any,
    form: Form,
    decimals: Mapping[Any, int],
    folders: Mapping[Any, Path],
) -> None:
    """`folders` has the folder of images for each label that may be drawn, and for None."""
    # An array of Python's objects could only be pickled.
    storable = labels.astype(str) if labels is not None and labels.dtype == object else labels
    if form == "array":
        arrays.write(path, samples, **({} if labels is None else {"labels": storable}))
    elif form == "table":
        from genfast.tables.files import frames

        frames.write(path, samples, decimals)
    elif form == "grid":
        images.write(path, images.grid(samples))
    else:
        each = [None] * len(samples) if labels is None else labels.tolist()
        images.write_folder(folders.values(), [folders[label] for label in each], samples)
    if labels is not None and (beside := labels_file(path, form)):
        arrays.write(beside, storable)
