"""The GEN paper's own generators, with the settings that it gives for them."""

import itertools
import math
from typing import Any

import torch
from torch import Tensor, nn

from genfast.data import Standardizer
from genfast.io.image_layout import ImageLayout, image_layout

from .generators import BuiltIn

_PAPER = {"noise": "uniform", "num_frequencies": 5000, "lr": 1e-3, "code_dim": 0}
SETTINGS: dict[str, dict[str, Any]] = {
    "1d": _PAPER | {"noise_dim": 1, "num_frequencies": 100},
    "mnist": _PAPER | {"noise_dim": 10},
    "frey": _PAPER | {"noise_dim": 5},
    "conv": _PAPER | {"noise_dim": 10, "code_dim": 32, "batch_size": 64},
}
# The network in front of the features, for "conv".
FRONT_WIDTHS = [32, 64, 128]
_SOFTPLUS_WIDTHS = {"1d": [30, 30], "mnist": [1000] * 4, "frey": [200]}
_CONVOLUTION_WIDTHS = 512, 256, 128
# The sigmoid starts at each pixel's mean, but no nearer than this to either end of the range.
_LEAST_SHARE = 0.01


class PresetGenerator(BuiltIn):
    """Its output is in the data's units. For images, a sigmoid spans the data's range."""

    low: Tensor
    span: Tensor
    start: Tensor

    def __init__(self, name: str, noise_dim: int, units: Standardizer) -> None:
        super().__init__()
        self.shape, self.is_bounded = units.shape, name != "1d"
        layout, (low, span) = image_layout(units.shape), units.whole_range()
        if self.is_bounded and low.isinf():
            raise ValueError(f"the preset {name!r} is for images, not for tables")
        if name != "conv":
            self.layers = _softplus_layers([noise_dim, *_SOFTPLUS_WIDTHS[name], len(units.mean)])
        elif layout and (layout.height, layout.width) == (32, 32):
            self.layers = _convolutions(noise_dim, layout)
        else:
            raise ValueError(
                f"the preset 'conv' needs images of 32 × 32, not rows of shape {units.shape}; "
                "for a folder, pass --image-size 32"
            )
        start = ((units.mean - low) / span).logit(_LEAST_SHARE)
        if not self.is_bounded:
            low, span, start = units.mean, units.spread, torch.zeros_like(start)
        self.layers.float()
        for key, value in {"low": low, "span": span, "start": start.float()}.items():
            self.register_buffer(key, value.clone())

    def forward(self, noise: Tensor) -> Tensor:
        rows = self.layers(noise).flatten(1) + self.start
        rows = self.low + self.span * (rows.sigmoid() if self.is_bounded else rows)
        return rows.view(-1, *self.shape) if self.shape else rows[:, 0]


class _CentredSoftplus(nn.Module):
    """softplus - log 2, which the next bias could absorb. Uncentred, a thousand like-signed inputs
    make each of Adam's steps move all outputs together, and the net collapses to one image."""

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.softplus(x) - math.log(2)


def _softplus_layers(widths: list[int]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths[:-1]):
        layers += [linear := nn.Linear(inputs, outputs), _CentredSoftplus()]
        # The slope at 0 is a half, and a smaller start would lose the noise on the way.
        nn.init.normal_(linear.weight, std=2 / math.sqrt(inputs))
    return nn.Sequential(*layers, nn.Linear(widths[-2], widths[-1]))


class _ChannelsLast(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.movedim(1, 3)


def _convolutions(noise_dim: int, layout: ImageLayout) -> nn.Sequential:
    first, *_, last = _CONVOLUTION_WIDTHS
    layers = [nn.Linear(noise_dim, first * 16), nn.Unflatten(1, (first, 4, 4)), nn.ReLU()]
    for inputs, outputs in itertools.pairwise(_CONVOLUTION_WIDTHS):
        layers += [nn.ConvTranspose2d(inputs, outputs, 4, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
    layers += [to_pixels := nn.ConvTranspose2d(last, layout.channels, 4, 2, 1)]
    # Static in the first images would stay, since the network in front hardly sees it.
    nn.init.normal_(to_pixels.weight, std=1e-3)
    if layout.channel_axis:
        layers += [_ChannelsLast()]
    return nn.Sequential(*layers)
