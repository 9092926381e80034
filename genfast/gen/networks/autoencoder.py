"""A small code space for wide data, learned by reconstruction."""

import itertools
import math

import torch
from torch import Tensor, nn

from genfast.data import Standardizer
from genfast.io.image_layout import ImageLayout, image_layout

HIDDEN, BATCH_SIZE, _ROWS_AT_ONCE = 256, 128, 512
# Images are halved until no side is longer.
_SMALLEST_SIDE = 8
_MOST_WIDTH = 128


def convolution_widths(layout: ImageLayout | None) -> list[int]:
    """The channels after each halving; none for rows that are not images."""
    if layout is None:
        return []
    halvings = max(1, math.ceil(math.log2(max(layout.height, layout.width) / _SMALLEST_SIDE)))
    first = 16 if layout.channels == 1 else 32
    return [min(_MOST_WIDTH, first << stage) for stage in range(halvings)]


class Encoder(nn.Module):
    """From rows in the data's units to codes of mean 0 and variance 1."""

    def __init__(self, units: Standardizer, widths: list[int], code_dim: int) -> None:
        super().__init__()
        self.units, self.widths = units, widths
        self.layout = layout = image_layout(units.shape) if widths else None
        layers: list[nn.Module] = []
        flat = len(units.mean)
        if layout:
            height, width = halved(layout, len(widths))
            flat = widths[-1] * height * width
            right, below = -layout.width % 2 ** len(widths), -layout.height % 2 ** len(widths)
            if right or below:
                layers += [nn.ZeroPad2d((0, right, 0, below))]
            for inputs, outputs in itertools.pairwise([layout.channels, *widths]):
                layers += [nn.Conv2d(inputs, outputs, 4, 2, 1), nn.LeakyReLU(0.2)]
        layers += [nn.Flatten(), nn.Linear(flat, HIDDEN), nn.LeakyReLU(0.2)]
        layers += [nn.Linear(HIDDEN, code_dim), nn.BatchNorm1d(code_dim, affine=False)]
        self.layers = nn.Sequential(*layers).float()

    def inputs(self, rows: Tensor) -> Tensor:
        """Images as (n, channels, height, width) within 0..1, and other rows in standard units."""
        if self.layout is None:
            return self.units.to_standard(rows)
        low, span = self.units.whole_range()
        images = ((rows - low) / span).float().reshape(len(rows), *self.layout.shape)
        return images.movedim(1 + self.layout.channel_axis, 3).contiguous().movedim(3, 1)

    def forward(self, rows: Tensor) -> Tensor:
        # In parts, since the first layer's output is several times the size of its input.
        return torch.cat([self.layers(self.inputs(part)) for part in rows.split(_ROWS_AT_ONCE)])


class Decoder(nn.Module):
    """From codes to rows within the data's range."""

    def __init__(self, units: Standardizer, widths: list[int], code_dim: int) -> None:
        super().__init__()
        self.units = units
        self.layout = layout = image_layout(units.shape) if widths else None
        layers: list[nn.Module] = [nn.Linear(code_dim, HIDDEN), nn.SiLU()]
        if layout:
            smallest = widths[-1], *halved(layout, len(widths))
            layers += [nn.Linear(HIDDEN, math.prod(smallest)), nn.SiLU(), _AsImages(smallest)]
            for inputs, outputs in itertools.pairwise(reversed(widths)):
                layers += [nn.ConvTranspose2d(inputs, outputs, 4, 2, 1), nn.SiLU()]
            # On a CPU, this is much faster than a transposed convolution to so few channels.
            layers += [nn.Conv2d(widths[0], 4 * layout.channels, 3, 1, 1), nn.PixelShuffle(2)]
        else:
            layers += [nn.Linear(HIDDEN, len(units.mean))]
        self.layers = nn.Sequential(*layers).float()

    def outputs(self, codes: Tensor) -> Tensor:
        """The encoder's inputs, as logits for images."""
        outputs = self.layers(codes)
        return outputs[..., : self.layout.height, : self.layout.width] if self.layout else outputs

    def forward(self, codes: Tensor) -> Tensor:
        outputs = torch.cat([self.outputs(part) for part in codes.split(_ROWS_AT_ONCE)])
        if self.layout is None:
            return self.units.from_standard(outputs)
        low, span = self.units.whole_range()
        images = outputs.sigmoid().movedim(1, 1 + self.layout.channel_axis)
        rows = low + span * images.to(low.dtype).flatten(1)
        return rows.clamp(self.units.low, self.units.high).view(len(codes), *self.units.shape)


class _AsImages(nn.Module):
    """Channels last in memory, which is the layout that convolutions are fastest on."""

    def __init__(self, shape: tuple[int, int, int]) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, rows: Tensor) -> Tensor:
        channels, height, width = self.shape
        return rows.view(len(rows), height, width, channels).movedim(3, 1)


def halved(layout: ImageLayout, times: int) -> tuple[int, int]:
    return math.ceil(layout.height / 2**times), math.ceil(layout.width / 2**times)


def unseen_part(rows: Tensor, codes: Tensor, encoder: Encoder, decoder: Decoder) -> Tensor:
    """How far rows are from their reconstructions. A generator that is judged by its codes alone
    fills all that the encoder ignores with static."""
    with torch.no_grad():
        rebuilt = encoder.inputs(decoder(codes))
    return nn.functional.mse_loss(encoder.inputs(rows), rebuilt)
