"""Draws rows from a table's model."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from genfast._utils.tensors import without_autocast

from ...serialization import Fitted


def sample_table(
    fitted: Fitted, count: int, given: Any, rng: torch.Generator | None, inside: bool
) -> Any:
    from genfast.data.tabular.sampling import sample_cells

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
        cells[rows] = sample_cells(recipe.layout, own, int(rows.sum()), *conditions)
    return recipe.schema.decode(cells, within_bins)
