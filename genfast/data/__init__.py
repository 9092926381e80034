"""A recipe for each kind of data. A fit chooses one, once, here."""

import sys
from typing import Any

import numpy as np
import torch

from genfast.io.image_layout import image_layout

from .arrays import ArrayRecipe, Defaults
from .images import ImageRecipe
from .rows import Rows
from .standardizer import Standardizer


def is_frame(data: object) -> bool:
    """Without importing pandas."""
    return "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame)


def encode(data: Any, device: torch.device, seed: int, as_array: bool) -> tuple[ArrayRecipe, Rows]:
    """The recipe for some training data, and their rows. `as_array` takes a frame's own numbers."""
    table, as_tensors = None, isinstance(data, torch.Tensor)
    if is_frame(data) and not as_array:
        from .tabular.recipe import TableRecipe

        table = TableRecipe.of(data)
        data = table.numbers(data, np.random.default_rng(seed))
    rows = Rows(data, device).require_finite()
    standardizer = Standardizer(rows.shape, rows.dtype).to(rows.device).fit(rows)
    return recipe_of(standardizer, as_tensors, rows.are_bytes, table), rows


def recipe_of(
    standardizer: Standardizer, as_tensors: bool, as_bytes: bool, table: Any
) -> ArrayRecipe:
    """`table` is a TableRecipe, its description in a file, or None."""
    if table:
        from .tabular.recipe import TableRecipe

        table = TableRecipe.from_description(table) if isinstance(table, dict) else table
        return table.standardized_by(standardizer)
    if layout := image_layout(standardizer.shape):
        return ImageRecipe(standardizer, as_tensors, as_bytes, layout)
    return ArrayRecipe(standardizer, as_tensors)
