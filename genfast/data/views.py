"""The views of a row that a generator's loss compares: the whole row, and an image's patches."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from genfast.io.image_layout import ImageLayout

from .standardizer import Standardizer

_PATCHES_ACROSS, _LEAST_PATCH_SIDE = 3, 4
# Crossing the image moves a patch this many times as far as its pixels usually vary.
_POSITION_WEIGHT = 2


class View(Protocol):
    @property
    def per_row(self) -> int:
        """How many points it makes of a row."""

    def draw(self, count: int, rng: torch.Generator) -> Tensor | None:
        """Its random choices for each of so many rows."""

    def __call__(self, rows: Tensor, choices: Tensor | None) -> Tensor:
        """float32 points, of shape (rows × per_row, d)."""


@dataclass(frozen=True)
class WholeRow:
    transform: Callable[[Tensor], Tensor]
    per_row: int = 1

    def draw(self, count: int, rng: torch.Generator) -> None:
        return None

    def __call__(self, rows: Tensor, choices: Tensor | None) -> Tensor:
        return self.transform(rows)


class Patches:
    """Square tiles, each with its position as two more columns.

    Every image's grid is shifted at random and wraps around, so all pixels are seen equally often.
    """

    def __init__(self, layout: ImageLayout, standardizer: Standardizer) -> None:
        self._layout, device = layout, standardizer.mean.device
        side = max(_LEAST_PATCH_SIDE, min(layout.height, layout.width) // _PATCHES_ACROSS)
        down, across = (torch.arange(size // side, device=device) * side for size in layout[:2])
        self._corners = torch.cartesian_prod(down, across)
        self._within, self.per_row = torch.arange(side, device=device), len(self._corners)
        self._size = torch.tensor(layout[:2], device=device)
        self._to_position = _POSITION_WEIGHT * side * math.sqrt(layout.channels) / self._size
        # One unit for all pixels, so that a pattern looks the same wherever it is.
        self._mean, self._spread = standardizer.mean.mean(), standardizer.spread.mean()

    def draw(self, count: int, rng: torch.Generator) -> Tensor:
        return torch.randint(1 << 30, (count, 1, 2), generator=rng, device=rng.device)

    def __call__(self, rows: Tensor, choices: Tensor | None) -> Tensor:
        assert choices is not None
        layout, corners = self._layout, (self._corners + choices) % self._size
        down, across = ((corners[..., None] + self._within) % self._size[:, None]).unbind(2)
        places = (down[..., None] * layout.width + across[..., None, :]).flatten(1)
        images = ((rows - self._mean) / self._spread).float().reshape(len(rows), *layout.shape)
        planes = images.movedim(1 + layout.channel_axis, 3).flatten(1, 2)
        pixels = planes.gather(1, places[..., None].expand(-1, -1, layout.channels))
        patches = pixels.view(len(rows), self.per_row, -1)
        return torch.cat([patches, (corners * self._to_position).float()], 2).flatten(0, 1)
