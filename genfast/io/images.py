"""Reads a folder of images, and writes samples as a grid or as single files."""

import contextlib
import io
import math
import re
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from genfast._utils.memory import require_memory

from . import image_files
from .atomic import replacing, replacing_together
from .image_depth import NOMINAL, Levels, Stretched, levels_of
from .image_files import UNREADABLE, Picture
from .image_layout import LEAST_SIDE, image_layout

Pixels = NDArray[np.uint8]
Size = tuple[int, int]  # width and height

# Unless a size is asked for, no side is longer.
_LONGEST_SIDE = 64
_NAMED_IN_A_WARNING = 5
_MOST_GRID_PIXELS = 1 << 26
_UNSAFE = re.compile(r"^\.|[/\\%\x00-\x1f]")
_GREY = np.array([0.299, 0.587, 0.114], np.float32)  # as Pillow weights red, green and blue


def read(
    folder: Path,
    side: int | None,
    shape: tuple[int, ...] | None,
    skip: Callable[[Path], bool],
    levels: Levels | None = None,
) -> tuple[list[str], NDArray[Any]]:
    """Names, and (n, height, width) if all images are grey, else (n, height, width, 3).

    Each is cropped and resized to the commonest size, a square of `side`, or a row of `shape`.
    Images of more than 8 bits become bytes together. With a model's `levels` they become floats
    instead, which pass 0 and 255 where they are darker or brighter than those.
    """
    layout = image_layout(shape) if shape else None
    size = (layout.width, layout.height) if layout else (side, side) if side else None
    pictures = _decode_all(folder, skip, size, _commonest)
    names, is_training = list(pictures), levels is None
    levels = _measured(pictures.values()) if levels is None else levels
    images = [_from_0_to_255(pictures.pop(name), levels, is_training) for name in names]
    if layout:
        pixels = np.stack([_with_channels(image, layout.channels) for image in images])
        return names, np.moveaxis(pixels, 3, 1 + layout.channel_axis).reshape(-1, *shape or ())
    pixels = np.stack(images)
    pixels = pixels[..., 0] if all((image == image[..., :1]).all() for image in images) else pixels
    return names, Stretched.of(pixels, levels) if is_training and levels else pixels


def read_separately(
    folder: Path, side: int | None, channels: int | None, skip: Callable[[Path], bool]
) -> tuple[list[str], Pixels]:
    """As `read`, but no image affects another. What is not given must be the same for all."""

    def only_size(sizes: Counter[Size]) -> Size:
        if len(sizes) > 1:
            raise ValueError("the images differ in size, so a private fit needs --image-size")
        return _commonest(sizes)

    pictures = _decode_all(folder, skip, (side, side) if side else None, only_size)
    names, count = list(pictures), channels or _only_channels(_files_in(folder, set(), skip))
    images = (_from_0_to_255(pictures.pop(name), {}, as_bytes=True) for name in names)
    pixels = np.stack([_with_channels(np.ascontiguousarray(each), count) for each in images])
    return names, pixels[..., 0] if count == 1 else pixels


def _only_channels(files: Iterable[Path]) -> int:
    """By the files' types, and not by their pixels."""
    found = set()
    for file in files:
        with contextlib.suppress(*UNREADABLE), image_files.opened(file) as image:
            found.add(1 if Image.getmodebase(image.mode) == "L" else 3)
    if len(found) > 1:
        raise ValueError("only some images are grey, so a private fit needs --channels 1 or 3")
    return found.pop()


def _decode_all(
    folder: Path,
    skip: Callable[[Path], bool],
    size: Size | None,
    choose_size: Callable[[Counter[Size]], Size],
) -> dict[str, Picture]:
    """By name. Pages of one file are named as in stack.tiff#2."""
    files = sorted(file.relative_to(folder).as_posix() for file in _files_in(folder, set(), skip))
    sizes, sources, animations, pictures = {}, {}, [], {}
    for file in files:
        try:
            with image_files.opened(folder / file) as image:
                own_size = size or image_files.upright_size(image)
                if image_files.is_animation(image):
                    animations.append(file)
                pages = image_files.pages_of(image)
        except UNREADABLE:
            sources[file] = file, 0
            continue
        for page in pages:
            name = f"{file}#{page + 1}" if len(pages) > 1 else file
            sizes[name], sources[name] = own_size, (file, page)
    width, height = size = size or choose_size(Counter(sizes.values()))
    # Each is held in colour, once by itself and once in the whole array.
    needed = 2 * 3 * len(sizes) * width * height
    require_memory(needed, f"the {len(sizes):,} images in {folder}, at {width} × {height} pixels,")
    for name in sizes:
        file, page = sources[name]
        try:
            pictures[name] = image_files.decoded(folder / file, page, size)
        except UNREADABLE:
            continue
    if not pictures:
        raise ValueError(f"{folder} holds no PNG, JPEG or other images that can be read")
    _warn("left out what is damaged, or is no image", [n for n in sources if n not in pictures])
    _warn("took the first frame as the picture of", [n for n in animations if n in pictures])
    return pictures


def _warn(text: str, names: list[str]) -> None:
    if names:
        more = len(names) - _NAMED_IN_A_WARNING
        listed = ", ".join(names[:_NAMED_IN_A_WARNING]) + (f" and {more} more" if more > 0 else "")
        warnings.warn(f"{text}: {listed}", stacklevel=4)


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


def _commonest(sizes: Counter[Size]) -> Size:
    (width, height), count = sizes.most_common(1)[0] if sizes else ((1, 1), 1)
    if 2 * count <= sizes.total():
        width, height = np.median(list(sizes.elements()), axis=0)
    factor = min(1, _LONGEST_SIDE / max(width, height))
    return max(LEAST_SIDE, round(width * factor)), max(LEAST_SIDE, round(height * factor))


def _measured(pictures: Collection[Picture]) -> Levels:
    ranges: Levels = {}
    for values, depth, opacity in pictures:
        # What lies under a transparent area is not part of the picture.
        if depth and (seen := values if opacity is None else values[opacity[..., 0] > 0]).size:
            low, high = ranges.get(depth, (math.inf, -math.inf))
            ranges[depth] = min(low, float(seen.min())), max(high, float(seen.max()))
    return levels_of(ranges, is_mixed=len({picture.depth for picture in pictures}) > 1)


def _from_0_to_255(picture: Picture, levels: Levels, as_bytes: bool) -> NDArray[Any]:
    """In RGB, and on white where the image is transparent."""
    if picture.depth is None:
        return picture.values
    black, white = (NOMINAL | levels)[picture.depth]
    values = 255 * (picture.values.astype(float) - black) / (white - black or 1)
    if picture.opacity is not None:
        values = 255 + picture.opacity * (values - 255)
    values = values.round().clip(0, 255).astype(np.uint8) if as_bytes else values
    return np.broadcast_to(values, (*values.shape[:2], 3))


def _with_channels(image: NDArray[Any], channels: int) -> NDArray[Any]:
    if channels > 1:
        return np.pad(image, [(0, 0), (0, 0), (0, channels - 3)], constant_values=255)
    if image.dtype == np.uint8:
        return np.asarray(Image.fromarray(image).convert("L"))[..., None]
    return image[..., :1] + (image - image[..., :1]) @ _GREY[:, None]


def grid(pixels: Pixels) -> Pixels:
    columns = math.ceil(math.sqrt(len(pixels)))
    tiles = np.pad(pixels, [(0, -len(pixels) % columns), (1, 1), (1, 1), (0, 0)])
    return np.vstack([np.hstack(list(band)) for band in np.split(tiles, len(tiles) // columns)])


def require_grid_fits(count: int, shape: tuple[int, ...]) -> None:
    most = _MOST_GRID_PIXELS // math.prod(shape)
    if not 1 <= count <= most:
        raise ValueError(f"a grid takes 1 to {most} of these images, not {count}")


def as_png(image: Pixels) -> bytes:
    content = io.BytesIO()
    Image.fromarray(image[..., 0] if image.shape[2] == 1 else image).save(content, "PNG")
    return content.getvalue()


def write(path: Path, image: Pixels) -> None:
    with replacing(path) as file:
        file.write(as_png(image))


def subfolders(folder: Path, labels: Iterable[Any]) -> dict[Any, Path]:
    """For each label. What a visible folder's name cannot hold is escaped, as in a URL."""
    found = {
        label: folder / (_UNSAFE.sub(lambda m: f"%{ord(m[0]):02X}", str(label)) or "%")
        for label in labels
    }
    if len({*found.values()}) < len(found):
        raise ValueError("two labels would share a subfolder; write the samples to a .npz file")
    return found


def write_folder(folders: Collection[Path], homes: Sequence[Path], pixels: Pixels) -> None:
    """Puts each image in its home, and leaves no sample of an earlier draw in any of `folders`."""
    digits = len(str(len(pixels) - 1))
    files = [home / f"sample-{n:0{digits}}.png" for n, home in enumerate(homes)]
    with replacing_together() as opened:
        for path, image in zip(files, pixels, strict=True):
            with opened(path) as file:
                file.write(as_png(image))
    for path in {each for folder in folders for each in samples_in(folder)}.difference(files):
        path.unlink()


def samples_in(folder: Path) -> list[Path]:
    found = folder.glob("sample-*.png")
    return [path for path in found if re.fullmatch(r"sample-[0-9]+\.png", path.name)]
