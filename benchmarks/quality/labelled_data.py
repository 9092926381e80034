"""Reads labelled data for the experiments, as training and held-out rows."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import train_test_split

from genfast.cli import formats
from genfast.io import arrays

_HELD_OUT_FOLDERS = "test", "val", "valid", "validation"
_HELD_OUT_SHARE = 0.25

Labelled = tuple[NDArray[Any], NDArray[Any]]


class Split(NamedTuple):
    x: NDArray[np.float32]
    y: NDArray[Any]
    held_out_x: NDArray[np.float32]
    held_out_y: NDArray[Any]


def split(training: Labelled, held_out: Labelled | None = None) -> Split:
    """Flat rows, centred and divided by one deviation, both taken from the training rows."""
    if held_out is None:
        x, other_x, y, other_y = train_test_split(
            *training, test_size=_HELD_OUT_SHARE, stratify=training[1], random_state=0
        )
    else:
        (x, y), (other_x, other_y) = training, held_out
    if x.shape[1:] != other_x.shape[1:]:
        raise ValueError(f"training rows have shape {x.shape[1:]}, held-out {other_x.shape[1:]}")
    if unseen := set(other_y.tolist()) - set(y.tolist()):
        raise ValueError(f"the held-out classes {sorted(unseen)} are not among the training ones")
    x, other_x = (rows.reshape(len(rows), -1).astype(np.float32) for rows in (x, other_x))
    mean = x.mean(axis=0, dtype=np.float64).astype(np.float32)
    deviation = (x - mean).std()
    if not (deviation > 0 and np.isfinite(deviation) and np.isfinite(other_x).all()):
        raise ValueError("the rows must be finite, and not all the same")
    return Split((x - mean) / deviation, y, (other_x - mean) / deviation, other_y)


def read(paths: list[Path], side: int) -> Split:
    """From one path, or from a training and a held-out one."""
    if len(paths) == 1 and paths[0].is_dir():
        parts = {folder.name.lower(): folder for folder in paths[0].iterdir()}
        held_out = [parts[name] for name in _HELD_OUT_FOLDERS if name in parts]
        if "train" in parts and held_out:
            paths = [parts["train"], held_out[0]]
    return split(*(_images(path, side) if path.is_dir() else _arrays(path) for path in paths))


def _arrays(path: Path) -> Labelled:
    x, y = (arrays.read(path, key) for key in "xy")
    if y.size != len(x):
        raise ValueError(f"{path} must have one label in y for each of the {len(x)} rows of x")
    return x, y.ravel()


def _images(folder: Path, side: int) -> Labelled:
    """A folder for each class. Images are cropped to a square and resized."""
    classes = [c for c in sorted(folder.iterdir()) if c.is_dir() and not c.name.startswith(".")]
    if len(classes) < 2:
        raise ValueError(f"{folder} must hold a folder of images for each class")
    pixels = [formats.read(each, shape=(side, side, 3))[0] for each in classes]
    return np.concatenate(pixels), np.repeat([c.name for c in classes], [*map(len, pixels)])
