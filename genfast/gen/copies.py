"""Refuses a generator that has learned its training rows by heart.

A sample's *closeness* is its distance to the nearest row over that to the second nearest. A copy
has a small one. A blurry sample is near all rows alike, and has a large one.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from genfast.data.arrays import MOST_UNCODED, ArrayRecipe

from .training.process_group import ProcessGroup
from .training.summary import Dataset

_COPY, _MOST_COPIES = 0.5, 0.05
# How far the samples' median may fall below the rows' own, if samples are also close to the data.
_MEDIAN_SLACK = 0.03
# Data or a label with more rows is checked only if most of them are repeats.
_MOST_ROWS, _PROBES = 4096, 512
# Versions of one example lie within this share of the mean distance between examples.
_VERSION, _MOST_VERSIONS, _MOST_SEARCHED = 0.15, 16, 1024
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
        # Samples around one row are close or not together, so this many count as independent.
        independent = _PROBES**2 / int(nearest.bincount().square().sum())
        noise = 3 * math.sqrt(by_chance * (1 - by_chance) / independent)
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
    """The different examples of each label, or of all the data, unless they are many."""
    sets: dict[int | None, Tensor] = {}
    if not data.rows.is_resident:
        return sets
    order = torch.randperm(len(data.rows), generator=torch.Generator().manual_seed(0), device="cpu")
    labels = None if data.row_labels is None else data.row_labels.cpu()[order]
    for label in range(len(data.labels)) if data.labels else [None]:
        places = order if labels is None else order[labels == label]
        rows = _points(data.rows[places[:_MOST_ROWS]], data.recipe)
        # Narrow rows can be equal by chance. Images and wide rows are one example, entered again.
        if rows.shape[1] > MOST_UNCODED or data.recipe.pixel_layout():
            rows = _without_versions(rows.unique(dim=0))
        if len(rows) > 1 and (len(places) <= _MOST_ROWS or len(rows) < _MOST_ROWS // 2):
            sets[label] = rows
    return sets


def _without_versions(rows: Tensor) -> Tensor:
    """Keeps one of each small, tight and isolated group, such as a picture saved in several ways.

    A copy is about as near to each of them, and so would not stand out.
    """
    if len(rows) > _MOST_SEARCHED:
        return rows
    distances = torch.cdist(rows, rows)
    near, around = (distances <= reach * _VERSION * distances.mean() for reach in (1, 2))
    is_group = (near == around).all(1) & (near.sum(1) <= _MOST_VERSIONS)
    return rows[~(is_group & near.tril(-1).any(1))]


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
