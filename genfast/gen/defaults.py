"""Resolves what the user left out, from what a recipe recommends and from the data's size.

A checkpoint stores the result, so these values can change without affecting an unfinished fit.
"""

import math

import torch
from torch import nn
from torch.nn.modules.batchnorm import _NormBase

from genfast.data import Defaults, Rows

from .config import FitPlan, ResolvedSettings, Settings, filled
from .kernel import sampling_for
from .networks import presets
from .networks.autoencoder import BATCH_SIZE
from .networks.generators import WIDE
from .training.summary import Dataset

# In many dimensions nearly all distances are alike, so the kernel has one useful bandwidth. These
# multiples of it were the best for images, and for a mixture, which starts close to the data.
_ONE_OCTAVE, _FINE = (1.0, 2.0, 2.0, 3.0), (2.0, 3.0, 4.0, 5.0)
# Mixed noise and coarse-to-fine training separate the modes of data up to this width. Beyond it
# they leave the samples in clumps.
_NARROW = 3
_MOST_FREQUENCIES, _MOST_NOISE = 1 << 14, 64
_MOST_EPOCHS, _LEAST_AUTOENCODER_STEPS, _MOST_AUTOENCODER_STEPS = 200, 1500, 10_000
# The autoencoder's steps are fewer for images of more numbers, which bounds its time.
_FULL_STEPS_UP_TO = 1536
_TRAINED_FREQUENCIES = 512
_HELD_OUT_SHARE = 0.2
# For the user's generator on images.
_IMAGE_BATCH, _LEAST_IMAGE_STEPS, _MOST_IMAGE_STEPS = 128, 3000, 12_000
# Steps on fixed frequencies take longer, and follow a summary that takes time too.
_MOST_FIXED_STEPS, _VIEW_CODE_DIM = 8000, 16
_NORMALIZATIONS = _NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm


def resolve(
    settings: Settings, dataset: Dataset, generator: nn.Module | None
) -> tuple[ResolvedSettings, FitPlan]:
    """All but the kernel's scales."""
    rows, recommended, encoded = dataset.rows, dataset.defaults, dataset.encoded_width
    clustered, own_loss, views, view_code_dim = recommended.clustered, recommended.own_loss, 0, 0
    if settings.preset and settings.num_frequencies is None:
        settings = filled(settings, sampling="independent")
    settings = filled(settings, **presets.SETTINGS.get(settings.preset or "", {}))
    settings = filled(filled(settings, **recommended.settings), code_dim=recommended.code_dim)
    if clustered and settings.code_dim:
        # A mixture of codes starts as close to the data as steps would bring it.
        settings = filled(settings, generator_steps=None if settings.trained_frequencies else 0)
    elif generator is not None or encoded or (settings.trained_frequencies and not own_loss):
        views = len(dataset.recipe.views(rows))
    if generator is not None:
        settings = _for_own_generator(settings, rows, generator, is_image=views > 1)
        view_code_dim = _VIEW_CODE_DIM if views > 1 and not settings.trained_frequencies else 0
    settings = _for_autoencoder(settings, rows)
    width = settings.code_dim or math.prod(rows.shape)
    settings = _for_kernel(settings, encoded or width, rows.device, recommended)
    mixture = _FINE if clustered else _ONE_OCTAVE
    plan = FitPlan(clustered, own_loss, views, view_code_dim, mixture, _HELD_OUT_SHARE)
    return _for_network(settings, width, clustered), plan


def _for_own_generator(
    settings: Settings, rows: Rows, generator: nn.Module, is_image: bool
) -> Settings:
    """An untrained network fits a few fixed features instead of the data."""
    asks_for_fixed = settings.coarse_to_fine or (settings.num_frequencies or 0) > _MOST_FREQUENCIES
    is_trained = math.prod(rows.shape) > _NARROW and not asks_for_fixed
    settings = filled(settings, trained_frequencies=_TRAINED_FREQUENCIES if is_trained else 0)
    if not is_image:
        return settings
    steps = _MOST_EPOCHS * len(rows) // _IMAGE_BATCH
    steps = min(_MOST_IMAGE_STEPS, max(_LEAST_IMAGE_STEPS, steps))
    if not settings.trained_frequencies:
        settings = filled(settings, num_frequencies=1 << 18, autoencoder_steps=2000)
        steps = min(steps, _MOST_FIXED_STEPS)
    # Normalisation makes the weights' size irrelevant, so large steps cannot saturate the network.
    is_normalized = any(isinstance(module, _NORMALIZATIONS) for module in generator.modules())
    lr = 0.012 if is_normalized else 0.005
    return filled(settings, generator_steps=steps, batch_size=_IMAGE_BATCH, lr=lr)


def _for_autoencoder(settings: Settings, rows: Rows) -> Settings:
    most = _MOST_AUTOENCODER_STEPS * min(1, _FULL_STEPS_UP_TO / math.prod(rows.shape))
    steps = max(_LEAST_AUTOENCODER_STEPS, round(min(_MOST_EPOCHS * len(rows) // BATCH_SIZE, most)))
    return filled(settings, autoencoder_steps=steps if settings.code_dim else 0)


def _for_kernel(
    settings: Settings, dims: int, device: torch.device, recommended: Defaults
) -> ResolvedSettings:
    sampling = settings.sampling or "independent"
    if not (settings.sampling or settings.coarse_to_fine):
        sampling = sampling_for(dims, settings.num_frequencies or _MOST_FREQUENCIES, device)
    usual = recommended.hadamard_frequencies if sampling == "hadamard" else None
    count = settings.num_frequencies or usual or min(_MOST_FREQUENCIES, 2048 * max(2, dims))
    resolved = filled(settings, sampling=sampling, num_frequencies=count, trained_frequencies=0)
    resolved.step_frequencies = min(settings.step_frequencies or _MOST_FREQUENCIES, count)
    return resolved


def _for_network(settings: ResolvedSettings, width: int, clustered: bool) -> ResolvedSettings:
    if clustered:
        noise_dim = settings.code_dim or min(_MOST_NOISE, max(16, width))
        settings = filled(settings, noise="normal", noise_dim=noise_dim, coarse_to_fine=False)
        settings = filled(settings, generator_steps=1000, batch_size=1024, lr=1e-3)
    can_be_sorted = settings.sampling != "hadamard" and not settings.trained_frequencies
    # A wider network takes fewer and smaller steps.
    return filled(
        settings,
        noise="normal" if width > _NARROW else "mixed",
        noise_dim=16,
        coarse_to_fine=width <= _NARROW and can_be_sorted,
        likelihood_steps=0,
        generator_steps=2000 if width > WIDE else 4000,
        batch_size=256 if width > WIDE else 512,
        lr=3e-3 if width > WIDE else 5e-3,
    )
