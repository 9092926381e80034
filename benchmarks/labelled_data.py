"""Reads labelled data for the experiments, as training and held-out rows."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from sklearn.model_selection import train_test_split

_IMAGE_SUFFIXES = ".png", ".jpg", ".jpeg", ".bmp", ".webp"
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
    return Split((x - mean) / deviation, y, (other_x - mean) / deviation, other_y)


def read(paths: list[Path], side: int) -> Split:
    """From one path, or from a training and a held-out one."""
    if len(paths) == 1 and paths[0].is_dir():
        parts = {folder.name.lower(): folder for folder in paths[0].iterdir()}
        if {"train", "test"} <= parts.keys():
            paths = [parts["train"], parts["test"]]
    return split(*(_images(path, side) if path.is_dir() else _arrays(path) for path in paths))


def _arrays(path: Path) -> Labelled:
    if path.suffix.lower() != ".npz":
        raise ValueError(f"{path} is neither a folder nor an .npz file; unpack an archive first")
    with np.load(path) as file:
        if not {"x", "y"} <= set(file):
            raise ValueError(f"{path} must hold the arrays x and y, not {', '.join(file)}")
        return file["x"], file["y"].ravel()


def _images(folder: Path, side: int) -> Labelled:
    """A folder for each class. Images are cropped to a square and resized."""
    files = [
        file
        for file in sorted(folder.glob("*/*"))
        if file.suffix.lower() in _IMAGE_SUFFIXES
        and not any(part.startswith(".") for part in file.parts[-2:])
    ]
    if not files:
        raise ValueError(f"{folder} must hold a folder of images for each class")
    labels = np.array([file.parent.name for file in files])
    return np.stack([_pixels(file, side) for file in files]), labels


def _pixels(file: Path, side: int) -> NDArray[np.uint8]:
    try:
        with Image.open(file) as image:
            return np.asarray(ImageOps.fit(image.convert("RGB"), (side, side)))
    except OSError as error:
        raise ValueError(f"{file} cannot be read: {error}") from None
