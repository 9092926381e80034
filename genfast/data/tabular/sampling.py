"""Draws a table's rows. A row that breaks a rule or a condition is drawn again."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .bins import Codes
from .given import Given
from .kinds import Cells
from .layout import Layout
from .lone import Flags

# From a count and the allowed bins: each row's bins, and the logarithm of how likely the generator
# would have chosen allowed ones by itself.
Draw = Callable[[int, dict[int, Flags]], tuple[Codes, Cells]]

_MOST_ROWS, _LEAST_ROWS, _MOST_CELLS = 8192, 256, 1 << 19
# Sampling gives up after this many full batches, if they yield less than a row each.
_PATIENCE = 8
# So many of a batch's likeliest rows are kept for certain. Fewer would be slow, and more biased.
_CERTAIN = 1 / 500


def sample_cells(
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
