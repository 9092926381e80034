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
_HINGE_WEIGHT = 0.01
# For the user's generator on images.
_IMAGE_BATCH, _LEAST_IMAGE_STEPS, _MOST_IMAGE_STEPS = 128, 3000, 12_000
# For grouped embeddings. The hinge has not helped a network on images.
_GROUPED_BATCH = 320
_GROUPED = {"lr": 0.01, "noise": "normal", "hinge_weight": 0.0, "trained_frequencies": 0}
_GROUPED_STEPS, _LEAST_GROUPED_STEPS, _SLICES, _IN_A_SLICE = 6000, 2000, 32, 1024
# More steps would mostly fit the noise.
_PRIVATE_STEPS, _PRIVATE_NOISE_DIM, _DELTA = 4000, 32, 1e-6
_NORMALIZATIONS = _NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm


def resolve(
    settings: Settings, dataset: Dataset, generator: nn.Module | None, may_group: bool = True
) -> tuple[ResolvedSettings, FitPlan]:
    """All but the kernel's scales."""
    rows, recommended, encoded = dataset.rows, dataset.defaults, dataset.encoded_width
    clustered, own_loss, views, grouped = recommended.clustered, recommended.own_loss, 0, False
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
        asks_otherwise = (
            settings.trained_frequencies or settings.coarse_to_fine or settings.code_dim
        )
        grouped = may_group and views > 1 and not asks_otherwise
        if grouped:
            steps = _MOST_EPOCHS * len(rows) // _GROUPED_BATCH
            settings = _for_groups(settings, steps)
        else:
            settings = _for_own_generator(settings, rows, generator, is_image=views > 1)
    settings = _for_autoencoder(settings, rows)
    width = settings.code_dim or math.prod(rows.shape)
    settings = _for_kernel(settings, encoded or width, rows.device, recommended)
    mixture = _FINE if clustered else _ONE_OCTAVE
    plan = FitPlan(clustered, own_loss, views, grouped, mixture, _HELD_OUT_SHARE)
    return _for_network(settings, width, clustered), plan


def resolve_private(
    settings: Settings, dims: int, generator: nn.Module | None, device: torch.device
) -> tuple[ResolvedSettings, FitPlan]:
    """From no data. `dims` is the width of the ball, and the plan is that of the ball alone."""
    settings = filled(settings, code_dim=0, autoencoder_steps=0, coarse_to_fine=False, delta=_DELTA)
    settings = filled(settings, noise_dim=_PRIVATE_NOISE_DIM if generator is None else None)
    settings = _for_kernel(_for_groups(settings, _PRIVATE_STEPS), dims, device, Defaults())
    plan = FitPlan(False, True, 0, False, _ONE_OCTAVE, _HELD_OUT_SHARE)
    return _for_network(settings, dims, clustered=False), plan


def _for_groups(settings: Settings, steps: int) -> Settings:
    steps = min(_GROUPED_STEPS, max(_LEAST_GROUPED_STEPS, steps))
    settings = filled(settings, **_GROUPED, generator_steps=steps, batch_size=_GROUPED_BATCH)
    return filled(settings, step_frequencies=_IN_A_SLICE, num_frequencies=_SLICES * _IN_A_SLICE)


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
        hinge_weight=_HINGE_WEIGHT,
        likelihood_steps=0,
        generator_steps=2000 if width > WIDE else 4000,
        batch_size=256 if width > WIDE else 512,
        lr=3e-3 if width > WIDE else 5e-3,
    )
