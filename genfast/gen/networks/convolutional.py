"""The default generator of images that are seen only through their grouped embeddings."""

import itertools
import math
from typing import Any

import torch
from torch import Tensor, nn

from genfast.data import Standardizer
from genfast.io.image_layout import image_layout

from .autoencoder import HIDDEN, _AsImages, halved
from .generators import BuiltIn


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
        layers += [nn.Linear(HIDDEN, math.prod(smallest)), _AsImages(smallest)]
        layers += [nn.BatchNorm2d(widths[-1]), nn.ReLU()]
        for wide, narrow in itertools.pairwise(reversed(widths)):
            layers += [nn.ConvTranspose2d(wide, narrow, 4, 2, 1), nn.BatchNorm2d(narrow), nn.ReLU()]
        layers += [nn.Conv2d(widths[0], 4 * layout.channels, 3, 1, 1), nn.PixelShuffle(2)]
        self.layers = nn.Sequential(*layers).to(torch.float32)

    def describe(self) -> dict[str, Any]:
        return {"generator_widths": self.widths}

    def forward(self, noise: Tensor) -> Tensor:
        (height, width, _, channel_axis), (low, span) = self.layout, self.units.whole_range()
        images = self.layers(noise)[..., :height, :width].sigmoid().movedim(1, 1 + channel_axis)
        return (low + span * images.to(low.dtype)).reshape(len(noise), *self.units.shape)
