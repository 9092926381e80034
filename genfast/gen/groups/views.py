"""What the loss compares: tiles of an image's pixels and edges, or subsets of an array's columns.

Views take rows that are scaled to lie within 0..1. They depend on a row's shape, and on no data.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from genfast.io.image_layout import ImageLayout

# Images are halved until no side is longer than the first. Edges are taken within the second.
_SMALLEST_SIDE, _SIDE_FOR_EDGES = 16, 32
_PIXELS_ACROSS, _CELLS_ACROSS, _DIRECTIONS = 7, 3, 8
# A Gaussian and its derivative. With so few bits, pixels of few bits have exact slopes.
_BELL, _SLOPE = (1 / 8, 3 / 8, 3 / 8, 1 / 8), (-1 / 2, -1 / 2, 1 / 2, 1 / 2)
# A cell's mean colour varies about this many times as much as its edges do.
_COLOUR_SPREAD = 4
_COLUMNS_IN_A_SUBSET, _MOST_COLUMNS = (3, 16), 1024
# An encoder's outputs are compressed to ±1, from about ±1500.
_OUTPUT_OCTAVES = 8
_REACH = 0.25

Transform = Callable[[Tensor], Tensor]
Taps = tuple[float, ...]


class View(NamedTuple):
    transform: Transform  # to flat features of at most 2 in size
    places: Tensor  # (slices, positions, d): each position's features, which differ between slices
    # The widest kernel spans at least so much of each feature, to reach an untrained network.
    reach: float = 0.0


def of_images(layout: ImageLayout, slices: int, rng: torch.Generator) -> list[View]:
    """A mean over whole images hardly sees static or blur, and one over tiles misses the shape."""
    views, sizes = [], [layout[:2]]
    while max(sizes[-1]) > _SMALLEST_SIDE:
        sizes.append(_halved(sizes[-1]))
    for halvings, size in enumerate(sizes):
        places = _tiles(size, layout.channels, _PIXELS_ACROSS, slices, rng)
        views.append(View(functools.partial(_pixels, layout, halvings), places, _REACH))
    edges, cells = edges_of(layout)
    depth = _DIRECTIONS + layout.channels
    whole = _subsets(math.prod(cells) * depth, _MOST_COLUMNS, slices, rng)
    tiles = _tiles(cells, depth, _CELLS_ACROSS, slices, rng)
    return [*views, View(edges, tiles), View(edges, whole)]


def edges_of(layout: ImageLayout) -> tuple[Transform, tuple[int, int]]:
    """With the size of its grid of cells, which has at most 8 along a side."""
    size, halvings = layout[:2], 0
    while max(size) > _SIDE_FOR_EDGES:
        size, halvings = _halved(size), halvings + 1
    cell = 4 if max(size) > _SMALLEST_SIDE else 2
    return functools.partial(_edges, layout, halvings, cell), (
        -(-size[0] // cell),
        -(-size[1] // cell),
    )


def of_columns(width: int, slices: int, rng: torch.Generator) -> list[View]:
    sizes = [*(size for size in _COLUMNS_IN_A_SUBSET if size < width), _MOST_COLUMNS]
    return [View(_flat, _subsets(width, size, slices, rng), _REACH) for size in sizes]


def of_outputs(encoder: Transform, width: int, slices: int, rng: torch.Generator) -> View:
    def bounded(rows: Tensor) -> Tensor:
        outputs = encoder(rows).to(rows.dtype).nan_to_num(0)
        return (outputs.asinh() / _OUTPUT_OCTAVES).clamp(-1, 1)

    return View(bounded, _subsets(width, _MOST_COLUMNS, slices, rng))


def _subsets(width: int, size: int, slices: int, rng: torch.Generator) -> Tensor:
    size = min(size, width)
    order = torch.rand(slices, width, generator=rng, device="cpu").argsort()
    return order[:, : width // size * size].unflatten(1, (-1, size))


def _tiles(
    size: tuple[int, ...], depth: int, side: int, slices: int, rng: torch.Generator
) -> Tensor:
    """Each slice's grid is shifted and wraps around, so all pixels are seen about equally often."""
    lines = []
    for length in size:
        across = max(1, min(side, length // 2))
        shifts = torch.randint(length, (slices, 1), generator=rng, device="cpu")
        line = (shifts + torch.arange(length // across * across, device="cpu")) % length
        lines.append(line.unflatten(1, (-1, across)))
    pixels = lines[0][:, :, None, :, None] * size[1] + lines[1][:, None, :, None, :]
    return (pixels[..., None] * depth + torch.arange(depth, device="cpu")).flatten(3).flatten(1, 2)


def _halved(size: tuple[int, ...]) -> tuple[int, int]:
    return -(-size[0] // 2), -(-size[1] // 2)


def _flat(rows: Tensor) -> Tensor:
    return rows.reshape(len(rows), -1)


def _images(layout: ImageLayout, halvings: int, rows: Tensor) -> Tensor:
    """With the channels last."""
    images = rows.reshape(len(rows), *layout.shape).movedim(1 + layout.channel_axis, 1)
    for _ in range(halvings):
        images = avg_pool2d(images, 2, ceil_mode=True)
    return images.movedim(1, 3)


def _pixels(layout: ImageLayout, halvings: int, rows: Tensor) -> Tensor:
    return _flat(_images(layout, halvings, rows))


def _edges(layout: ImageLayout, halvings: int, cell: int, rows: Tensor) -> Tensor:
    """For each cell, how strongly the brightness rises in each direction, and the mean colour.

    The rows are the last axis meanwhile, which makes this four times as fast as a convolution.
    """
    images = _images(layout, halvings, rows).movedim(0, 3).contiguous()
    grey = images.mean(2)
    across, down = _filtered(grey, _BELL, _SLOPE, 2), _filtered(grey, _SLOPE, _BELL, 2)
    angles = torch.arange(_DIRECTIONS, dtype=rows.dtype, device=rows.device) * (
        2 * math.pi / _DIRECTIONS
    )
    directions = (256 * torch.stack([angles.cos(), angles.sin()], 1)).round() / 256
    slopes = (directions @ torch.stack([across, down], 2)).relu()
    parts = _pooled(slopes, cell // 2), _pooled(images, cell) / _COLOUR_SPREAD
    return torch.cat(parts, 2).flatten(0, 2).T


def _pooled(images: Tensor, side: int) -> Tensor:
    box = (1 / side,) * side
    return _filtered(images.flatten(2), box, box, side).unflatten(2, images.shape[2:])


def _filtered(images: Tensor, down: Taps, across: Taps, stride: int) -> Tensor:
    """Of shape (height, width, n), with zeros beyond the border."""
    height, width, count = images.shape
    first, second = (
        _banded(taps, size, stride, images.dtype, images.device)
        for taps, size in ((down, height), (across, width))
    )
    return second @ (first @ images.flatten(1)).view(-1, width, count)


@functools.cache
def _banded(taps: Taps, size: int, stride: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    starts = np.arange(0, size, stride)[:, None] - (len(taps) - stride) // 2
    matrix = sum(tap * (starts + shift == np.arange(size)) for shift, tap in enumerate(taps))
    return torch.tensor(matrix, dtype=dtype, device=device)
