"""A whole fit, whatever the data: encode it, settle the settings, summarise it, and train."""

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
    chosen = defaults.for_rows(
        settings, dataset.rows, recommended, dataset.encoded_width, loop.is_dated
    )
    trainer.prepare(dataset, chosen, recommended)
    summary, examples = summarize(dataset, recommended, chosen, loop)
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
    name = "genfast.gen.trainer:Trainer"
    if is_table(inputs.X) and not inputs.has_own_networks:
        has_codes = settings.preset or settings.code_dim
        if loop.format_version >= (7 if has_codes else 6):
            return pkgutil.resolve_name("genfast.tables.model.trainer:TableTrainer")
        name = "genfast._compat.quantiles.trainer:QuantileTrainer"
    if inputs.table:
        raise ValueError(
            "kinds and rules are for a table with the default generator: not for an array, your "
            "own networks or a checkpoint of an earlier release"
        )
    return pkgutil.resolve_name(name)
