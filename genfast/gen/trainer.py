"""The stages of a fit that depend on the kind of data. These are for arrays and images."""

import contextlib
import math
import pkgutil
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from genfast import data
from genfast._utils.tensors import seeded_weights
from genfast.data import ArrayRecipe, Defaults, Labels, Rows, TableOptions
from genfast.io import tensors as storage

from . import sizes
from .adapter import adapter_for, require_trainable
from .config import FitPlan, ResolvedSettings, Settings, as_plain, seed_of
from .copies import refuse_copies
from .networks import (
    Adapter,
    DefaultGenerator,
    FrozenEncoder,
    MixtureGenerator,
    PresetGenerator,
    draw_noise,
    generate,
)
from .networks.generators import WIDE
from .novelty import LEAST_NOVELTY, widen_until_novel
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


class Trained(NamedTuple):
    generator: nn.Module
    history: dict[str, Tensor]
    diagnostics: dict[str, float | bool]


class Trainer:
    """A fit calls `encode`, `prepare` and `train`, in this order."""

    def __init__(self, inputs: Inputs, settings: Settings, loop: TrainingLoop) -> None:
        self.inputs, self.settings, self.loop = inputs, settings, loop
        self.generator, self.adapter = inputs.generator, Adapter()
        self.source_checksum: int | None = None  # of X and y, if there is reason to compute it
        # Whether the user's generator gets the data's range and order of channels.
        self._adapts: bool = loop.resolved.setdefault("adapts_generator", True)

    def encode(self) -> tuple[Dataset, Defaults]:
        """The data as rows of numbers, and the defaults that suit them. It also seeds the loop."""
        inputs, settings, loop = self.inputs, self.settings, self.loop
        if inputs.table:
            raise ValueError(
                "kinds and rules are for a table with the default generator: not for an array, "
                "your own networks or a checkpoint of an earlier release"
            )
        if inputs.encoder is not None and (settings.code_dim or settings.preset == "conv"):
            raise ValueError(
                "an encoder takes the autoencoder's place; leave out code_dim and preset"
            )
        if inputs.generator is not None:
            require_trainable(inputs.generator, settings)
        recipe, rows = self._rows()
        labels, places = (None, None) if inputs.y is None else Labels.of(inputs.y, len(rows))
        encoder = None if inputs.encoder is None else FrozenEncoder.of(inputs.encoder, rows)
        if loop.compares_fits:
            of_rows = rows.checksum()
            of_encoder = storage.checksum(encoder.network.state_dict()) if encoder else None
            self._require_same_fit(of_rows, data.checksum(inputs.X, inputs.y, of_rows), of_encoder)
        self._seed_steps(rows.device)
        if inputs.generator is not None and recipe.pixel_layout() and self._adapts:
            recipe.standardizer.share_spread()
        recommended = Defaults()
        if inputs.generator is None and not settings.preset:
            recommended = recipe.defaults(rows, 0 if encoder else settings.code_dim)
        places = None if places is None else places.to(rows.device)
        return Dataset(rows, recipe, labels, places, encoder), recommended

    def prepare(self, dataset: Dataset, settings: ResolvedSettings, plan: FitPlan) -> None:
        """Refuses, before any step, a fit too large for memory or a generator that cannot run."""
        rows, recipe, loop = dataset.rows, dataset.recipe, self.loop
        sizes.require_room(settings, rows, loop.split, dataset.encoded_width)
        classes = len(dataset.labels or ())
        self.adapter = Adapter(classes, None if plan.clustered else settings.noise_dim)
        if settings.preset:
            with seeded_weights(seed_of("generator", settings)):
                width = settings.noise_dim + classes
                self.generator = PresetGenerator(settings.preset, width, recipe.standardizer)
            self.generator.to(rows.device)
        elif self.generator is not None:
            self.generator.to(rows.device).eval()
            adapter = adapter_for(self.generator, settings, recipe, classes, self._adapts)
            factor, shift = loop.settled("stretch", [adapter.factor, adapter.shift])
            self.adapter = replace(adapter, factor=factor, shift=shift)

    def train(self, dataset: Dataset, summary: Summary, examples: Rows) -> Trained:
        """`examples` are the rows as the generator makes them in training."""
        settings, device, loop = summary.settings, dataset.rows.device, self.loop
        if self.inputs.encoder is not None and settings.generator_steps:
            loop.graphs.admit(self.inputs.encoder, "encoder", device)
        generator = self.generator
        if generator is None:
            generator = default_generator(summary).to(device)
        real = Examples(examples, dataset.row_labels) if settings.trained_frequencies else None
        is_own = self.inputs.generator is not None
        seed = seed_of("own", settings)
        with seeded_globally(seed, device) if is_own else contextlib.nullcontext():
            history = train_generator(generator, self.adapter, summary, real, loop, is_own)
            generated = self._repeatable_samples(generator, dataset, settings)
            return Trained(generator, history, self._finish(generator, generated, dataset))

    def _rows(self) -> tuple[ArrayRecipe, Rows]:
        """A frame gets here with the user's networks, which work on its own numbers."""
        if data.is_table(self.inputs.X):
            pkgutil.resolve_name("genfast.tables.schema:refuse_identifiers")(self.inputs.X)
        return data.encode(self.inputs.X, self.inputs.device)

    def _seed_steps(self, device: torch.device) -> None:
        self.loop.rng = torch.Generator(device).manual_seed(seed_of("steps", self.settings))

    def _require_same_fit(self, of_rows: int, of_source: int, of_encoder: str | None) -> None:
        checksums = {"data_checksum": of_rows, "source_checksum": of_source}
        self.loop.require_same_fit(as_plain(self.settings), checksums, of_encoder)
        self.source_checksum = of_source

    def _repeatable_samples(
        self, generator: nn.Module, dataset: Dataset, settings: ResolvedSettings
    ) -> Callable[..., Tensor]:
        """A function that draws samples, from the same noise on every call."""
        rng, state = self.loop.rng, self.loop.rng.get_state()

        @torch.no_grad()
        def generated(count: int, label: int | None = None) -> Tensor:
            noise = draw_noise(settings, count, rng.set_state(state))
            labels = dataset.labels.draw(count, rng) if dataset.labels else None
            labels = labels if label is None else torch.full((count,), label, device=noise.device)
            parts = []
            for start in range(0, count, settings.batch_size):
                part = slice(start, start + settings.batch_size)
                given = None if labels is None else labels[part]
                parts.append(
                    generate(generator, noise[part], dataset.rows.shape, given, self.adapter)
                )
            return torch.cat(parts)

        return generated

    def _finish(
        self, generator: nn.Module, generated: Callable[..., Tensor], dataset: Dataset
    ) -> dict[str, float | bool]:
        """Keeps samples away from the training rows. Returns what that measured."""
        group, novelty = self.loop.split.group, None
        if isinstance(generator, MixtureGenerator) and generator.decoder:
            novelty = widen_until_novel(generator, generated, dataset.rows.in_memory, group)
        is_close = novelty is not None and novelty < LEAST_NOVELTY
        if not self.inputs.allow_copies:
            refuse_copies(generated, dataset, is_close, group)
            if is_close:
                warnings.warn(
                    f"samples are blurry: only {novelty:.2f} times as far from the training rows "
                    "as held-out rows are; raise autoencoder_steps or code_dim",
                    RuntimeWarning,
                    stacklevel=6,
                )
        return {} if novelty is None else {"novelty": novelty}


def default_generator(summary: Summary) -> nn.Module:
    settings, standardizer = summary.settings, summary.standardizer
    if summary.clusters:
        return MixtureGenerator(summary.clusters, standardizer, summary.decoder)
    hidden = [256 if (settings.code_dim or math.prod(standardizer.shape)) > WIDE else 128] * 3
    with seeded_weights(seed_of("generator", settings)):
        inputs = settings.noise_dim + len(summary.labels or ())
        return DefaultGenerator(inputs, hidden, standardizer)
