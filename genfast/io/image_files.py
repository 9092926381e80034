"""Decodes one image file at the depth that the file has."""

import contextlib
import functools
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps, ImageSequence

from .image_depth import Depth

# Only formats that Pillow decodes by itself: for EPS it would start another program. TGA has no
# signature, so it is tried last.
_FORMATS = "PNG JPEG WEBP TIFF BMP GIF AVIF JPEG2000 PPM QOI PCX SGI ICO TGA"
# Each decoder has its own way to fail.
UNREADABLE = (
    *(OSError, SyntaxError, ValueError, EOFError, RuntimeError, LookupError, TypeError),
    *(OverflowError, struct.error, Image.DecompressionBombError),
)
_SUBFILE_TYPE, _BITS, _ORIENTATION, _PLANES, _EXTRA, _SAMPLE_FORMAT = 254, 258, 274, 284, 338, 339
_PREVIEW, _SEPARATE, _PREMULTIPLIED = 1, 2, (1,)
# Where a PNG file gives the bits of a band.
_PNG_DEPTH = 24


class Picture(NamedTuple):
    values: NDArray[Any]  # (height, width, 3) bytes; or, if it has a depth, 1 or 3 floats a pixel
    depth: Depth | None = None  # None for 8 bits or fewer
    opacity: NDArray[Any] | None = None  # within 0..1; bytes are on white already


@functools.cache
def _formats() -> list[str]:
    Image.init()
    return [name for name in _FORMATS.split() if name in Image.OPEN]


@contextlib.contextmanager
def opened(file: Path, page: int = 0) -> Iterator[ImageFile.ImageFile]:
    with Image.open(file, formats=_formats()) as image:
        if page:
            image.seek(page)
        yield image


def upright_size(image: Image.Image) -> tuple[int, int]:
    # Orientations from 5 on turn the image by a quarter. A TIFF's size allows for that already.
    is_turned = image.format != "TIFF" and image.getexif().get(_ORIENTATION, 1) in (5, 6, 7, 8)
    return (image.height, image.width) if is_turned else image.size


def pages_of(image: Image.Image) -> list[int]:
    """Each page of a TIFF file is an image, unless it is a preview. Other files hold one."""
    pages = []
    for page, frame in enumerate(ImageSequence.Iterator(image) if image.format == "TIFF" else ()):
        if not getattr(frame, "tag_v2", {}).get(_SUBFILE_TYPE, 0) & _PREVIEW:
            pages.append(page)
    return pages or [0]


def is_animation(image: Image.Image) -> bool:
    """A camera's JPEG may carry a preview, which is no frame."""
    return image.format not in ("MPO", "TIFF") and getattr(image, "is_animated", False)


def decoded(file: Path, page: int, size: tuple[int, int]) -> Picture:
    """Upright, and cropped and resized to `size`."""
    with opened(file, page) as source:
        source.draft(None, (2 * max(size),) * 2)
        if _is_deep_colour(source, file):
            return _deep_colour(source, file, page, size)
        is_unsigned = getattr(source, "tag_v2", {}).get(_SAMPLE_FORMAT, (1,)) == (1,)
        image = ImageOps.exif_transpose(source)
    if image.mode == "F":
        return Picture(_fitted(np.asarray(image), size), "float")
    if image.mode.startswith("I"):
        values = np.asarray(image)
        # Pillow has no unsigned type of 32 bits.
        values = values.view(np.uint32) if image.mode == "I" and is_unsigned else values
        return Picture(_fitted(values, size), "integer")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return Picture(np.asarray(ImageOps.fit(image.convert("RGB"), size)))


def _is_deep_colour(image: Image.Image, file: Path) -> bool:
    """Whether it has bands of 16 bits, of which Pillow would keep only the high bytes."""
    if image.mode not in ("RGB", "RGBA", "RGBX"):
        return False
    if image.format == "PNG":
        with file.open("rb") as content:
            return content.read(_PNG_DEPTH + 1)[-1] == 16
    tags = getattr(image, "tag_v2", {})
    is_usual = tags.get(_PLANES) != _SEPARATE and tags.get(_EXTRA) != _PREMULTIPLIED
    return is_usual and 16 in tags.get(_BITS, ())


def _deep_colour(image: Image.Image, file: Path, page: int, size: tuple[int, int]) -> Picture:
    import imagecodecs

    content = file.read_bytes()
    if image.format == "PNG":
        values = imagecodecs.png_decode(content)
    else:
        values = imagecodecs.tiff_decode(content, index=page)
    if values.shape[2] == 2:  # grey and opacity
        values = values[..., [0, 0, 0, 1]]
    values = _fitted(values, size, image.getexif().get(_ORIENTATION, 1))
    opacity = values[..., 3:] / 65535 if image.mode == "RGBA" else None
    return Picture(values[..., :3], "integer", opacity)


def _fitted(values: NDArray[Any], size: tuple[int, int], orientation: int = 1) -> NDArray[Any]:
    if not np.isfinite(values).all():
        raise ValueError("the image has NaN or infinite values")
    bands = []
    for band in np.moveaxis(np.atleast_3d(values), 2, 0):
        image = Image.fromarray(band.astype(np.float32))
        image.getexif()[_ORIENTATION] = orientation
        fitted = ImageOps.fit(ImageOps.exif_transpose(image), size)
        # Resampling overshoots at edges.
        bands.append(np.asarray(fitted).clip(band.min(), band.max()))
    return np.dstack(bands).astype(np.float32)
