"""What a private fit takes to be public: a row's shape and type, and the given bounds."""

from typing import Any

import numpy as np
import torch

from genfast.data import ArrayRecipe, ImageRecipe, Rows, Standardizer
from genfast.data.arrays import evident_layout

TABLES_REFUSED = (
    "a table cannot be trained privately: its columns' kinds, categories, ranges and rules are all "
    "read from its rows. If it holds only numbers, pass them as an array, with bounds"
)
# The bounds are taken to span so many deviations.
_DEVIATIONS = 4


def recipe_from_bounds(rows: Rows, bounds: Any, as_tensors: bool) -> ArrayRecipe:
    """No value of `rows` is read."""
    low, high = _checked(bounds, rows)
    units = Standardizer(rows.shape, rows.dtype)
    found = {
        "low": low,
        "high": high,
        "mean": (low + high) / 2,
        "spread": (high - low) / _DEVIATIONS,
    }
    units.load_state_dict({name: torch.tensor(each, device="cpu") for name, each in found.items()})
    if not (units.low < units.high).all() or not (units.high - units.low).isfinite().all():
        raise ValueError(
            f"bounds must be finite, and each low must be below its high in {rows.dtype}"
        )
    # Pixels share one range.
    if (layout := evident_layout(rows.shape)) and not (np.ptp(low) or np.ptp(high)):
        return ImageRecipe(units.to(rows.device), as_tensors, rows.are_bytes, layout, None)
    return ArrayRecipe(units.to(rows.device), as_tensors)


def _checked(bounds: Any, rows: Rows) -> list[np.ndarray[Any, Any]]:
    if bounds is None and not rows.are_bytes:
        raise ValueError(
            "a private fit needs bounds=(low, high), or --bounds LOW HIGH, unless the data is "
            "uint8. Take them from what the numbers mean: its own extremes would give rows away"
        )
    try:
        low, high = (0, 255) if bounds is None else bounds
        return [np.broadcast_to(np.float64(each), rows.shape).ravel() for each in (low, high)]
    except (TypeError, ValueError):
        raise ValueError(
            f"bounds must be (low, high), each a number or an array of a row's shape {rows.shape}"
        ) from None
