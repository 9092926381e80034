"""Refuses a generator that has learned its training rows by heart.

A sample's *closeness* is its distance to the nearest row over that to the second nearest. A copy
has a small one. A blurry sample is near all rows alike, and has a large one.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from genfast.data.arrays import MOST_UNCODED, ArrayRecipe

from .process_group import ProcessGroup
from .summary import Dataset

_COPY, _MOST_COPIES = 0.5, 0.05
# How far the samples' median may fall below the rows' own, if samples are also close to the data.
_MEDIAN_SLACK = 0.03
# Larger data, and labels with more rows, are not checked.
_MOST_ROWS, _PROBES = 4096, 512
# A generator that has hardly been trained sits at one spot, which may be a row's by chance.
_LEAST_ROWS_MET = 5


@torch.no_grad()
def refuse_copies(
    sample: Callable[[int, int | None], Tensor], data: Dataset, is_close: bool, group: ProcessGroup
) -> None:
    """`sample` takes a count and a label's place. `is_close` says that novelty is low."""
    by_label = _small_sets(data)
    # A row that is held out is at distance 0 from itself, which does not count.
    own = [_closeness(rows[:_PROBES], rows, 1)[0] for rows in by_label.values() if len(rows) > 2]
    usual = torch.cat(own) if own else torch.ones(1)
    # One pair of similar rows does not make closeness usual.
    by_chance = (int((usual < _COPY).sum()) - 2) / len(usual)
    by_chance = max(by_chance, _COPY ** math.prod(data.rows.shape))
    for label, rows in by_label.items():
        closeness, nearest = _closeness(_points(sample(_PROBES, label), data.recipe), rows, 0)
        noise = 3 * math.sqrt(by_chance * (1 - by_chance) / len(rows))
        copies = float((closeness < _COPY).float().mean()) > by_chance + noise + _MOST_COPIES
        copies |= is_close and float(closeness.median()) < float(usual.median()) - _MEDIAN_SLACK
        copies &= len(nearest.unique()) >= min(_LEAST_ROWS_MET, len(rows))
        if group.from_leader(torch.tensor(float(copies), device="cpu")):
            which = f" with the label {data.labels.names[label or 0]!r}" if data.labels else ""
            raise ValueError(
                f"samples would be near copies of the {len(rows)} training examples{which}. Train "
                "on more of them. If copies are acceptable, pass allow_copies=True to fit, or run "
                "the same command with --resume --allow-copies"
            )


def _small_sets(data: Dataset) -> dict[int | None, Tensor]:
    """The rows of each label, or all of them."""
    counts = dict(enumerate(data.labels.counts)) if data.labels else {None: len(data.rows)}
    sets: dict[int | None, Tensor] = {}
    labels = data.row_labels
    for label, count in counts.items():
        if count > _MOST_ROWS or not data.rows.is_resident:
            continue
        rows = data.rows[:] if labels is None else data.rows[labels.eq(label or 0).nonzero()[:, 0]]
        rows = _points(rows, data.recipe)
        # Narrow rows can be equal by chance. Wide ones are one example, entered again.
        rows = rows.unique(dim=0) if rows.shape[1] > MOST_UNCODED else rows
        if len(rows) > 1:
            sets[label] = rows
    return sets


def _points(rows: Tensor, recipe: ArrayRecipe) -> Tensor:
    """Pixels share one unit, so that noise in the background does not hide a copy."""
    units = recipe.standardizer
    points = units.to_standard(rows)
    return points * (units.spread / units.spread.max()).float() if recipe.pixel_layout() else points


def _closeness(points: Tensor, rows: Tensor, skipped: int) -> tuple[Tensor, Tensor]:
    """Also the place of each point's nearest row."""
    distances, places = torch.cdist(points.double(), rows.double()).topk(skipped + 2, largest=False)
    # The margin makes it 1 for a point that several rows share.
    first, second = (distances[:, skipped:] + 1e-4).T
    return (first / second).cpu(), places[:, skipped]
