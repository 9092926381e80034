"""A whole fit, whatever the data: encode it, resolve the settings, summarise it, and train."""

import pkgutil
from dataclasses import replace

import torch

from genfast.data import is_table

from . import defaults, sizes, trainer
from .config import Settings, filled, seed_of
from .recipe import GeneratorRecipe
from .serialization import Fitted
from .trainer import Inputs
from .training.checkpoints import TrainingLoop
from .training.summary import Dataset, summarize


def fit(inputs: Inputs, requested: Settings, loop: TrainingLoop) -> Fitted:
    saved = loop.saved_settings
    settings = filled(requested, seed=saved.get("seed"), sampling=saved.get("sampling"))
    if settings.seed is None:
        settings.seed = loop.split.group.draw_seed()
    loop.rng = torch.Generator(inputs.device).manual_seed(seed_of("steps", settings))

    if settings.epsilon is not None:
        # OpenDP takes a second to import.
        from .private.fit import fit_privately

        return replace(fit_privately(inputs, settings, loop), requested=replace(requested))

    dataset = _encode(inputs, settings, loop)
    may_group = loop.resolved.get("plan", {}).get("grouped", True)
    settings, plan = defaults.resolve(settings, dataset, inputs.generator, may_group)
    settings, plan = loop.kept("settings", settings), loop.kept("plan", plan)
    sizes.require_room(settings, dataset, loop.split)
    recipe, labels = dataset.recipe, dataset.labels
    chosen = trainer.chosen_generator(inputs.generator, recipe, labels, settings, loop)
    summary, examples = summarize(dataset, plan, settings, loop)
    if isinstance(dataset.recipe, GeneratorRecipe):
        trained = dataset.recipe.train(dataset, summary, loop)
    else:
        trained = trainer.train(chosen, dataset, summary, examples, loop)
    return Fitted(
        settings=summary.settings,
        recipe=dataset.recipe,
        encoder=summary.encoder,
        ball=summary.ball,
        generator=trained.generator,
        history={name: log.cpu() for name, log in (summary.history | trained.history).items()},
        diagnostics=summary.diagnostics | trained.diagnostics,
        requested=replace(requested),
        source_checksum=dataset.source_checksum,
        labels=dataset.labels,
        adapter=trained.adapter,
    )


def _encode(inputs: Inputs, settings: Settings, loop: TrainingLoop) -> Dataset:
    """The code for tables lies above this package, and is loaded only here and for a stored one."""
    encode = trainer.encode
    if is_table(inputs.X) and "earlier_table" in loop.resolved:
        encode = pkgutil.resolve_name("genfast._compat.tables:encode")
    elif is_table(inputs.X) and not inputs.has_own_networks:
        encode = pkgutil.resolve_name("genfast.tables.model.recipe:encode")
    return encode(inputs, settings, loop)
