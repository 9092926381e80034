"""Draws samples of arrays and images from a fitted model."""

import contextlib
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from genfast._utils.devices import repeatable_convolutions
from genfast._utils.tensors import without_autocast

from .networks import draw_noise, generate
from .serialization import Fitted

_ROWS_AT_ONCE = 2048
# Sampling inside the ball gives up when a smaller share than this lands there.
_LEAST_INSIDE = 0.01


def sample_rows(
    fitted: Fitted, count: int, given: Any, rng: torch.Generator | None, inside: bool
) -> Any:
    recipe, labels = fitted.recipe, fitted.labels
    if isinstance(given, Mapping):
        raise ValueError(
            "only a table's model takes the values of columns; train one anew, with no networks "
            "of your own"
        )
    if given is not None and labels is None:
        raise ValueError("this model has no labels; train it with fit(X, y), or with --labels")
    recipe.require_room(count)
    samples = recipe.cast(torch.empty(0, device="cpu")).new_empty(count, *recipe.standardizer.shape)
    fitted.generator.eval()
    with contextlib.ExitStack() as stack, without_autocast(samples.device):
        if rng is not None and fitted.ball.center.is_cuda:
            stack.enter_context(repeatable_convolutions())
        if labels is None or given is None:
            return recipe.decode(_fill(fitted, samples, None, rng, inside))
        places = labels.places_of(given, count)
        for place in places.unique().tolist():
            rows = (places == place).nonzero()[:, 0].to(samples.device)
            samples[rows] = _fill(fitted, samples[rows], place, rng, inside)
    return recipe.decode(samples)


def _fill(
    fitted: Fitted, samples: Tensor, label: int | None, rng: torch.Generator | None, inside: bool
) -> Tensor:
    recipe, wanted, shape, kept, drawn = fitted.recipe, len(samples), samples.shape[1:], 0, 0
    while kept < wanted:
        count = _ROWS_AT_ONCE if inside else min(wanted - kept, _ROWS_AT_ONCE)
        noise = draw_noise(fitted.settings, count, rng)
        labels = None if label is None else torch.full((count,), label, device="cpu")
        if fitted.labels and label is None:
            labels = fitted.labels.draw(count, rng)
        part = recipe.cast(generate(fitted.generator, noise, tuple(shape), labels, fitted.adapter))
        if inside:
            scores = fitted.scores(recipe.encode(recipe.decode(part)))
            part = part[scores.to(part.device) <= 0][: wanted - kept]
        samples[kept : kept + len(part)] = part
        kept, drawn = kept + len(part), drawn + count
        if kept < min(wanted, _LEAST_INSIDE * drawn):
            raise RuntimeError(f"only {kept} of {drawn} samples fell inside the ball")
    return samples
