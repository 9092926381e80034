"""Reads a folder of PNG and JPEG files, and writes samples as a grid or as single files."""

import math
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from .atomic import replacing
from .image_layout import LEAST_SIDE, image_layout

Pixels = NDArray[np.uint8]

_FORMATS = "PNG", "JPEG"
# Unless a size is asked for, no side is longer.
_LONGEST_SIDE = 64
_UNREADABLE = OSError, SyntaxError, ValueError, Image.DecompressionBombError
_NAMED_IN_A_WARNING = 5
_MOST_GRID_PIXELS = 1 << 26


def read(
    folder: Path, side: int | None, shape: tuple[int, ...] | None, skip: Callable[[Path], bool]
) -> tuple[list[str], Pixels]:
    """Names, and (n, height, width) if all images are grey, else (n, height, width, 3).

    Each is cropped and resized to the commonest size, a square of `side`, or a row of `shape`.
    """
    files = sorted(file.relative_to(folder).as_posix() for file in _files_in(folder, set(), skip))
    layout = image_layout(shape) if shape else None
    if layout:
        size = layout.width, layout.height
    else:
        size = (side, side) if side else _commonest_size([folder / name for name in files])
    images = {}
    for name in files:
        try:
            images[name] = _pixels(folder / name, size)
        except _UNREADABLE:
            continue
    if not images:
        raise ValueError(f"{folder} holds no PNG or JPEG images that can be read")
    if strays := [name for name in files if name not in images]:
        more = len(strays) - _NAMED_IN_A_WARNING
        warnings.warn(
            f"left out what is damaged, or is no PNG or JPEG image: "
            f"{', '.join(strays[:_NAMED_IN_A_WARNING])}{f' and {more} more' * (more > 0)}",
            stacklevel=2,
        )
    pixels = np.stack(list(images.values()))
    if layout is None:
        grey = all((image == image[..., :1]).all() for image in pixels)
        return list(images), pixels[..., 0] if grey else pixels
    mode = {1: "L", 3: "RGB", 4: "RGBA"}[layout.channels]
    pixels = np.stack([np.atleast_3d(np.asarray(Image.fromarray(p).convert(mode))) for p in pixels])
    return list(images), np.moveaxis(pixels, 3, 1 + layout.channel_axis).reshape(-1, *shape or ())


def _files_in(folder: Path, seen: set[Path], skip: Callable[[Path], bool]) -> Iterator[Path]:
    """Follows links, each folder once. Hidden files are not data."""
    seen.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or skip(path):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and path.resolve() not in seen:
            yield from _files_in(path, seen, skip)


def _commonest_size(files: list[Path]) -> tuple[int, int]:
    sizes: Counter[tuple[int, int]] = Counter()
    for file in files:
        try:
            with Image.open(file, formats=_FORMATS) as image:
                # EXIF orientations from 5 on turn the image by a quarter.
                turned = image.getexif().get(274, 1) in (5, 6, 7, 8)
                sizes[(image.height, image.width) if turned else image.size] += 1
        except _UNREADABLE:
            continue
    (width, height), count = sizes.most_common(1)[0] if sizes else ((1, 1), 1)
    if 2 * count <= sizes.total():
        width, height = np.median(list(sizes.elements()), axis=0)
    factor = min(1, _LONGEST_SIDE / max(width, height))
    return max(LEAST_SIDE, round(width * factor)), max(LEAST_SIDE, round(height * factor))


def _pixels(file: Path, size: tuple[int, int]) -> Pixels:
    """In RGB, upright, and on white where the image is transparent."""
    with Image.open(file, formats=_FORMATS) as opened:
        opened.draft(None, (2 * max(size),) * 2)
        image = ImageOps.exif_transpose(opened)
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit grey, not scale it.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(ImageOps.fit(image.convert("RGB"), size))


def grid(pixels: Pixels) -> Pixels:
    columns = math.ceil(math.sqrt(len(pixels)))
    tiles = np.pad(pixels, [(0, -len(pixels) % columns), (1, 1), (1, 1), (0, 0)])
    return np.vstack([np.hstack(list(band)) for band in np.split(tiles, len(tiles) // columns)])


def require_grid_fits(count: int, shape: tuple[int, ...]) -> None:
    most = _MOST_GRID_PIXELS // math.prod(shape)
    if not 1 <= count <= most:
        raise ValueError(f"a grid takes 1 to {most} of these images, not {count}")


def write(path: Path, image: Pixels) -> None:
    with replacing(path) as file:
        Image.fromarray(image[..., 0] if image.shape[2] == 1 else image).save(file, "PNG")


def write_folder(folder: Path, pixels: Pixels) -> None:
    """Replaces the folder's samples, so that none of an earlier draw stays among them."""
    names = [f"sample-{n:0{len(str(len(pixels) - 1))}}.png" for n in range(len(pixels))]
    for name, image in zip(names, pixels, strict=True):
        write(folder / name, image)
    for name in {file.name for file in folder.glob("sample-*.png")}.difference(names):
        if re.fullmatch(r"sample-[0-9]+\.png", name):
            (folder / name).unlink()
