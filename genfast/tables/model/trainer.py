"""Trains a table's generator: first by likelihood, and then with the fused losses."""

import copy
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from genfast._utils.tensors import seeded_weights
from genfast.gen.config import ResolvedSettings, seed_of
from genfast.gen.recipe import Trained
from genfast.gen.training.checkpoints import TrainingLoop
from genfast.gen.training.optim.adam import CosineAdam
from genfast.gen.training.summary import Dataset, Summary

from .autoregressive import Autoregressive
from .calibration import calibrate
from .critic import Critic
from .defaults import network_size
from .embedding import Embedding
from .layout import Layout
from .likelihood import Likelihood

_FIRST_LR, _TRIAL_STEPS = 5e-3, 200


@dataclass(frozen=True, kw_only=True)
class TableDataset(Dataset):
    """The ball encloses `rows`, the points of some rows. The generator learns the bins of all."""

    codes: Tensor  # each row's bins, after its label if it has one
    is_lone: Tensor  # for each of those
    for_the_scale: Tensor  # the bins of a few random rows
    is_on_trial: bool  # whether the generator's steps may end early
    rejection_rounds: int = 3  # of calibration


def train(layout: Layout, dataset: TableDataset, summary: Summary, loop: TrainingLoop) -> Trained:
    settings, codes, bins = summary.settings, dataset.codes, layout.bins_with(dataset.labels)
    with seeded_weights(seed_of("generator", settings)):
        generator = Autoregressive(bins, *network_size(bins, len(codes))).to(codes.device)
    likelihood = Likelihood(generator, codes, dataset.is_lone, loop)
    history = {"likelihood": _maximize(likelihood, settings, loop)}
    embedding = Embedding(layout, dataset.labels, codes.device)
    real = dataset.for_the_scale, likelihood.held_out
    critic = Critic(summary, loop.split.of_rows(), embedding, *real)
    history |= _match(likelihood, critic, settings, loop, dataset.is_on_trial)
    is_kept = len(history["matching"]) == settings.generator_steps
    if not is_kept:
        loop.announce("The generator's steps found nothing to correct, so they ended early.")
    generator.eval().zero_grad()
    calibrate(generator, layout, bins, loop.rng, dataset.rejection_rounds)
    loop.split.group.follow_leader(generator)
    return Trained(generator, history, {"generator_steps_kept": is_kept})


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
