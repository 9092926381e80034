"""A whole fit, from the user's data to a `Fitted`."""

from typing import Any

import torch
from torch import Tensor, nn

from genfast import data
from genfast._utils.tensors import seeded_weights
from genfast.data import Defaults

from ..config import Chosen, Settings, as_plain, filled, seed_of
from ..networks import DefaultGenerator, MixtureGenerator, PresetGenerator, draw_noise, generate
from ..serialization import Fitted
from . import defaults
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
    if isinstance(generator, DefaultGenerator | MixtureGenerator | PresetGenerator):
        generator = None
    if own := generator is not None:
        _require_trainable(generator, settings)
    saved = loop.saved_settings
    settings = filled(settings, seed=saved.get("seed"), sampling=saved.get("sampling"))
    if settings.seed is None:
        settings.seed = loop.split.group.draw_seed()

    # The user's generator makes rows in the data's own units, so its frame is an array.
    recipe, rows = data.encode(X, device, seed_of("encoding", settings), as_array=own)
    loop.require_same_fit(as_plain(settings), rows)
    loop.rng = torch.Generator(rows.device).manual_seed(seed_of("steps", settings))
    advice = Defaults() if own or settings.preset else recipe.defaults(rows, settings.code_dim)
    chosen = defaults.for_rows(settings, rows, advice)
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
    return Fitted(chosen, recipe, *networks, history, summary.diagnostics)


def default_generator(summary: Summary) -> nn.Module:
    if summary.clusters:
        return MixtureGenerator(summary.clusters, summary.standardizer, summary.decoder)
    hidden = [256 if summary.ball.features.in_features > defaults.WIDE else 128] * 3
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
