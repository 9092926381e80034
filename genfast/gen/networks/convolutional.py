"""The default generator of images that are seen only through their grouped embeddings."""

import itertools
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample, interpolate

from genfast.data import Standardizer
from genfast.io.image_layout import image_layout

from .autoencoder import HIDDEN, _AsImages, halved
from .generators import BuiltIn

# Shifts are set at so many points along each side, in this share of half the image.
_CONTROL_POINTS, _SHIFT_UNIT = 4, 0.02


class _Warp(nn.Module):
    """Bends each image smoothly, as in *Spatial Transformer Networks*, by Max Jaderberg and
    colleagues. Convolutions alone would have to learn every pose of a shape anew."""

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        self.shifts = nn.Linear(HIDDEN, 2 * _CONTROL_POINTS**2)
        points = torch.eye(_CONTROL_POINTS)[None, None]
        self.down, self.across = (
            nn.Buffer(interpolate(points, (side, _CONTROL_POINTS), None, "bicubic", True)[0, 0])
            for side in (height, width)
        )
        sides = (torch.linspace(-1, 1, side) for side in (width, height))
        self.unmoved = nn.Buffer(torch.stack(torch.meshgrid(*sides, indexing="xy")))

    def forward(self, images: Tensor, hidden: Tensor) -> Tensor:
        shifts = _SHIFT_UNIT * self.shifts(hidden).view(-1, 2, _CONTROL_POINTS, _CONTROL_POINTS)
        places = (self.unmoved + self.down @ shifts @ self.across.T).movedim(1, 3)
        return (_on_cpu if images.device.type == "cpu" else _by_indexing)(images, places)


def _on_cpu(images: Tensor, places: Tensor) -> Tensor:
    return grid_sample(images, places, padding_mode="border", align_corners=True)


def _by_indexing(images: Tensor, places: Tensor) -> Tensor:
    """The same interpolation. On a GPU, the gradient of `grid_sample` adds in any order."""
    corners = []
    for place, side in zip(places.unbind(3), (images.shape[3], images.shape[2]), strict=True):
        at = ((place + 1) * ((side - 1) / 2)).clamp(0, side - 1)
        low = at.detach().nan_to_num().long().clamp(max=side - 2)
        corners.append([(low, 1 - (at - low)), (low + 1, at - low)])
    rows = torch.arange(len(images), device=images.device)[:, None, None]
    pairs = itertools.product(*corners)
    parts = [images[rows, :, y, x] * (a * b)[..., None] for (x, a), (y, b) in pairs]
    return torch.stack(parts).sum(0).movedim(3, 1)


class ConvolutionalGenerator(BuiltIn):
    """Without its batch normalisation, it needs several times as many steps."""

    def __init__(self, inputs: int, widths: list[int], units: Standardizer) -> None:
        super().__init__()
        layout = image_layout(units.shape)
        assert layout is not None
        self.units, self.widths, self.layout = units, widths, layout
        smallest = widths[-1], *halved(layout, len(widths))
        layers: list[nn.Module] = []
        for size in inputs, HIDDEN:
            layers += [nn.Linear(size, HIDDEN), nn.BatchNorm1d(HIDDEN), nn.ReLU()]
        self.hidden = nn.Sequential(*layers).to(torch.float32)
        layers = [nn.Linear(HIDDEN, math.prod(smallest)), _AsImages(smallest)]
        layers += [nn.BatchNorm2d(widths[-1]), nn.ReLU()]
        for wide, narrow in itertools.pairwise(reversed(widths)):
            layers += [nn.ConvTranspose2d(wide, narrow, 4, 2, 1), nn.BatchNorm2d(narrow), nn.ReLU()]
        layers += [nn.Conv2d(widths[0], 4 * layout.channels, 3, 1, 1), nn.PixelShuffle(2)]
        self.layers = nn.Sequential(*layers).to(torch.float32)
        self.warp = _Warp(layout.height, layout.width).to(torch.float32)

    def describe(self) -> dict[str, Any]:
        return {"generator_widths": self.widths}

    def forward(self, noise: Tensor) -> Tensor:
        (height, width, _, channel_axis), (low, span) = self.layout, self.units.whole_range()
        hidden = self.hidden(noise)
        images = self.warp(self.layers(hidden)[..., :height, :width], hidden)
        images = images.sigmoid().movedim(1, 1 + channel_axis)
        return (low + span * images.to(low.dtype)).reshape(len(noise), *self.units.shape)
