"""A private fit: the release of a noisy summary, and then training that has nothing else."""

import warnings
import zlib
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor, nn

from genfast._utils.tensors import seeded_weights
from genfast.data import ArrayRecipe, Defaults, Labels, Rows, is_table
from genfast.io import tensors as storage

from .. import defaults, sizes, trainer
from ..adapter import require_trainable
from ..config import FitPlan, ResolvedSettings, Settings, filled, make_ball, seed_of
from ..groups import Layout, Targets
from ..networks import Adapter, ConvolutionalGenerator, FrozenEncoder, convolution_widths
from ..serialization import Fitted
from ..trainer import Inputs
from ..training.checkpoints import TrainingLoop
from ..training.summary import Dataset, Summary, summarize
from .budget import Budget
from .public import TABLES_REFUSED, recipe_from_bounds
from .release import Records, labels_in, shares_for

_ROWS_FOR_ENCODER, _ROWS_FOR_BALL, _MOST_NUMBERS_FOR_BALL = 64, 10_000, 1 << 25
# So that the network tells labels apart from its first steps, through all the noise.
_LABEL_WEIGHT = 4.0


def fit_privately(inputs: Inputs, requested: Settings, loop: TrainingLoop) -> Fitted:
    if is_table(inputs.X) or inputs.table:
        raise ValueError(TABLES_REFUSED)
    if inputs.generator is not None:
        require_trainable(inputs.generator, requested)
    rows, has_labels = Rows(inputs.X, inputs.device), inputs.y is not None
    recipe = recipe_from_bounds(rows, requested.bounds, isinstance(inputs.X, Tensor))
    stand_in = _stand_in(recipe, inputs.encoder)
    of_encoder = None if inputs.encoder is None else storage.checksum(inputs.encoder.state_dict())
    public = zlib.crc32(repr([rows.shape, rows.dtype, rows.are_bytes, has_labels]).encode())
    loop.require_same_fit(requested, public, public, of_encoder)
    dims = stand_in.encoded_width or len(recipe.standardizer.mean)
    settings, plan = defaults.resolve_private(requested, dims, inputs.generator, inputs.device)
    settings = loop.kept("settings", settings)
    sizes.require_room(settings, stand_in, loop.split)

    encoder, width = stand_in.encoder, stand_in.encoded_width or 0
    layout = Layout(settings, recipe.standardizer, recipe.pixel_layout(), encoder, width)
    # In a batch, an encoder could let one row change the outputs of others.
    one_by_one = encoder and (lambda x: torch.cat([encoder(row) for row in x.split(1)]))
    budget = Budget(
        cast(float, settings.epsilon), cast(float, settings.delta), shares_for(has_labels)
    )
    records = Records(rows, inputs.y, replace(layout, encoder=one_by_one), budget)
    if loop.has("labels"):
        warnings.warn(
            "this private fit goes on from its checkpoint's noisy summary, and does not read the "
            "data. If the data has changed, start again with another checkpoint",
            stacklevel=5,
        )
    counted = labels_in(loop.once("labels", records.labels))
    labels = counted if has_labels else None
    chosen = trainer.chosen_generator(inputs.generator, recipe, labels, settings, loop)

    def release() -> dict[str, Tensor]:
        loop.announce("Summarising the data, and adding noise.")
        return records.summary(counted)

    targets = layout.unpacked(loop.once("summary", release))
    return _fit_to(targets, replace(stand_in, labels=labels), chosen, settings, plan, loop)


def _stand_in(recipe: ArrayRecipe, encoder: nn.Module | None) -> Dataset:
    """Random rows within the bounds, for what would otherwise be tried on the data."""
    units, rng = recipe.standardizer, torch.Generator().manual_seed(0)
    shares = torch.rand(_ROWS_FOR_ENCODER, len(units.low), generator=rng, device="cpu")
    rows = Rows(units.low.lerp(units.high, shares.to(units.low)).view(len(shares), *units.shape))
    frozen = None if encoder is None else FrozenEncoder.of(encoder, rows)
    return Dataset(rows, recipe, Defaults(), None, None, encoder=frozen)


def _fit_to(
    targets: Targets,
    stand_in: Dataset,
    chosen: tuple[nn.Module, Adapter] | None,
    settings: ResolvedSettings,
    plan: FitPlan,
    loop: TrainingLoop,
) -> Fitted:
    """It is given no row of the data. The ball comes last, and encloses the generator's samples."""
    recipe, labels, encoder = stand_in.recipe, stand_in.labels, stand_in.encoder
    units, device = recipe.standardizer, stand_in.rows.device
    # The loss has no hinge, so nothing reads this ball.
    no_ball = make_ball(filled(settings, scale=1.0, scale_mixture=[1.0]), 1, 0).to(device)
    summary = Summary(
        settings, units, labels, None, None, None, no_ball, {}, {}, True, targets=targets
    )
    if encoder:
        loop.graphs.admit(encoder.network, "encoder", device)
    generator, adapter = chosen or _default_generator(summary, recipe, labels)
    count = min(_ROWS_FOR_BALL, 2 + _MOST_NUMBERS_FOR_BALL // len(units.mean))
    with trainer.training(generator, adapter, summary, None, loop) as (trained, generated):
        samples = Rows(generated(count).to(units.mean))
    encoder = encoder and FrozenEncoder.of(encoder.network, samples)
    enclosed = summarize(replace(stand_in, rows=samples, encoder=encoder), plan, settings, loop)[0]
    return Fitted(
        settings=enclosed.settings,
        recipe=recipe,
        encoder=encoder,
        ball=enclosed.ball,
        generator=generator,
        history={name: log.cpu() for name, log in (enclosed.history | trained.history).items()},
        diagnostics=enclosed.diagnostics,
        requested=settings,
        source_checksum=None,
        labels=labels,
        adapter=trained.adapter,
    )


def _default_generator(
    summary: Summary, recipe: ArrayRecipe, labels: Labels | None
) -> tuple[nn.Module, Adapter]:
    settings, classes = summary.settings, len(labels or ())
    adapter = Adapter(classes, settings.noise_dim, label_weight=_LABEL_WEIGHT)
    if not (widths := convolution_widths(recipe.pixel_layout())):
        return trainer.default_generator(summary)[0], adapter
    with seeded_weights(seed_of("generator", settings)):
        network = ConvolutionalGenerator(settings.noise_dim + classes, widths, summary.standardizer)
    return network.to(summary.ball.center.device), adapter
