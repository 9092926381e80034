"""Draws a model's samples into an array file, a table, a picture or a folder of pictures."""

import re
from pathlib import Path

import numpy as np
import torch

from ..model import GEN
from ..shapes import image_layout
from . import Form, arrays, images

_USUAL_COUNT, _USUAL_IMAGES = 1000, 100


def write(
    path: Path, form: Form, model: GEN, count: int | None, seed: int | None, inside: bool
) -> int:
    """Returns how many it wrote."""
    fitted, as_images = model._require_fitted(), form in ("grid", "folder")
    shape = fitted.units.shape
    if count is None:
        count = _USUAL_IMAGES if as_images else _USUAL_COUNT
    if fitted.table and (as_images or (form == "array" and fitted.table.text_columns)):
        raise ValueError("this model makes a table; write it to a .csv or .tsv file")
    if (as_images and not image_layout(shape)) or (form == "table" and len(shape) > 1):
        kind = "images" if as_images else "a table's"
        raise ValueError(f"rows of shape {shape} are not {kind}; write them to a .npy file")
    if form == "grid":
        images.require_grid_fits(count, shape)

    rows = model.sample(count, seed=seed, inside=inside)
    if not fitted.table:
        rows = torch.as_tensor(rows).cpu().numpy()
    if form == "table":
        from . import tables

        decimals = fitted.table.decimals if fitted.table else {}
        tables.write(path, rows if fitted.table else tables.numbered(rows), decimals)
    elif form == "array":
        arrays.write(path, rows.to_numpy(float, na_value=np.nan) if fitted.table else rows)
    else:
        low, span = (0, 255) if fitted.as_bytes else map(float, fitted.units.whole_range())
        pixels = images.as_pixels(rows, low, low + span)
        if form == "grid":
            images.write(path, images.grid(pixels))
        else:
            _write_singly(path, pixels)
    return count


def _write_singly(folder: Path, pixels: images.Pixels) -> None:
    """Replaces the folder's samples, so that none of an earlier draw stays among them."""
    names = [f"sample-{n:0{len(str(len(pixels) - 1))}}.png" for n in range(len(pixels))]
    for name, image in zip(names, pixels, strict=True):
        images.write(folder / name, image)
    for name in {file.name for file in folder.glob("sample-*.png")}.difference(names):
        if re.fullmatch(r"sample-[0-9]+\.png", name):
            (folder / name).unlink()
