"""Reads a row's shape as an image's."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

LEAST_SIDE = 4
_NUMBERS_AT_ONCE = 1 << 22


class ImageLayout(NamedTuple):
    height: int
    width: int
    channels: int
    channel_axis: int  # 0 or 2

    @property
    def shape(self) -> tuple[int, int, int]:
        if self.channel_axis:
            return self.height, self.width, self.channels
        return self.channels, self.height, self.width


def image_layout(shape: tuple[int, ...]) -> ImageLayout | None:
    """Grey, channels last or channels first. A flat row is an image if its length is a square."""
    if len(shape) == 1 and shape[0] >= 64 and math.isqrt(shape[0]) ** 2 == shape[0]:
        shape = (math.isqrt(shape[0]),) * 2
    if len(shape) == 2:
        shape = (*shape, 1)
    if len(shape) != 3:
        return None
    for axis in 2, 0:
        height, width = shape[:2] if axis else shape[1:]
        if shape[axis] in (1, 3, 4) and min(height, width) >= LEAST_SIDE:
            return ImageLayout(height, width, shape[axis], axis)
    return None


def as_pixels(samples: NDArray[Any], low: float, high: float) -> NDArray[np.uint8]:
    """(n, height, width, channels). Bytes are kept, and other numbers stretched from low..high."""
    layout = image_layout(samples.shape[1:])
    assert layout is not None
    if samples.dtype != np.uint8:
        parts = np.array_split(samples, 1 + samples.size // _NUMBERS_AT_ONCE)
        shares = (((part - low) / (high - low or 1)).clip(0, 1) for part in parts)
        samples = np.concatenate([(255 * share).round().astype(np.uint8) for share in shares])
    return np.moveaxis(samples.reshape(len(samples), *layout.shape), 1 + layout.channel_axis, 3)
