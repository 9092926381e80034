"""A whole fit on a table: encode it, enclose it in a ball, and train its generator."""

import json
import math
import zlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from genfast import data
from genfast._utils.memory import require_memory
from genfast._utils.tensors import seeded_weights
from genfast.data import Labels, Rows, TableOptions
from genfast.data.tabular.layout import Layout
from genfast.data.tabular.lone import counted_cells, lone_cells
from genfast.data.tabular.table import TableRecipe

from ...config import Chosen, Settings, as_plain, seed_of
from ...networks import Autoregressive
from ...serialization import Fitted
from .. import defaults, sizes
from ..checkpoints import SAME_DATA, TrainingLoop
from ..optimizer import CosineAdam
from ..summary import Summary, enclosed
from .critic import Critic
from .defaults import advice_for, network_size, numbers_of_a_row
from .likelihood import Likelihood

_ROWS_TO_CALIBRATE, _CELLS_TO_CALIBRATE = 1 << 14, 1 << 21
_FIRST_LR = 5e-3
# The ball is fitted to as many rows as have this many numbers.
_NUMBERS_FOR_THE_BALL, _ROWS_FOR_THE_SCALE = 1 << 23, 1024


def fit_table(
    table: Any,
    y: Any,
    options: TableOptions,
    settings: Settings,
    device: torch.device,
    loop: TrainingLoop,
) -> Fitted:
    read = _read_as_format_6 if loop.format_version < 7 else _read
    recipe, codes, is_lone, source_checksum = read(table, y, options, settings, loop)
    recipe.standardizer.to(device)
    codes, is_lone = codes.to(device), is_lone.to(device)
    loop.rng = torch.Generator(codes.device).manual_seed(seed_of("steps", settings))
    order = torch.randperm(len(codes), generator=loop.rng, device=codes.device)
    some = codes[order[: _NUMBERS_FOR_THE_BALL // recipe.standardizer.shape[0]]]
    points = Rows(recipe.points(some, some.new_zeros(len(some)))[:])
    labels, places = (None, None) if y is None else Labels.of(y, len(codes))
    if places is not None:
        codes = torch.column_stack([places.to(codes), codes])
        is_lone = torch.column_stack([is_lone.new_zeros(len(codes)), is_lone])

    columns = recipe.bins_with(labels)
    advice = advice_for(settings, columns, len(codes))
    chosen = defaults.for_rows(settings, points, advice, None, is_dated=False)
    sizes.require_room(chosen, points, recipe, "given", loop.split, None)
    needed = 4 * chosen.batch_size * numbers_of_a_row(columns, len(codes))
    require_memory(needed, f"a fit with batch_size={chosen.batch_size} on this table", device)
    if options.announce and loop.split.group.is_leader:
        options.announce(recipe.reading())

    chosen = defaults.for_points(chosen, points.in_memory, loop.rng, advice)
    history: dict[str, Tensor] = {}
    ball, diagnostics = enclosed(points, chosen, loop, history)
    networks = recipe.standardizer, labels, None, None, None
    summary = Summary(chosen, *networks, ball.ball, history, diagnostics, sees_rows=True)
    with seeded_weights(seed_of("generator", chosen)):
        generator = Autoregressive(columns, *network_size(columns, len(codes))).to(codes.device)
    likelihood = Likelihood(generator, codes, is_lone, loop)
    history["likelihood"] = _maximize(likelihood, chosen, loop)
    examples = codes[order[:_ROWS_FOR_THE_SCALE]], likelihood.held_out
    critic = Critic(summary, loop.split.of_rows(), recipe.embedding_with(labels), *examples)
    history |= _match(likelihood, critic, chosen, loop)
    generator.eval().zero_grad()
    count = min(_ROWS_TO_CALIBRATE, _CELLS_TO_CALIBRATE // len(columns))
    generator(generator.draw_uniforms(count, loop.rng), calibrate=True)
    loop.split.group.follow_leader(generator)
    history = {name: values.cpu() for name, values in history.items()}
    results = history, diagnostics, None, source_checksum, labels
    return Fitted(chosen, recipe, None, ball.ball, generator, *results)


def _maximize(likelihood: Likelihood, settings: Chosen, loop: TrainingLoop) -> Tensor:
    """Gives the generator its start. Returns each step's negative log-likelihood."""
    losses = likelihood.decay.new_zeros(settings.likelihood_steps)

    def loss_of(step: int) -> Tensor:
        losses[step] = (loss := likelihood(_half(settings))).detach()
        return loss

    _descend("likelihood", likelihood, loss_of, losses, _FIRST_LR, {}, loop)
    return losses


def _match(
    likelihood: Likelihood,
    critic: Critic,
    settings: Chosen,
    loop: TrainingLoop,
) -> dict[str, Tensor]:
    """The generator's steps. Without the likelihood, what no frequency sees would drift."""
    network, split, count = likelihood.network, loop.split.of_rows(), settings.batch_size
    matching = likelihood.decay.new_zeros(settings.generator_steps)
    history = {"matching": matching, "hinge": torch.full_like(matching, math.nan)}

    def loss_of(step: int) -> Tensor:
        samples = network(network.draw_uniforms(count, loop.rng)[split.rows(count)])[0]
        costs, *terms = critic(samples, likelihood.rows(count), step)
        matching[step], history["hinge"][step] = terms
        loop.split.keep_in_step([critic], step)
        cost = split.summed((costs * network.log_likelihood(samples)).sum()) / count
        return cost + likelihood(_half(settings))

    state = {"critic": critic, "critic_adam.optimizer": critic.optimizer, "hinge": history["hinge"]}
    _descend("generator", likelihood, loss_of, matching, settings.lr, state, loop)
    return history


def _descend(
    phase: str,
    likelihood: Likelihood,
    loss_of: Callable[[int], Tensor],
    log: Tensor,
    lr: float,
    state: dict[str, Any],
    loop: TrainingLoop,
) -> None:
    adam = CosineAdam(likelihood, lr, len(log), "generator")
    loop.split.group.follow_leader(likelihood)
    state = state | {"network": likelihood, "optimizer": adam.optimizer, "log": log}
    for step in loop.steps(phase, len(log), state):
        adam.descend(loss_of(step), adam.rate(step), loop.split.of_rows())
        likelihood.decay_weights(step, adam.rate(step))
        adam.check(step, log)
        loop.split.keep_in_step([likelihood], step)
    loop.split.group.follow_leader(likelihood)
    # No loss has seen the last update.
    last = sum((weight.detach() * 0).sum() for weight in likelihood.parameters())
    adam.require_finite(torch.cat([log, log.new_zeros(1) + last]))


def _half(settings: Chosen) -> int:
    """Real rows say more than samples do, so fewer are needed."""
    return -(-settings.batch_size // 2)


def _read(
    table: Any, y: Any, options: TableOptions, settings: Settings, loop: TrainingLoop
) -> tuple[TableRecipe, Tensor, Tensor, int | None]:
    """The recipe, each row's bins, which of those are lone, and the table's checksum."""
    kinds = sorted(map(str, (options.kinds or {}).items()))
    asked = ascii([kinds, list(options.rules), sorted(options.ignore_rules)])
    checksum = _require_same_fit(loop, settings, table, y, zlib.crc32(asked.encode()))
    if "table" in loop.resolved:
        recipe = TableRecipe(Layout.from_description(loop.resolved["table"]))
        cells = recipe.schema.encode(table)
    else:
        recipe, cells = TableRecipe.of(table, options, is_format_6=False)
        loop.resolved["table"] = recipe.layout.describe()
    codes = recipe.layout.encode(cells)
    counted = counted_cells(recipe.schema.columns, cells, table)
    is_lone = lone_cells(codes, counted[:, [each.place for each in recipe.layout.variables]])
    return recipe, torch.from_numpy(codes), torch.from_numpy(is_lone), checksum


def _read_as_format_6(
    table: Any, y: Any, options: TableOptions, settings: Settings, loop: TrainingLoop
) -> tuple[TableRecipe, Tensor, Tensor, int | None]:
    recipe, cells = TableRecipe.of(table, options, is_format_6=True)
    codes = torch.from_numpy(recipe.layout.encode(cells))
    reading = json.dumps([recipe.schema.describe(), [*map(str, recipe.rules)]]).encode()
    of_rows = zlib.crc32(codes.numpy().data, zlib.crc32(reading))
    try:
        checksum = _require_same_fit(loop, settings, table, y, of_rows)
    except ValueError as error:
        if SAME_DATA not in str(error):
            raise
        raise ValueError(
            f"{error}. An earlier release began this fit, and may have learned a column that is "
            "now taken for an identifier. Train anew to keep its values out of the model, or "
            "resume with the kind that it had, as in --kind 'COLUMN=category'"
        ) from None
    return recipe, codes, torch.zeros_like(codes, dtype=torch.bool), checksum


def _require_same_fit(
    loop: TrainingLoop, settings: Settings, table: Any, y: Any, of_reading: int
) -> int | None:
    if not loop.compares_fits:
        return None
    of_source = data.checksum(table, y)
    checksums = {"data_checksum": of_reading, "source_checksum": of_source}
    loop.require_same_fit(as_plain(settings), checksums, None)
    return of_source
