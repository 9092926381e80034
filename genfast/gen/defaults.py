"""The settings that are taken from the data when the user leaves them out."""

import dataclasses
import enum
import math
from typing import Any

import torch
from torch import Tensor

from genfast.backends import BACKENDS, select

from . import autoencoder, presets
from .rows import Rows
from .settings import Settings
from .shapes import image_layout
from .units import Units

_ROWS_COMPARED = 2000
# The finest bandwidth is the distance within which this share of all pairs lies.
_CLOSE_PAIRS = 0.02
# Bounds the phases when rows come in clumps of near copies.
_MOST_OCTAVES = 6
# In many dimensions nearly all distances are alike, so the kernel has one useful bandwidth. These
# multiples of it were the best for images.
_ONE_OCTAVE = 1.0, 2.0, 2.0, 3.0
# Mixed noise and coarse-to-fine training separate the modes of data up to this width. Beyond it
# they leave the samples in clumps.
_NARROW = 3
# Data with more columns gets a wider network, and fewer and smaller steps.
_WIDE = 16
# Up to this width, Hadamard frequencies gain little speed, and their small blocks bias the kernel.
_MOST_FOR_DENSE = 64
# Where Hadamard frequencies have no kernels, a dense matrix of up to this many numbers is faster.
_MOST_DENSE_NUMBERS = 1 << 29
_MOST_FREQUENCIES, _FREQUENCIES_FOR_PIXELS = 1 << 14, 1 << 16
# Images and other smooth rows of more numbers than this get a code space.
MOST_UNCODED = 128
_SMOOTH = 0.5  # the mean correlation of neighbouring columns
# Nine in ten of an image's varying pixels span at least this share of the whole range.
_LEAST_SPAN = 0.1
_MOST_EPOCHS, _LEAST_AUTOENCODER_STEPS, _MOST_AUTOENCODER_STEPS = 200, 1500, 6000
# The autoencoder's steps are fewer for images of more numbers, which bounds its time.
_FULL_STEPS_UP_TO = 1536


class Kind(enum.Enum):
    """What a fit works on. Each has defaults of its own."""

    NUMBERS = enum.auto()
    TABLE = enum.auto()
    CODES = enum.auto()
    PIXELS = enum.auto()
    # For a preset, or the user's generator.
    GIVEN = enum.auto()

    @property
    def is_mixture(self) -> bool:
        return self in (Kind.TABLE, Kind.CODES, Kind.PIXELS)


# A mixture starts close to the data, so it takes small steps and sees fine differences.
_FOR_MIXTURES = {
    "noise": "normal",
    "coarse_to_fine": False,
    "generator_steps": 1000,
    "batch_size": 1024,
    "lr": 1e-3,
}
_FINE, _MOST_NOISE = (2.0, 3.0, 4.0, 5.0), 64


def kind_of(settings: Settings, rows: Rows, units: Units, is_table: bool, own: bool) -> Kind:
    if own or settings.preset:
        return Kind.GIVEN
    if settings.code_dim:
        return Kind.CODES
    if is_table:
        return Kind.TABLE
    if len(units.mean) > MOST_UNCODED and _are_images_or_smooth(rows, units):
        return Kind.CODES if settings.code_dim is None else Kind.PIXELS
    return Kind.NUMBERS


def could_be_images(rows: Rows, units: Units) -> bool:
    """Pixels share one range. A table's columns do not, nor a recording's channels."""
    spans = (units.high - units.low).double()
    if not (image_layout(rows.shape) and spans.isfinite().all()):
        return False
    return rows.are_bytes or bool(
        spans[spans > 0].quantile(0.1) >= _LEAST_SPAN * units.whole_range()[1]
    )


def _are_images_or_smooth(rows: Rows, units: Units) -> bool:
    if len(rows.shape) > 1 and could_be_images(rows, units):
        return True
    some = units.to_standard(rows.draw(256, torch.Generator().manual_seed(0)))
    return bool((some[:, 1:] * some[:, :-1]).mean() > _SMOOTH * some.square().mean())


def for_networks(settings: Settings, rows: Rows, kind: Kind) -> Settings:
    """Fills in what the networks need before there is a code space to measure."""
    if settings.preset and settings.num_frequencies is None:
        settings = _filled(settings, {"sampling": "independent"})
    settings = _filled(settings, presets.SETTINGS.get(settings.preset or "", {}))
    layout = image_layout(rows.shape)
    code_dim = 64 if layout and layout.channels > 1 else 32
    settings = _filled(settings, {"code_dim": code_dim if kind is Kind.CODES else 0})
    steps = min(
        _MOST_EPOCHS * len(rows) // autoencoder.BATCH_SIZE,
        _MOST_AUTOENCODER_STEPS * min(1, _FULL_STEPS_UP_TO / math.prod(rows.shape)),
    )
    steps = max(_LEAST_AUTOENCODER_STEPS, round(steps)) if settings.code_dim else 0
    noise_dim = 16
    if kind.is_mixture:
        noise_dim = settings.code_dim or min(_MOST_NOISE, max(16, math.prod(rows.shape)))
    return _filled(settings, {"autoencoder_steps": steps, "noise_dim": noise_dim})


def hidden_widths(dims: int) -> list[int]:
    return [256 if dims > _WIDE else 128] * 3


def complete(settings: Settings, data: Tensor, rng: torch.Generator, kind: Kind) -> Settings:
    """Fills in what is None, apart from the seed, for standardised data."""
    settings = _filled(settings, {"batch_size": 256} if kind is Kind.PIXELS else {})
    settings = _filled(settings, _FOR_MIXTURES if kind.is_mixture else {})
    sampling = settings.sampling or _sampling(settings, data)
    frequencies = min(_MOST_FREQUENCIES, 2048 * max(2, data.shape[1]))
    if kind is Kind.PIXELS and sampling == "hadamard":
        frequencies = _FREQUENCIES_FOR_PIXELS
    frequencies = settings.num_frequencies or frequencies
    chosen = torch.randperm(len(data), generator=rng, device=rng.device)[:_ROWS_COMPARED]
    distances = torch.pdist(data[chosen].cpu())
    distances = distances[distances > 0]
    # Nearly all rows can be the same one; standard units then say how far off the others are.
    median, close = 1.0, 1.0
    if len(distances):
        median, close = distances.quantile(torch.tensor([0.5, _CLOSE_PAIRS])).tolist()

    scale, mixture = settings.scale, settings.scale_mixture
    if mixture is None and scale is not None:
        mixture = [1.0]
    elif mixture is None:
        octaves = min(_MOST_OCTAVES, max(0, math.log2(median / close / 2)))
        mixture = (_FINE if kind.is_mixture else _ONE_OCTAVE)[:frequencies]
        if count := round(octaves):
            mixture = torch.logspace(1, 1 + octaves, min(frequencies, 1 + count), 2).tolist()
    dims = data.shape[1]
    chosen_by_data: dict[str, Any] = {
        "num_frequencies": frequencies,
        "scale": 1 / median,
        "scale_mixture": mixture,
        "noise": "normal" if dims > _NARROW else "mixed",
        "sampling": sampling,
        "coarse_to_fine": dims <= _NARROW and settings.sampling != "hadamard",
        "generator_steps": 2000 if dims > _WIDE else 4000,
        "batch_size": 256 if dims > _WIDE else 512,
        "lr": 3e-3 if dims > _WIDE else 5e-3,
    }
    return _filled(settings, chosen_by_data)


def _sampling(settings: Settings, data: Tensor) -> str:
    dims = data.shape[1]
    if dims <= _MOST_FOR_DENSE or settings.coarse_to_fine:
        return "independent"
    backend = BACKENDS[select(data.device, torch.float32, dims)]
    is_affordable = dims * (settings.num_frequencies or _MOST_FREQUENCIES) <= _MOST_DENSE_NUMBERS
    lacks_kernels = backend.refusal(data.device, torch.float32, dims, is_hadamard=True)
    return "independent" if lacks_kernels and is_affordable else "hadamard"


def _filled(settings: Settings, values: dict[str, Any]) -> Settings:
    left_out = {k: v for k, v in values.items() if getattr(settings, k) is None}
    return dataclasses.replace(settings, **left_out)
