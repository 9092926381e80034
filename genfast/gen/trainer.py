"""The stages of a fit for arrays and images, whose generators map noise to rows."""

import contextlib
import math
import pkgutil
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from genfast import data
from genfast._utils.tensors import seeded_weights
from genfast.data import ArrayRecipe, Defaults, Labels, Rows, TableOptions
from genfast.io import tensors as storage

from .adapter import adapter_for, require_trainable
from .config import ResolvedSettings, Settings, seed_of
from .copies import refuse_copies
from .networks import (
    Adapter,
    BuiltIn,
    DefaultGenerator,
    FrozenEncoder,
    MixtureGenerator,
    PresetGenerator,
    draw_noise,
    generate,
)
from .networks.generators import WIDE
from .novelty import LEAST_NOVELTY, widen_until_novel
from .recipe import Trained
from .training.checkpoints import TrainingLoop
from .training.generator import Examples, seeded_globally, train_generator
from .training.summary import Dataset, Summary


@dataclass(frozen=True)
class Inputs:
    """What a user gives a fit, besides its settings."""

    X: Any
    device: torch.device
    y: Any = None
    generator: nn.Module | None = None
    encoder: nn.Module | None = None
    table: TableOptions = TableOptions()  # noqa: RUF009 (it is frozen)
    allow_copies: bool = False

    @property
    def has_own_networks(self) -> bool:
        return self.generator is not None or self.encoder is not None


def _numbers_of(X: Any, device: torch.device) -> tuple[ArrayRecipe, Rows]:
    """A frame gets here with the user's networks, which work on its own numbers."""
    if data.is_table(X):
        pkgutil.resolve_name("genfast.tables.schema:refuse_identifiers")(X)
    return data.encode(X, device)


def encode(
    inputs: Inputs,
    settings: Settings,
    loop: TrainingLoop,
    numbers_of: Callable[[Any, torch.device], tuple[ArrayRecipe, Rows]] = _numbers_of,
) -> Dataset:
    if inputs.table:
        raise ValueError(
            "kinds and rules are for a table with the default generator: not for an array, "
            "your own networks or a checkpoint of an earlier release"
        )
    if inputs.encoder is not None and (settings.code_dim or settings.preset == "conv"):
        raise ValueError("an encoder takes the autoencoder's place; leave out code_dim and preset")
    if inputs.generator is not None:
        require_trainable(inputs.generator, settings)
    recipe, rows = numbers_of(inputs.X, inputs.device)
    labels, places = (None, None) if inputs.y is None else Labels.of(inputs.y, len(rows))
    encoder = None if inputs.encoder is None else FrozenEncoder.of(inputs.encoder, rows)
    checksum = None
    if loop.compares_fits:
        checksum = data.checksum(inputs.X, inputs.y, of_rows := rows.checksum())
        of_encoder = storage.checksum(encoder.network.state_dict()) if encoder else None
        loop.require_same_fit(settings, of_rows, checksum, of_encoder)
    if inputs.generator is not None and recipe.pixel_layout() and loop.adapts_generator:
        recipe.standardizer.share_spread()
    defaults = Defaults()
    if inputs.generator is None and not settings.preset:
        defaults = recipe.defaults(rows, 0 if encoder else settings.code_dim)
    places = None if places is None else places.to(rows.device)
    return Dataset(rows, recipe, defaults, checksum, labels, places, encoder, inputs.allow_copies)


def chosen_generator(
    own: nn.Module | None,
    recipe: ArrayRecipe,
    labels: Labels | None,
    settings: ResolvedSettings,
    loop: TrainingLoop,
) -> tuple[nn.Module, Adapter] | None:
    """A preset's or the user's own. One that cannot run is refused here, before any step."""
    device, classes = recipe.standardizer.mean.device, len(labels or ())
    if settings.preset:
        with seeded_weights(seed_of("generator", settings)):
            preset = PresetGenerator(
                settings.preset, settings.noise_dim + classes, recipe.standardizer
            )
        return preset.to(device), Adapter(classes, settings.noise_dim)
    if own is None:
        return None
    own.to(device).eval()
    adapter = adapter_for(own, settings, recipe, classes, loop.adapts_generator)
    factor, shift = loop.settled("stretch", [adapter.factor, adapter.shift])
    return own, replace(adapter, factor=factor, shift=shift)


def default_generator(summary: Summary) -> tuple[nn.Module, Adapter]:
    settings, standardizer = summary.settings, summary.standardizer
    classes, device = len(summary.labels or ()), summary.ball.center.device
    if summary.clusters:
        mixture = MixtureGenerator(summary.clusters, standardizer, summary.decoder)
        return mixture.to(device), Adapter(classes)
    hidden = [256 if (settings.code_dim or math.prod(standardizer.shape)) > WIDE else 128] * 3
    with seeded_weights(seed_of("generator", settings)):
        perceptron = DefaultGenerator(settings.noise_dim + classes, hidden, standardizer)
    return perceptron.to(device), Adapter(classes, settings.noise_dim)


def train(
    chosen: tuple[nn.Module, Adapter] | None,
    dataset: Dataset,
    summary: Summary,
    examples: Rows,
    loop: TrainingLoop,
) -> Trained:
    """`examples` are the rows as the generator makes them in training."""
    settings, device = summary.settings, dataset.rows.device
    if dataset.encoder and settings.generator_steps:
        loop.graphs.admit(dataset.encoder.network, "encoder", device)
    generator, adapter = chosen or default_generator(summary)
    real = Examples(examples, dataset.row_labels) if settings.trained_frequencies else None
    with training(generator, adapter, summary, real, loop) as (trained, generated):
        diagnostics = _keep_from_copying(generator, generated, dataset, loop)
        dataset.recipe.calibrate(generated)
    return trained._replace(diagnostics=diagnostics)


@contextlib.contextmanager
def training(
    generator: nn.Module,
    adapter: Adapter,
    summary: Summary,
    real: Examples | None,
    loop: TrainingLoop,
) -> Iterator[tuple[Trained, Callable[..., Tensor]]]:
    """Trains the generator. Also gives a function that, within the context, repeats its samples."""
    if summary.targets and not summary.labels and len(summary.targets.sizes) > 1:
        adapter = replace(adapter, cluster_sizes=summary.targets.sizes)
    is_own, seed = not isinstance(generator, BuiltIn), seed_of("own", summary.settings)
    with seeded_globally(seed, summary.ball.center.device) if is_own else contextlib.nullcontext():
        history = train_generator(generator, adapter, summary, real, loop, is_own)
        generated = _repeatable_samples(generator, adapter, summary, loop.rng)
        yield Trained(generator, history, {}, adapter), generated


def _repeatable_samples(
    generator: nn.Module, adapter: Adapter, summary: Summary, rng: torch.Generator
) -> Callable[..., Tensor]:
    """A function that draws samples, from the same noise on every call."""
    settings, shape, state = summary.settings, summary.standardizer.shape, rng.get_state()
    groups = adapter.groups(summary.labels)

    @torch.no_grad()
    def generated(count: int, label: int | None = None) -> Tensor:
        noise = draw_noise(settings, count, rng.set_state(state))
        labels = groups.draw(count, rng, label) if groups else None
        parts = []
        for start in range(0, count, settings.batch_size):
            part = slice(start, start + settings.batch_size)
            given = None if labels is None else labels[part]
            parts.append(generate(generator, noise[part], shape, given, adapter))
        return torch.cat(parts)

    return generated


def _keep_from_copying(
    generator: nn.Module, generated: Callable[..., Tensor], dataset: Dataset, loop: TrainingLoop
) -> dict[str, float | bool]:
    """Returns what that measured."""
    group, novelty = loop.split.group, None
    if isinstance(generator, MixtureGenerator) and generator.decoder:
        novelty = widen_until_novel(generator, generated, dataset.rows.in_memory, group)
    is_close = novelty is not None and novelty < LEAST_NOVELTY
    if not dataset.allow_copies:
        refuse_copies(generated, dataset, is_close, group)
        if is_close:
            warnings.warn(
                f"samples are blurry: only {novelty:.2f} times as far from the training rows as "
                "held-out rows are; raise autoencoder_steps or code_dim",
                RuntimeWarning,
                stacklevel=6,
            )
    return {} if novelty is None else {"novelty": novelty}
