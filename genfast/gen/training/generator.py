"""The second phase of Algorithm 1. With fixed frequencies, it sees the summary and no data."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from genfast.data import Rows

from ..networks import Adapter, MixtureGenerator, draw_noise, generate
from .checkpoints import DEVICE_RNG, TrainingLoop
from .loss.grouped import GroupDraws
from .loss.objective import Objective
from .loss.terms import Batch
from .optim.adam import CosineAdam
from .optim.centering import Centering
from .optim.soap import Eigenbases
from .summary import Summary

# Momentum would carry the generator past frequencies that keep moving.
_MOMENTUM_IF_TRAINED = 0.5
_MOST_BATCHES_FOR_STATISTICS = 300


class Examples(NamedTuple):
    """What trained frequencies tell the samples from."""

    rows: Rows
    labels: Tensor | None


def train_generator(
    generator: nn.Module,
    adapter: Adapter,
    summary: Summary,
    examples: Examples | None,
    loop: TrainingLoop,
    own: bool,
) -> dict[str, Tensor]:
    """Returns each step's matching term and hinge. The hinge is NaN in steps that have none."""
    settings, split, group = summary.settings, loop.split, loop.split.group
    total, batch_size, center = settings.generator_steps, settings.batch_size, summary.ball.center
    matching, hinge = center.new_zeros(total), center.new_full((total,), math.nan)
    history, device = {"matching": matching, "hinge": hinge}, center.device
    if not total:
        group.follow_leader(generator.eval())
        return history
    momentum = {"momentum": _MOMENTUM_IF_TRAINED} if examples else {}
    adam = CosineAdam(generator, settings.lr, "generator", **momentum)
    objective = Objective(summary, split)
    groups = summary.targets and GroupDraws(
        summary.targets, bool(summary.labels), batch_size, device
    )
    bases = Eigenbases(generator) if groups else None
    centering = Centering(split) if objective.is_balanced and not groups else None
    state: dict[str, Any] = {"network": generator.train(), "eigenbases": bases, **history}
    state["objective"] = objective if objective.is_balanced else None
    state["objective_adam.optimizer"] = objective.optimizer
    # The user's network may draw numbers itself, for dropout.
    state["global_rng"] = torch.default_generator if own else None
    state[DEVICE_RNG] = _global_rng_of(device) if own else None
    if own:
        loop.graphs.admit(generator, "generator", device)

    def draw() -> list[Tensor | None]:
        """This rank's noise, labels and real rows, and the whole batch's groups."""
        noise, labels, real, drawn = draw_noise(settings, batch_size, loop.rng), None, None, None
        if groups:
            labels = (drawn := groups(loop.rng)).repeat(groups.rows_each)
            noise = noise[: len(labels)]
        elif examples:
            chosen = examples.rows.choose(batch_size, loop.rng)
            real = examples.rows[chosen]
            labels = None if examples.labels is None else examples.labels[chosen]
        elif summary.labels:
            labels = summary.labels.draw(batch_size, loop.rng)
        mine = split.rows(len(noise))
        return [*(t if t is None else t[mine] for t in (noise, labels, real)), drawn]

    def samples_of(noise: Any, labels: Tensor | None) -> Tensor:
        if isinstance(generator, MixtureGenerator) and summary.decoder:
            return generator.points(noise, labels)
        return generate(generator, noise, summary.standardizer.shape, labels, adapter)

    def descend(inputs: Any, drawn: Any, rate: Tensor | float) -> list[Tensor]:
        noise, labels, *rest = inputs
        with centering.watching(generator) if centering else contextlib.nullcontext():
            samples = samples_of(noise, labels)
        loss, *terms = objective(Batch(samples, labels, *rest), drawn)
        adam.descend(loss, rate, split, bases or centering)
        return [term.detach() for term in terms if term is not None]

    take_step = loop.graphs.replayed(descend, device, adam.optimizer, objective.optimizer)
    replicated = [objective, bases] if bases else [objective]
    for taken, (step, rate) in enumerate(adam.steps(loop, matching, state, replicated)):
        if own and group.size > 1 and not taken:
            torch.manual_seed(group.draw_seed() + split.seed_offset)
        terms = take_step(draw(), objective.draw(step, loop.rng), rate)
        if bases:
            bases.follow(step, adam.optimizer)
        for log, term in zip(history.values(), terms, strict=False):
            log[step] = term
    batches = min(total, _MOST_BATCHES_FOR_STATISTICS)
    _settle_statistics(generator, lambda: samples_of(*draw()[:2]), batches)
    group.follow_leader(generator)
    generator.eval().zero_grad()
    # Finite weights can still overflow.
    with torch.no_grad():
        last = (samples_of(*draw()[:2]) * 0).sum().to(matching).view(1)
    adam.require_finite(torch.cat([matching, split.of_rows().summed(last)]))
    return history


@torch.no_grad()
def _settle_statistics(network: nn.Module, run: Callable[[], Tensor], batches: int) -> None:
    """Batch normalisation remembers only about ten batches, whose noise every sample would share.

    Unlike torch's update_bn, this leaves alone the layers that are kept in evaluation mode.
    """
    momenta = {each: each.momentum for each in network.modules() if isinstance(each, _NormBase)}
    try:
        for seen in range(batches if momenta else 0):
            for layer in momenta:
                layer.momentum = 1 / (seen + 1)
            run()
    finally:
        for layer, momentum in momenta.items():
            layer.momentum = momentum


@contextlib.contextmanager
def seeded_globally(seed: int, device: torch.device) -> Iterator[None]:
    """Makes dropout repeatable, and leaves torch's global generators as they were."""
    rngs = filter(None, [torch.default_generator, _global_rng_of(device)])
    with contextlib.ExitStack() as stack:
        for rng in rngs:
            stack.callback(rng.set_state, rng.get_state())
            rng.manual_seed(seed)
        yield


def _global_rng_of(device: torch.device) -> torch.Generator | None:
    return torch.cuda.default_generators[device.index] if device.type == "cuda" else None
