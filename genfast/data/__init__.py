"""A recipe for each kind of data. A fit chooses one, once, here."""

import pkgutil
import sys
import zlib
from typing import Any

import torch

from genfast.io.image_depth import Levels, Stretched
from genfast.io.image_layout import image_layout

from .arrays import ArrayRecipe, Defaults, is_frame
from .frames import TableOptions, as_pandas, is_table
from .images import ImageRecipe
from .labels import Labels
from .rows import Rows
from .standardizer import Standardizer
from .views import View, WholeRow


def encode(data: Any, device: torch.device) -> tuple[ArrayRecipe, Rows]:
    """The recipe for some training data, and their rows. A frame gives its own numbers."""
    as_tensors = isinstance(data, torch.Tensor)
    data = as_pandas(data) if is_table(data) else data
    if is_frame(data) and len(others := data.select_dtypes(exclude=["number", "bool"]).columns):
        try:
            data = data.astype(dict.fromkeys(others, float))
        except (TypeError, ValueError):
            raise TypeError(
                f"your own generator or encoder works on numbers, so encode the columns {[*others]}"
            ) from None
    rows = Rows(data, device).require_finite()
    standardizer = Standardizer(rows.shape, rows.dtype).to(rows.device).fit(rows)
    recipe = _array_recipe(standardizer, as_tensors, rows.are_bytes, _levels(data))
    recipe.column_names = [*map(str, data.columns)] if is_frame(data) else None
    return recipe, rows


def checksum(data: Any, y: Any = None, of_rows: int | None = None) -> int:
    """Of data and labels as they were given. Encoding a table loses its names, texts and units.

    `of_rows` is the checksum of its Rows, which spares reading an array again.
    """
    if is_table(data):
        data = as_pandas(data)
        cells = sys.modules["pandas"].util.hash_pandas_object(data, index=False).to_numpy("<u8")
        value = zlib.crc32(cells.tobytes(), zlib.crc32(ascii(data.columns.tolist()).encode()))
    else:
        of_rows = Rows(data).checksum() if of_rows is None else of_rows
        value = zlib.crc32(repr(_levels(data)).encode(), of_rows)
    if y is None:
        return value
    labels, places = Labels.of(y, len(data))
    return zlib.crc32(ascii([labels.names, places.tolist()]).encode(), value)


def _levels(data: Any) -> Levels | None:
    return data.levels if isinstance(data, Stretched) else None


def recipe_of(standardizer: Standardizer, about: dict[str, Any]) -> ArrayRecipe:
    """From a stored model's description."""
    if table := about["table"]:
        name = "tables.model.recipe:TableRecipe"
        if "schema" not in table:
            name = "_compat.quantiles.recipe:QuantileRecipe"
        return pkgutil.resolve_name(f"genfast.{name}").from_description(table, standardizer)
    kind = about["as_tensors"], about["as_bytes"], about.get("levels")
    recipe = _array_recipe(standardizer, *kind)
    recipe.column_names = about["columns"]
    if isinstance(recipe, ImageRecipe):
        recipe.rounds = about["rounds"]
    return recipe


def _array_recipe(
    standardizer: Standardizer, as_tensors: bool, as_bytes: bool, levels: Levels | None
) -> ArrayRecipe:
    if layout := image_layout(standardizer.shape):
        return ImageRecipe(standardizer, as_tensors, as_bytes, layout, levels)
    return ArrayRecipe(standardizer, as_tensors)
