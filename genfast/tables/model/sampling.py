"""Draws a table's rows. A row that breaks a rule or a condition is drawn again."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from genfast._utils.tensors import without_autocast
from genfast.gen.serialization import Fitted

from ..bins import Codes
from ..columns import Cells
from ..lone import Flags
from .given import Given
from .layout import Layout

# From a count and the allowed bins: each row's bins, and the logarithm of how likely the generator
# would have chosen allowed ones by itself.
Draw = Callable[[int, dict[int, Flags]], tuple[Codes, Cells]]

_MOST_ROWS, _LEAST_ROWS, _MOST_CELLS = 8192, 256, 1 << 19
# Sampling gives up after this many full batches, if they yield less than a row each.
_PATIENCE = 8
# So many of a batch's likeliest rows are kept for certain. Fewer would be slow, and more biased.
_CERTAIN = 1 / 500


def sample_table(
    fitted: Fitted, count: int, given: Any, rng: torch.Generator | None, inside: bool
) -> Any:
    recipe: Any = fitted.recipe
    network: Any = fitted.generator
    if fitted.labels is None and hasattr(given, "to_dict"):
        given = given.to_dict()  # a row of a DataFrame
    labels, asked = fitted.labels, given if isinstance(given, Mapping) else {}
    is_label = given is not None and given is not asked
    if is_label and labels is None:
        raise ValueError(
            "a table's model takes a column and its value, as in given={'sex': 'Female'} or "
            f"--given sex=Female, not {given!r}"
        )
    recipe.require_room(count)
    places = labels.places_of(given, count).numpy() if labels and is_label else np.full(count, -1)
    seed = int(torch.randint(1 << 62, (), generator=rng, device="cpu"))
    rng, within_bins = torch.Generator().manual_seed(seed), np.random.default_rng(seed)
    first = int(labels is not None)

    def draw(label: int, size: int, allowed: dict[int, Any]) -> tuple[Any, Any]:
        allowed = {turn + first: flags for turn, flags in allowed.items()}
        if labels and label >= 0:
            allowed[0] = np.arange(len(labels)) == label
        uniforms = network.draw_uniforms(size, rng)
        masks = {
            turn: torch.from_numpy(flags).to(uniforms.device) for turn, flags in allowed.items()
        }
        with without_autocast(uniforms.device):
            codes, log_weights = network(uniforms, masks)
        return codes[:, first:].cpu().numpy(), log_weights.double().cpu().numpy()

    def is_inside(cells: Any) -> Any:
        return (fitted.scores(recipe.points_of(cells)) <= 0).cpu().numpy()

    cells = np.empty((count, len(recipe.schema.columns)), order="F")
    for label in np.unique(places).tolist() or [-1]:
        rows, own = places == label, functools.partial(draw, label)
        conditions = asked, within_bins, is_inside if inside else None
        cells[rows] = _sample_cells(recipe.layout, own, int(rows.sum()), *conditions)
    return recipe.schema.decode(cells, within_bins)


def _sample_cells(
    layout: Layout,
    draw: Draw,
    count: int,
    asked: Mapping[Any, Any],
    rng: np.random.Generator,
    is_inside: Callable[[Cells], Flags] | None,
) -> Cells:
    given, width = Given(layout, asked), len(layout.schema.columns)
    allowed, most = given.allowed_bins(), min(_MOST_ROWS, _MOST_CELLS // width)
    for turn in (turn for turn, is_allowed in allowed.items() if not is_allowed.any()):
        rules = (r.text for r in layout.rules if r.sources == {layout.variables[turn].place})
        raise ValueError(f"rows with {given} are impossible by the rules {'; '.join(rules)}")
    samples, kept, drawn = np.empty((count, width), order="F"), 0, 0
    broken = Counter[str]()
    while kept < count:
        size = most if given or drawn else int(np.clip(1.1 * count, _LEAST_ROWS, most))
        codes, log_weights = draw(size, allowed)
        cells, is_valid = given.completed(layout.drawn(codes, rng))
        for rule in layout.rules:
            is_valid &= (holds := rule.holds(cells))
            broken[rule.text] += int((~holds).sum())
        if is_inside and is_valid.any():
            is_valid[is_valid] = is_inside(cells[is_valid])
        part = cells[is_valid][_thinned(log_weights[is_valid], size, rng)][: count - kept]
        samples[kept : kept + len(part)] = part
        kept, drawn = kept + len(part), drawn + size
        if drawn >= _PATIENCE * most and kept < min(count, drawn // most):
            raise _refusal(given, broken, kept, drawn)
    return samples


def _thinned(log_weights: Cells, size: int, rng: np.random.Generator) -> Flags:
    """Columns drawn before a given one know nothing of it, until rows are kept by its chance."""
    certain = np.sort(log_weights)[-max(1, int(size * _CERTAIN)) :].min(initial=0)
    return np.log(rng.random(len(log_weights))) < log_weights - certain


def _refusal(given: Given, broken: Counter[str], kept: int, drawn: int) -> Exception:
    worst = [text for text, count in broken.most_common(1) if 2 * count > drawn]
    cause = f"; most break the rule {worst[0]}" if worst else ""
    if not given:
        return RuntimeError(f"only {kept} of {drawn:,} samples could be used{cause}")
    verdict = "are too rare to draw" if kept else "seem to be impossible"
    return ValueError(
        f"rows with {given} {verdict}: {kept or 'none'} of {drawn:,} tries gave one that keeps "
        f"the table's rules and ranges{cause}"
    )
