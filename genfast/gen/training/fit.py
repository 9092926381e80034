"""A whole fit, from the user's data to a `Fitted`."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from genfast import data
from genfast._utils.tensors import seeded_weights
from genfast.data import Defaults

from ..config import Chosen, Settings, as_plain, filled, seed_of
from ..networks import DefaultGenerator, MixtureGenerator, PresetGenerator, draw_noise, generate
from ..serialization import BUILT_IN, Fitted
from . import defaults, sizes
from .checkpoints import TrainingLoop
from .generator import train_generator
from .summary import Summary, summarize


def fit(
    X: Any,
    settings: Settings,
    generator: nn.Module | None,
    device: torch.device,
    loop: TrainingLoop,
) -> Fitted:
    # What an earlier fit built does not suit other data.
    if isinstance(generator, BUILT_IN):
        generator = None
    if own := generator is not None:
        _require_trainable(generator, settings)
    asked, saved = replace(settings), loop.saved_settings
    settings = filled(settings, seed=saved.get("seed"), sampling=saved.get("sampling"))
    if settings.seed is None:
        settings.seed = loop.split.group.draw_seed()

    # The user's generator makes rows in the data's own units, so its frame is an array.
    recipe, rows = data.encode(X, device, seed_of("encoding", settings), as_array=own)
    source_checksum = loop.require_same_fit(as_plain(settings), X, rows)
    loop.rng = torch.Generator(rows.device).manual_seed(seed_of("steps", settings))
    advice = Defaults() if own or settings.preset else recipe.defaults(rows, settings.code_dim)
    chosen = defaults.for_rows(settings, rows, advice)
    dims = chosen.code_dim or math.prod(rows.shape)
    chosen = defaults.for_width(chosen, dims, rows.device, advice)
    if chosen.batch_size < (least := loop.split.least_batch_size):
        raise ValueError(f"batch_size must be at least the number of ranks, {least}")
    network = "given" if own or chosen.preset else "mixture" if advice.clustered else "perceptron"
    sizes.require_room(chosen, rows, recipe, network, loop.split)
    if chosen.preset:
        with seeded_weights(seed_of("generator", chosen)):
            generator = PresetGenerator(chosen.preset, chosen.noise_dim, recipe.standardizer)
    if generator is not None:
        _try_out(generator.to(rows.device).eval(), chosen, rows.shape)

    summary = summarize(rows, recipe, advice, chosen, loop)
    chosen = summary.settings
    if generator is None:
        generator = default_generator(summary).to(rows.device)
    history = summary.history | train_generator(generator, summary, loop, own)

    @torch.no_grad()
    def generated(count: int) -> Tensor:
        noise = draw_noise(chosen, count, loop.rng).split(chosen.batch_size)
        return torch.cat([generate(generator, part, rows.shape) for part in noise])

    recipe.calibrate(generated)
    history = {name: values.cpu() for name, values in history.items()}
    networks = summary.encoder, summary.ball, generator
    return Fitted(chosen, recipe, *networks, history, summary.diagnostics, asked, source_checksum)


def default_generator(summary: Summary) -> nn.Module:
    if summary.clusters:
        return MixtureGenerator(summary.clusters, summary.standardizer, summary.decoder)
    hidden = defaults.hidden_widths(summary.ball.features.in_features)
    with seeded_weights(seed_of("generator", summary.settings)):
        return DefaultGenerator(summary.settings.noise_dim, hidden, summary.standardizer)


def _require_trainable(generator: object, settings: Settings) -> None:
    if not isinstance(generator, nn.Module):
        raise TypeError(f"generator must be a torch.nn.Module, not {type(generator).__name__}")
    if not any(parameter.requires_grad for parameter in generator.parameters()):
        raise ValueError("the generator has no parameters that require gradients")
    if settings.preset:
        raise ValueError("a preset has a generator of its own; give a preset or a generator")


def _try_out(generator: nn.Module, settings: Chosen, shape: tuple[int, ...]) -> None:
    """A generator that does not fit the data should fail now, not after the other phases."""
    try:
        generate(generator, draw_noise(settings, 2, torch.Generator()), shape)
    except RuntimeError as error:
        message = f"the generator fails on noise of noise_dim={settings.noise_dim}: {error}"
        raise ValueError(message) from error
