"""The second phase of Algorithm 1, which sees the summary and no data."""

import math

import torch
from torch import Tensor, nn

from ..networks import MixtureGenerator, draw_noise, generate, unseen_part
from .checkpoints import DEVICE_RNG, TrainingLoop
from .optimizer import CosineAdam
from .splits import Shard
from .summary import Summary

# Coarse-to-fine training starts with this share of the frequencies.
_FIRST_SHARE = 0.15


def train_generator(
    generator: nn.Module, summary: Summary, loop: TrainingLoop, own: bool
) -> dict[str, Tensor]:
    """Returns each step's matching term and hinge. The hinge is NaN during the coarse steps."""
    settings, split, group = summary.settings, loop.split, loop.split.group
    total, batch_size = settings.generator_steps, settings.batch_size
    coarse_steps = total // 2 if settings.coarse_to_fine else 0
    shard = split.shard(Shard.whole(summary.ball, summary.mean_embedding, settings.hinge_weight))
    adam, device = CosineAdam(generator, settings.lr, total, "generator"), shard.scale.device
    group.follow_leader(generator)
    matching, hinge = shard.scale.new_zeros(total), shard.scale.new_full((total,), math.nan)
    history = {"matching": matching, "hinge": hinge}
    state = {"network": generator.train(), "optimizer": adam.optimizer, **history}
    # The user's network may draw numbers itself, for dropout.
    state["global_rng"] = torch.default_generator if own else None
    state[DEVICE_RNG] = _global_rng_of(device) if own else None
    if own and total:
        loop.graphs.admit(generator, device)

    def descend(loss: Tensor, penalty: Tensor | None, rows: int, rate: Tensor | float) -> None:
        adam.descend(loss if penalty is None else loss + penalty * (rows / batch_size), rate, split)

    def coarse(noise: Tensor, rate: Tensor | float, count: Tensor | int) -> list[Tensor]:
        x, penalty = _points(generator, noise, summary)
        loss = split.matching(split.lowest(shard, count, settings.num_frequencies), x, batch_size)
        descend(loss, penalty, len(x), rate)
        return [loss.detach()]

    def fine(noise: Tensor, rate: Tensor | float) -> list[Tensor]:
        x, penalty = _points(generator, noise, summary)
        loss, *terms = split.terms(shard, x, batch_size)
        descend(loss, penalty, len(x), rate)
        return [term.detach() for term in terms]

    coarse_step = loop.graphs.replayed(coarse, device, adam.optimizer)
    fine_step = loop.graphs.replayed(fine, device, adam.optimizer)
    for taken, step in enumerate(loop.steps("generator", total, state)):
        if own and group.size > 1 and not taken:
            torch.manual_seed(group.draw_seed() + split.seed_offset)
        noise = draw_noise(settings, batch_size, loop.rng)[split.rows(batch_size)]
        if step < coarse_steps:
            share = _FIRST_SHARE + (1 - _FIRST_SHARE) * step / coarse_steps
            count = math.ceil(share * settings.num_frequencies)
            (matching[step],) = coarse_step(noise, adam.rate(step), count)
        else:
            hinge[step], matching[step] = fine_step(noise, adam.rate(step))
        adam.check(step, matching)
        split.keep_in_step(generator, step)
    group.follow_leader(generator)
    generator.eval().zero_grad()
    # No loss has seen the last update.
    with torch.no_grad():
        last, _ = _points(generator, draw_noise(settings, batch_size, loop.rng), summary)
    adam.require_finite(torch.cat([matching, (last * 0).sum().to(matching).view(1)]))
    return history


def _global_rng_of(device: torch.device) -> torch.Generator | None:
    return torch.cuda.default_generators[device.index] if device.type == "cuda" else None


def _points(generator: nn.Module, noise: Tensor, summary: Summary) -> tuple[Tensor, Tensor | None]:
    """Samples as the ball sees them, and any penalty on what it cannot see."""
    encoder, decoder = summary.encoder, summary.decoder
    if isinstance(generator, MixtureGenerator) and decoder:
        return generator.points(noise), None
    rows = generate(generator, noise, summary.standardizer.shape)
    if encoder and decoder:
        return (codes := encoder(rows)), unseen_part(rows, codes, encoder, decoder)
    return summary.standardizer.to_standard(rows), None
