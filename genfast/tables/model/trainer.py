"""The stages of a fit that differ for a table."""

import copy
import math
import zlib

import torch
from torch import Tensor

from genfast import data
from genfast._utils.memory import require_memory
from genfast._utils.tensors import seeded_weights
from genfast.data import Defaults, Labels, Rows
from genfast.gen import sizes
from genfast.gen.config import FitPlan, ResolvedSettings, seed_of
from genfast.gen.trainer import Trained, Trainer
from genfast.gen.training.checkpoints import TrainingLoop
from genfast.gen.training.optimizer import CosineAdam
from genfast.gen.training.summary import Dataset, Summary

from ..lone import counted_cells, lone_cells
from .calibration import calibrate
from .critic import Critic
from .defaults import network_size, numbers_of_a_row, recommend
from .likelihood import Likelihood
from .recipe import TableRecipe

_FIRST_LR, _TRIAL_STEPS = 5e-3, 200
# The ball is fitted to as many rows as have this many numbers.
_NUMBERS_FOR_THE_BALL, _ROWS_FOR_THE_SCALE = 1 << 23, 1024


class TableTrainer(Trainer):
    """The ball encloses some rows' points. The generator learns the bins of all rows."""

    rejection_rounds = 3  # of calibration

    def encode(self) -> tuple[Dataset, Defaults]:
        if self.settings.preset or self.settings.code_dim:
            raise ValueError(
                "a table has a generator of its own, which protects its identifiers and keeps its "
                "rules; leave out preset and code_dim, or train on an array of its numbers"
            )
        recipe, codes, is_lone = self._read()
        device, y = self.inputs.device, self.inputs.y
        recipe.standardizer.to(device)
        codes, is_lone = codes.to(device), is_lone.to(device)
        self._seed_steps(codes.device)
        order = torch.randperm(len(codes), generator=self.loop.rng, device=codes.device)
        some = codes[order[: _NUMBERS_FOR_THE_BALL // recipe.standardizer.shape[0]]]
        points = Rows(recipe.points(some, some.new_zeros(len(some)))[:])
        labels, places = (None, None) if y is None else Labels.of(y, len(codes))
        if places is not None:
            codes = torch.column_stack([places.to(codes), codes])
            is_lone = torch.column_stack([is_lone.new_zeros(len(codes)), is_lone])
        self._recipe, self._codes, self._is_lone = recipe, codes, is_lone
        self._bins, self._for_the_scale = recipe.bins_with(labels), order[:_ROWS_FOR_THE_SCALE]
        recommended = recommend(self.settings, self._bins, len(codes))
        return Dataset(points, recipe, labels, None, None), recommended

    def prepare(self, dataset: Dataset, settings: ResolvedSettings, plan: FitPlan) -> None:
        sizes.require_room(settings, dataset.rows, self.loop.split, None)
        needed = 4 * settings.batch_size * numbers_of_a_row(self._bins, len(self._codes))
        what = f"a fit with batch_size={settings.batch_size} on this table"
        require_memory(needed, what, self.inputs.device)
        self._announce(self._recipe.reading())

    def train(self, dataset: Dataset, summary: Summary, examples: Rows) -> Trained:
        settings, codes, loop = summary.settings, self._codes, self.loop
        with seeded_weights(seed_of("generator", settings)):
            size = network_size(self._bins, len(codes))
            generator = self._recipe.network(dataset.labels, *size).to(codes.device)
        likelihood = Likelihood(generator, codes, self._is_lone, loop)
        history = {"likelihood": _maximize(likelihood, settings, loop)}
        embedding = self._recipe.embedding_with(dataset.labels)
        real = codes[self._for_the_scale], likelihood.held_out
        critic = Critic(summary, loop.split.of_rows(), embedding, *real)
        is_on_trial = self.settings.generator_steps is None
        history |= _match(likelihood, critic, settings, loop, is_on_trial)
        is_kept = len(history["matching"]) == settings.generator_steps
        if not is_kept:
            self._announce("The generator's steps found nothing to correct, so they ended early.")
        generator.eval().zero_grad()
        calibrate(generator, self._recipe.layout, self._bins, loop.rng, self.rejection_rounds)
        loop.split.group.follow_leader(generator)
        return Trained(generator, history, {"generator_steps_kept": is_kept})

    def _announce(self, text: str) -> None:
        if self.inputs.table.announce and self.loop.split.group.is_leader:
            self.inputs.table.announce(text)

    def _read(self) -> tuple[TableRecipe, Tensor, Tensor]:
        """The recipe, each row's bins, and which of those are lone."""
        table, options, resolved = self.inputs.X, self.inputs.table, self.loop.resolved
        kinds = sorted(map(str, (options.kinds or {}).items()))
        requested = ascii([kinds, list(options.rules), sorted(options.ignore_rules)])
        self._require_same_table(zlib.crc32(requested.encode()))
        if "table" in resolved:
            recipe = TableRecipe.from_description(resolved["table"])
            cells = recipe.schema.encode(table)
            counted = counted_cells(recipe.schema.columns, cells, table)
        else:
            recipe, cells, counted = TableRecipe.of(table, options)
            resolved["table"] = recipe.layout.describe()
        codes = recipe.layout.encode(cells)
        is_lone = lone_cells(codes, counted[:, [each.place for each in recipe.layout.variables]])
        return recipe, torch.from_numpy(codes), torch.from_numpy(is_lone)

    def _require_same_table(self, of_reading: int) -> None:
        if self.loop.compares_fits:
            self._require_same_fit(of_reading, data.checksum(self.inputs.X, self.inputs.y), None)


def _maximize(likelihood: Likelihood, settings: ResolvedSettings, loop: TrainingLoop) -> Tensor:
    """Gives the generator its start. Returns each step's negative log-likelihood."""
    losses = likelihood.decay.new_zeros(settings.likelihood_steps)
    adam = CosineAdam(likelihood, _FIRST_LR, "likelihood")
    for step, rate in adam.steps(loop, losses, {"network": likelihood, "log": losses}):
        losses[step] = (loss := likelihood(_half(settings))).detach()
        adam.descend(loss, rate, loop.split.of_rows())
        likelihood.decay_weights(step, rate)
    return losses


def _match(
    likelihood: Likelihood,
    critic: Critic,
    settings: ResolvedSettings,
    loop: TrainingLoop,
    is_on_trial: bool,
) -> dict[str, Tensor]:
    """The generator's steps. Without the likelihood, what no frequency sees would drift.

    Steps that are on trial are undone, and end, unless the critic soon finds something to correct.
    """
    network, split, count = likelihood.network, loop.split.of_rows(), settings.batch_size
    matching = likelihood.decay.new_zeros(settings.generator_steps)
    hinge, start = torch.full_like(matching, math.nan), copy.deepcopy(network.state_dict())
    state = {"network": likelihood, "log": matching, "hinge": hinge}
    state |= {"critic": critic, "critic_adam.optimizer": critic.optimizer}
    adam = CosineAdam(likelihood, settings.lr, "generator")
    for step, rate in adam.steps(loop, matching, state, [critic]):
        if is_on_trial and step == _TRIAL_STEPS and not split.group.from_leader(critic.separates()):
            network.load_state_dict(start)
            return {"matching": matching[:step], "hinge": hinge[:step]}
        samples = network(network.draw_uniforms(count, loop.rng)[split.rows(count)])[0]
        costs, matching[step], hinge[step] = critic(samples, likelihood.rows(count), step)
        cost = split.summed((costs * network.log_likelihood(samples)).sum()) / count
        adam.descend(cost + likelihood(_half(settings)), rate, split)
        likelihood.decay_weights(step, rate)
    return {"matching": matching, "hinge": hinge}


def _half(settings: ResolvedSettings) -> int:
    """Real rows say more than samples do, so fewer are needed."""
    return -(-settings.batch_size // 2)
