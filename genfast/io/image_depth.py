"""Which values are black and white, in images of more than 8 bits."""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

Depth = Literal["integer", "float"]
Levels = dict[Depth, tuple[float, float]]

# For a model that was trained on no such images. Rounding then gives an integer's high byte.
NOMINAL: Levels = {"integer": (127.5, 127.5 + 255 * 256), "float": (0, 1)}
_USUAL_WHITES = {"integer": [2**bits - 1 for bits in (8, 10, 12, 14, 16)], "float": [1, 255]}


class Stretched(np.ndarray[Any, Any]):
    """Images as bytes, which remember the values in their files that became 0 and 255."""

    levels: Levels | None = None

    @classmethod
    def of(cls, pixels: NDArray[np.uint8], levels: Levels) -> Self:
        stretched = pixels.view(cls)
        stretched.levels = levels
        return stretched


def levels_of(ranges: Levels, is_mixed: bool) -> Levels:
    """From the least and greatest values of a folder's images of each depth.

    Beside images of another depth they are stretched only as far as a usual white, so that a
    picture looks the same at either depth.
    """
    levels: Levels = {}
    for depth, (low, high) in ranges.items():
        whites = [white for white in _USUAL_WHITES[depth] if low >= 0 and high <= white]
        is_usual = whites and (is_mixed or low == high)
        levels[depth] = (0, whites[0]) if is_usual else (low, high)
    return levels
