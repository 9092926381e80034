"""Decodes one image file with Pillow, at the depth that the file has."""

import contextlib
import functools
import struct
import sys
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
_SUBFILE_TYPE, _ORIENTATION, _SAMPLE_FORMAT = 254, 274, 339
_PREVIEW = 1
# Pillow keeps only the high bytes of 16-bit colour. Told the other byte order, it keeps the low.
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_LOW_BYTES = {
    f"{bands};16{order}": f"{bands};16{other}"
    for bands in ("RGB", "RGBA", "RGBX")
    for order, other in _OTHER_ORDER.items()
} | {"LA;16B": "RGBA"}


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
        packing = _packing(source.tile[0]) if source.tile else None
        is_unsigned = getattr(source, "tag_v2", {}).get(_SAMPLE_FORMAT, (1,)) == (1,)
        image = ImageOps.exif_transpose(source)
    if image.mode == "F":
        return Picture(_fitted(np.asarray(image), size), "float")
    if image.mode.startswith("I"):
        values = np.asarray(image)
        # Pillow has no unsigned type of 32 bits.
        values = values.view(np.uint32) if image.mode == "I" and is_unsigned else values
        return Picture(_fitted(values, size), "integer")
    if packing in _LOW_BYTES:
        values = _fitted(_both_bytes(file, page, np.asarray(image), packing), size)
        opacity = values[..., 3:] / 65535 if image.mode == "RGBA" else None
        return Picture(values[..., :3], "integer", opacity)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return Picture(np.asarray(ImageOps.fit(image.convert("RGB"), size)))


def _packing(tile: Any) -> Any:
    """Pillow's "raw mode": a decoder's only argument, or its first."""
    return tile[3][0] if isinstance(tile[3], tuple) and tile[3] else tile[3]


def _both_bytes(file: Path, page: int, high: NDArray[np.uint8], packing: str) -> NDArray[np.uint16]:
    def for_low_bytes(tile: Any) -> Any:
        other = _LOW_BYTES[packing]
        parts = *tile[:3], other if isinstance(tile[3], str) else (other, *tile[3][1:])
        # Tiles are named tuples from Pillow 11 on.
        return getattr(tile, "_make", tuple)(parts)

    with opened(file, page) as source:
        source.tile = [for_low_bytes(tile) for tile in source.tile]
        low = np.asarray(ImageOps.exif_transpose(source))
    return high.astype(np.uint16) << 8 | (low[..., [1, 1, 1, 3]] if packing == "LA;16B" else low)


def _fitted(values: NDArray[Any], size: tuple[int, int]) -> NDArray[np.float32]:
    if not np.isfinite(values).all():
        raise ValueError("the image has NaN or infinite values")
    bands = np.moveaxis(np.atleast_3d(values), 2, 0)
    fitted = (ImageOps.fit(Image.fromarray(band.astype(np.float32)), size) for band in bands)
    # Resampling overshoots at edges.
    clipped = [np.asarray(a).clip(b.min(), b.max()) for a, b in zip(fitted, bands, strict=True)]
    return np.dstack(clipped).astype(np.float32)
