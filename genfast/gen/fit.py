"""A whole fit, whatever the data: encode it, resolve the settings, summarise it, and train."""

import pkgutil
from dataclasses import replace

from genfast.data import is_table

from . import defaults
from .config import Settings, filled
from .serialization import Fitted
from .trainer import Inputs, Trainer
from .training.checkpoints import TrainingLoop
from .training.summary import summarize


def fit(inputs: Inputs, requested: Settings, loop: TrainingLoop) -> Fitted:
    saved = loop.saved_settings
    settings = filled(requested, seed=saved.get("seed"), sampling=saved.get("sampling"))
    if settings.seed is None:
        settings.seed = loop.split.group.draw_seed()
    trainer = _trainer_class(inputs, settings, loop)(inputs, settings, loop)
    dataset, recommended = trainer.encode()
    given = dataset.recipe, dataset.rows, inputs.generator, dataset.encoded_width
    resolved, plan = defaults.resolve(settings, recommended, *given)
    resolved, plan = loop.kept("settings", resolved), loop.kept("plan", plan)
    trainer.prepare(dataset, resolved, plan)
    summary, examples = summarize(dataset, plan, resolved, loop)
    generator, history, diagnostics = trainer.train(dataset, summary, examples)
    return Fitted(
        settings=summary.settings,
        recipe=dataset.recipe,
        encoder=summary.encoder,
        ball=summary.ball,
        generator=generator,
        history={name: values.cpu() for name, values in (summary.history | history).items()},
        diagnostics=summary.diagnostics | diagnostics,
        requested=replace(requested),
        source_checksum=trainer.source_checksum,
        labels=dataset.labels,
        adapter=trainer.adapter,
    )


def _trainer_class(inputs: Inputs, settings: Settings, loop: TrainingLoop) -> type[Trainer]:
    """The code for tables lies above this package, and is loaded only here and for a stored one."""
    if is_table(inputs.X) and (version := loop.resolved.get("earlier_table")):
        find = pkgutil.resolve_name("genfast._compat.tables:trainer_class")
        return find(inputs, settings, version)
    if is_table(inputs.X) and not inputs.has_own_networks:
        return pkgutil.resolve_name("genfast.tables.model.trainer:TableTrainer")
    return Trainer
