"""A whole fit, from the user's data to a `Fitted`."""

import contextlib
import math
import warnings
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from genfast import data
from genfast._utils.tensors import seeded_weights
from genfast.io import tensors as storage

from ..config import Settings, as_plain, filled, seed_of
from ..networks import (
    DefaultGenerator,
    FrozenEncoder,
    MixtureGenerator,
    PresetGenerator,
    Wiring,
    draw_noise,
    generate,
)
from ..serialization import BUILT_IN, Fitted
from . import defaults, sizes
from .checkpoints import TrainingLoop
from .copies import refuse_copies
from .generator import Examples, seeded_globally, train_generator
from .novelty import LEAST_NOVELTY, widen_until_novel
from .summary import Dataset, Summary, summarize
from .wiring import require_trainable, wiring_of


def fit(
    X: Any,
    settings: Settings,
    generator: nn.Module | None,
    device: torch.device,
    loop: TrainingLoop,
    y: Any = None,
    encoder: nn.Module | None = None,
    table: data.TableOptions = data.TableOptions(),  # noqa: B008 (it is frozen)
    allow_copies: bool = False,
) -> Fitted:
    # What an earlier fit built does not suit other data.
    if isinstance(generator, BUILT_IN):
        generator = None
    if own := generator is not None:
        require_trainable(generator, settings)
    asked, saved = replace(settings), loop.saved_settings
    settings = filled(settings, seed=saved.get("seed"), sampling=saved.get("sampling"))
    if settings.seed is None:
        settings.seed = loop.split.group.draw_seed()

    has_own_networks = own or encoder is not None
    is_table = data.is_table(X) and not has_own_networks
    # Earlier releases encoded some tables as quantiles, and their checkpoints go on that way.
    has_codes = bool(settings.preset or settings.code_dim)
    is_old_table = is_table and loop.format_version < (7 if has_codes else 6)
    if is_table and not is_old_table:
        if has_codes:
            raise ValueError(
                "a table has a generator of its own, which protects its identifiers and keeps its "
                "rules; leave out preset and code_dim, or train on an array of its numbers"
            )
        from .tables.fit import fit_table

        return replace(fit_table(X, y, table, settings, device, loop), asked=asked)
    if table:
        raise ValueError(
            "kinds and rules are for a table with the default generator: not for an array, your "
            "own networks or a checkpoint of an earlier release"
        )
    if has_own_networks and data.is_table(X) and loop.format_version >= 7:
        _refuse_identifiers(X)

    dataset = _dataset(X, y, encoder, device, seed_of("encoding", settings), own)
    rows, recipe, classes = dataset.rows, dataset.recipe, len(dataset.labels or ())
    source_checksum = _require_same_fit(loop, settings, X, y, dataset)
    loop.rng = torch.Generator(rows.device).manual_seed(seed_of("steps", settings))
    if own and recipe.pixel_layout() and not loop.is_dated:
        recipe.standardizer.share_spread()
    advice = defaults.advice_for(settings, dataset.recipe, rows, generator, encoder, loop.is_dated)
    encoded = dataset.encoded_width
    chosen = defaults.for_rows(settings, rows, advice, encoded, loop.is_dated)
    network = "given" if own or chosen.preset else "mixture" if advice.clustered else "perceptron"
    sizes.require_room(chosen, rows, recipe, network, loop.split, encoded)
    wiring = Wiring(classes, None if advice.clustered else chosen.noise_dim)
    if chosen.preset:
        with seeded_weights(seed_of("generator", chosen)):
            inputs = chosen.noise_dim + classes
            generator = PresetGenerator(chosen.preset, inputs, recipe.standardizer).to(rows.device)
    elif generator is not None:
        generator.to(rows.device).eval()
        wiring = wiring_of(generator, chosen, recipe, classes, adapts=not loop.is_dated)
        factor, shift = loop.settled("stretch", [wiring.factor, wiring.shift])
        wiring = replace(wiring, factor=factor, shift=shift)

    summary, as_generated = summarize(dataset, advice, chosen, loop)
    if encoder is not None and chosen.generator_steps:
        loop.graphs.admit(encoder, "encoder", rows.device)
    chosen, diagnostics = summary.settings, summary.diagnostics
    if generator is None:
        generator = default_generator(summary).to(rows.device)
    examples = Examples(as_generated, dataset.row_labels) if chosen.trained_frequencies else None
    with seeded_globally(seed_of("own", chosen), rows.device) if own else contextlib.nullcontext():
        history = summary.history | train_generator(generator, wiring, summary, examples, loop, own)

    state = loop.rng.get_state()

    @torch.no_grad()
    def generated(count: int, label: int | None = None) -> Tensor:
        """From the same noise on every call."""
        noise = draw_noise(chosen, count, loop.rng.set_state(state))
        labels = dataset.labels.draw(count, loop.rng) if dataset.labels else None
        labels = labels if label is None else torch.full((count,), label, device=noise.device)
        parts = []
        for start in range(0, count, chosen.batch_size):
            part = slice(start, start + chosen.batch_size)
            given = None if labels is None else labels[part]
            parts.append(generate(generator, noise[part], rows.shape, given, wiring))
        return torch.cat(parts)

    if isinstance(generator, MixtureGenerator) and generator.decoder:
        novelty = widen_until_novel(generator, generated, rows.in_memory, loop.split.group)
        diagnostics = diagnostics | {"novelty": novelty}
    is_close = diagnostics.get("novelty", 1) < LEAST_NOVELTY
    if not (allow_copies or is_old_table):
        with seeded_globally(seed_of("own", chosen), rows.device):
            refuse_copies(generated, dataset, is_close, loop.split.group)
    if is_close and not allow_copies:
        warnings.warn(
            f"samples are blurry: only {diagnostics['novelty']:.2f} times as far from the training "
            "rows as held-out rows are; raise autoencoder_steps or code_dim",
            RuntimeWarning,
            stacklevel=4,
        )
    recipe.calibrate(generated)
    history = {name: values.cpu() for name, values in history.items()}
    networks, origin = (summary.encoder, summary.ball, generator), (asked, source_checksum)
    return Fitted(chosen, recipe, *networks, history, diagnostics, *origin, dataset.labels, wiring)


def default_generator(summary: Summary) -> nn.Module:
    settings, standardizer = summary.settings, summary.standardizer
    if summary.clusters:
        return MixtureGenerator(summary.clusters, standardizer, summary.decoder)
    hidden = defaults.hidden_widths(settings.code_dim or math.prod(standardizer.shape))
    with seeded_weights(seed_of("generator", settings)):
        inputs = settings.noise_dim + len(summary.labels or ())
        return DefaultGenerator(inputs, hidden, standardizer)


def _refuse_identifiers(table: Any) -> None:
    from genfast.data.tabular.schema import identifiers_in

    if names := identifiers_in(data.as_pandas(table)):
        raise ValueError(
            f"the columns {names} may identify someone, and your own networks would learn their "
            "values; drop them, or if they are ordinary numbers, pass frame.to_numpy()"
        )


def _dataset(
    X: Any, y: Any, encoder: nn.Module | None, device: torch.device, seed: int, own: bool
) -> Dataset:
    # The user's networks work in the data's own units, so their frame is an array.
    recipe, rows = data.encode(X, device, seed, as_array=own or encoder is not None)
    labels, row_labels = (None, None) if y is None else data.Labels.of(y, len(rows))
    frozen = None if encoder is None else FrozenEncoder.of(encoder, rows)
    row_labels = None if row_labels is None else row_labels.to(rows.device)
    return Dataset(rows, recipe, labels, row_labels, frozen)


def _require_same_fit(
    loop: TrainingLoop, settings: Settings, X: Any, y: Any, dataset: Dataset
) -> int | None:
    """Returns the checksum of X and y, if there was reason to compute it."""
    if not loop.compares_fits:
        return None
    of_rows, encoder = dataset.rows.checksum(), dataset.encoder
    of_source = data.checksum(X, y, of_rows)
    of_encoder = storage.checksum(encoder.network.state_dict()) if encoder else None
    checksums = {"data_checksum": of_rows, "source_checksum": of_source}
    loop.require_same_fit(as_plain(settings), checksums, of_encoder)
    return of_source
