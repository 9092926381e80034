"""Chooses the settings that the user left out, from what a recipe recommends and the data's size."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from genfast.backends import BACKENDS, select
from genfast.data import ArrayRecipe, Defaults, Rows
from genfast.frequencies.bandwidth import scale_and_octaves
from genfast.frequencies.spectra import Sampling

from .config import ResolvedSettings, Settings, filled
from .networks import presets
from .networks.autoencoder import BATCH_SIZE

# In many dimensions nearly all distances are alike, so the kernel has one useful bandwidth. These
# multiples of it were the best for images, and for a mixture, which starts close to the data.
_ONE_OCTAVE, _FINE = (1.0, 2.0, 2.0, 3.0), (2.0, 3.0, 4.0, 5.0)
# Mixed noise and coarse-to-fine training separate the modes of data up to this width. Beyond it
# they leave the samples in clumps.
_NARROW = 3
# Data with more columns gets a wider network, and fewer and smaller steps.
WIDE = 16
# Up to this width, Hadamard frequencies gain little speed, and their small blocks bias the kernel.
_MOST_FOR_DENSE = 64
# Where Hadamard frequencies have no kernels, a dense matrix of up to this many numbers is faster.
_MOST_DENSE_NUMBERS = 1 << 29
_MOST_FREQUENCIES, _MOST_NOISE = 1 << 14, 64
_MOST_EPOCHS, _LEAST_AUTOENCODER_STEPS, _MOST_AUTOENCODER_STEPS = 200, 1500, 10_000
_MOST_AUTOENCODER_STEPS_IF_DATED = 6000
# The autoencoder's steps are fewer for images of more numbers, which bounds its time.
_FULL_STEPS_UP_TO = 1536
_TRAINED_FREQUENCIES = 512
# For the user's generator on images.
_IMAGE_BATCH, _LEAST_IMAGE_STEPS, _MOST_IMAGE_STEPS = 128, 3000, 12_000
# Steps on fixed frequencies take longer, and follow a summary that takes time too.
_MOST_FIXED_STEPS = 8000
_NORMALIZATIONS = _NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm


def recommend(
    settings: Settings,
    recipe: ArrayRecipe,
    rows: Rows,
    generator: nn.Module | None,
    encoder: nn.Module | None,
    is_dated: bool,
) -> Defaults:
    """A fit that `is_dated` resumes a checkpoint of format 4 or earlier, with those defaults."""
    if encoder is not None and (settings.code_dim or settings.preset == "conv"):
        raise ValueError("an encoder takes the autoencoder's place; leave out code_dim and preset")
    is_given = generator is not None or settings.preset
    code_dim = settings.code_dim if encoder is None else 0
    recommended = Defaults() if is_given else recipe.defaults(rows, code_dim)
    if is_dated:
        return recommended._replace(settings={**recommended.settings, "step_frequencies": 1 << 62})
    if recommended.clustered and (recommended.code_dim if code_dim is None else code_dim):
        # A mixture of codes starts as close to the data as steps would bring it.
        steps = {} if settings.trained_frequencies else {"generator_steps": 0}
        return recommended._replace(settings={**recommended.settings, **steps})
    if generator is not None or encoder is not None or settings.trained_frequencies:
        recommended = recommended._replace(views=recipe.views(rows))
    return (
        recommended
        if generator is None
        else _for_own_generator(recommended, settings, rows, generator)
    )


def _for_own_generator(
    recommended: Defaults, settings: Settings, rows: Rows, generator: nn.Module
) -> Defaults:
    """An untrained network fits a few fixed features instead of the data."""
    asks_for_fixed = settings.coarse_to_fine or (settings.num_frequencies or 0) > _MOST_FREQUENCIES
    is_trained = math.prod(rows.shape) > _NARROW and not asks_for_fixed
    count = filled(settings, trained_frequencies=_TRAINED_FREQUENCIES * is_trained)
    values: dict[str, float] = {"trained_frequencies": count.trained_frequencies}
    if len(recommended.views) == 1:
        return recommended._replace(settings=values)
    steps = min(
        _MOST_IMAGE_STEPS, max(_LEAST_IMAGE_STEPS, _MOST_EPOCHS * len(rows) // _IMAGE_BATCH)
    )
    # Normalisation makes the weights' size irrelevant, so large steps cannot saturate the network.
    is_normalized = any(isinstance(module, _NORMALIZATIONS) for module in generator.modules())
    values |= {"generator_steps": steps, "batch_size": _IMAGE_BATCH}
    values |= {"lr": 0.012 if is_normalized else 0.005}
    if count.trained_frequencies:
        return recommended._replace(settings=values)
    values |= {"num_frequencies": 1 << 18, "autoencoder_steps": 2000}
    values |= {"generator_steps": min(steps, _MOST_FIXED_STEPS)}
    return recommended._replace(settings=values, view_code_dim=16)


def for_rows(
    settings: Settings, rows: Rows, recommended: Defaults, encoded: int | None, is_dated: bool
) -> ResolvedSettings:
    """Fills in all but the kernel's scales. `encoded` is the width of a given encoder's output."""
    if settings.preset and settings.num_frequencies is None:
        settings = filled(settings, sampling="independent")
    settings = filled(settings, **presets.SETTINGS.get(settings.preset or "", {}))
    settings = filled(filled(settings, **recommended.settings), code_dim=recommended.code_dim)
    width = math.prod(rows.shape)
    ceiling = _MOST_AUTOENCODER_STEPS_IF_DATED if is_dated else _MOST_AUTOENCODER_STEPS
    most = ceiling * min(1, _FULL_STEPS_UP_TO / width)
    steps = max(_LEAST_AUTOENCODER_STEPS, round(min(_MOST_EPOCHS * len(rows) // BATCH_SIZE, most)))
    noise_dim = (
        (settings.code_dim or min(_MOST_NOISE, max(16, width))) if recommended.clustered else 16
    )
    settings = filled(settings, autoencoder_steps=steps * bool(settings.code_dim))
    settings = filled(settings, noise_dim=noise_dim, trained_frequencies=0, likelihood_steps=0)
    width = settings.code_dim or width
    settings = _for_kernel(settings, encoded or width, rows.device, recommended)
    return _for_network(settings, width, recommended)


def _for_kernel(
    settings: Settings, dims: int, device: torch.device, recommended: Defaults
) -> ResolvedSettings:
    sampling = settings.sampling or "independent"
    if not (settings.sampling or settings.coarse_to_fine):
        sampling = sampling_for(dims, settings.num_frequencies or _MOST_FREQUENCIES, device)
    count = settings.num_frequencies or (
        sampling == "hadamard" and recommended.hadamard_frequencies
    )
    count = count or min(_MOST_FREQUENCIES, 2048 * max(2, dims))
    chosen = filled(settings, sampling=sampling, num_frequencies=count)
    chosen = filled(chosen, step_frequencies=_MOST_FREQUENCIES)
    chosen.step_frequencies = min(chosen.step_frequencies, count)
    return chosen


def _for_network(settings: ResolvedSettings, width: int, recommended: Defaults) -> ResolvedSettings:
    if recommended.clustered:
        small_steps = {"generator_steps": 1000, "batch_size": 1024, "lr": 1e-3}
        settings = filled(settings, noise="normal", coarse_to_fine=False, **small_steps)
    can_be_sorted = settings.sampling != "hadamard" and not settings.trained_frequencies
    return filled(
        settings,
        noise="normal" if width > _NARROW else "mixed",
        coarse_to_fine=width <= _NARROW and can_be_sorted,
        generator_steps=2000 if width > WIDE else 4000,
        batch_size=256 if width > WIDE else 512,
        lr=3e-3 if width > WIDE else 5e-3,
    )


def for_points(
    settings: ResolvedSettings, points: Tensor, rng: torch.Generator, recommended: Defaults
) -> ResolvedSettings:
    """Fills in the kernel's scales, from the standardised rows or the codes."""
    (scale, octaves), usual = (
        scale_and_octaves(points, rng),
        _FINE if recommended.clustered else _ONE_OCTAVE,
    )
    mixture = scale_mixture(octaves, usual, settings.num_frequencies)
    return filled(settings, scale=scale, scale_mixture=[1.0] if settings.scale else mixture)


def scale_mixture(octaves: float, usual: Sequence[float], most: int = 64) -> list[float]:
    """Octaves down to the data's fine structure, if it has any."""
    if not round(octaves):
        return list(usual)[:most]
    factors = min(most, 1 + round(octaves))
    return torch.logspace(1, 1 + octaves, factors, 2, dtype=torch.float32).tolist()


def hidden_widths(dims: int) -> list[int]:
    """Of the default perceptron."""
    return [256 if dims > WIDE else 128] * 3


def sampling_for(dims: int, count: int, device: torch.device) -> Sampling:
    if dims <= _MOST_FOR_DENSE:
        return "independent"
    backend = BACKENDS[select(device, torch.float32, dims)]
    lacks_kernels = backend.refusal(device, torch.float32, dims, "hadamard")
    return "independent" if lacks_kernels and dims * count <= _MOST_DENSE_NUMBERS else "hadamard"
