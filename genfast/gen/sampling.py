"""Samples from a fitted model, whatever its data: batches are drawn until there are enough rows."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from genfast._utils.devices import repeatable_convolutions
from genfast._utils.memory import require_memory
from genfast._utils.tensors import without_autocast

from .networks import draw_noise, generate
from .recipe import Draws, GeneratorRecipe
from .serialization import Fitted

_ROWS_AT_ONCE = 2048
_NO_LABELS = "this model has no labels; train it with fit(X, y), or with --labels"


def sample(
    fitted: Fitted, count: int, given: Any, rng: torch.Generator | None, inside: bool
) -> Any:
    recipe, labels, generator = fitted.recipe, fitted.labels, fitted.generator
    generator.eval()
    if isinstance(recipe, GeneratorRecipe):
        draws = recipe.draws(generator, labels, given, rng, fitted.scores if inside else None)
    else:
        draws = _FromNoise(fitted, given, rng, inside)
    samples, device = draws.empty(count), next(generator.parameters()).device
    with contextlib.ExitStack() as stack, without_autocast(device):
        if rng is not None and device.type == "cuda":
            stack.enter_context(repeatable_convolutions())
        if labels is None or given is None or isinstance(given, Mapping):
            return draws.decode(_fill(samples, draws, None))
        places = labels.places_of(given, count)
        for place in places.unique().tolist():
            rows = (places == place).nonzero()[:, 0].numpy()
            samples[rows] = _fill(samples[rows], draws, place)
        return draws.decode(samples)


def drawn_labels(fitted: Fitted, count: int, given: Any, rng: torch.Generator | None) -> Any:
    """An array with a label for each sample. Those that are not given are drawn."""
    if (labels := fitted.labels) is None:
        raise ValueError(_NO_LABELS)
    if isinstance(given, Mapping):
        raise ValueError("return_labels cannot be combined with the values of columns")
    places = labels.draw(count, rng) if given is None else labels.places_of(given, count)
    is_mixed = len({type(name) for name in labels.names}) > 1
    return np.array(labels.names, object if is_mixed else None)[places.numpy()]


def _fill(samples: Any, draws: Draws, label: int | None) -> Any:
    kept = tried = 0
    while missing := len(samples) - kept:
        part, size = draws.batch(label, missing, tried)
        samples[kept : kept + len(part)] = part[:missing]
        kept, tried = kept + min(len(part), missing), tried + size
        if tried >= draws.patience and kept < min(len(samples), tried // draws.most_tries):
            raise draws.refusal(kept, tried)
    return samples


class _FromNoise(Draws):
    def __init__(
        self, fitted: Fitted, given: Any, rng: torch.Generator | None, inside: bool
    ) -> None:
        if isinstance(given, Mapping):
            raise ValueError(
                "only a table's model takes the values of columns; train one anew, with no "
                "networks of your own"
            )
        if given is not None and fitted.labels is None:
            raise ValueError(_NO_LABELS)
        self._fitted, self._recipe, self._rng, self._inside = fitted, fitted.recipe, rng, inside
        self._shape = fitted.recipe.standardizer.shape

    def empty(self, count: int) -> Tensor:
        like = self._recipe.cast(torch.empty(0, device="cpu"))
        size = int(count) * math.prod(self._shape) * like.itemsize
        require_memory(size, f"{count:,} samples", like.device if self._recipe.as_tensors else None)
        return like.new_empty(count, *self._shape)

    def batch(self, label: int | None, missing: int, tried: int) -> tuple[Tensor, int]:
        fitted, recipe = self._fitted, self._recipe
        size = _ROWS_AT_ONCE if self._inside else min(missing, _ROWS_AT_ONCE)
        noise = draw_noise(fitted.settings, size, self._rng)
        groups = fitted.adapter.groups(fitted.labels)
        labels = groups.draw(size, self._rng, label) if groups else None
        rows = recipe.cast(generate(fitted.generator, noise, self._shape, labels, fitted.adapter))
        if self._inside:
            rows = rows[fitted.scores(recipe.encode(recipe.decode(rows))).to(rows.device) <= 0]
        return rows, size

    def decode(self, rows: Tensor) -> Any:
        return self._recipe.decode(rows)

    def refusal(self, kept: int, tried: int) -> Exception:
        return RuntimeError(f"only {kept} of {tried} samples fell inside the ball")
