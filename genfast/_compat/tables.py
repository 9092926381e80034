"""Finishes a fit on a table that began before format 7.

Its checkpoint holds weights, but not the encoding that they belong to. That is made again from the
data, as the earlier release made it.
"""

import functools
import json
import zlib
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from genfast import data
from genfast.data import Rows, Standardizer
from genfast.gen import trainer
from genfast.gen.config import Settings, seed_of
from genfast.gen.trainer import Inputs
from genfast.gen.training.checkpoints import SAME_DATA, TrainingLoop
from genfast.gen.training.summary import Dataset
from genfast.tables.model.recipe import dataset_of

from .quantiles.recipe import QuantileRecipe
from .table_layout_6 import layout_of


def encode(inputs: Inputs, settings: Settings, loop: TrainingLoop) -> Dataset:
    if inputs.has_own_networks:
        # Identifiers were not refused.
        return trainer.encode(inputs, settings, loop, data.encode)
    if loop.resolved["earlier_table"] < 6 or settings.preset or settings.code_dim:
        quantiles = functools.partial(_quantiles, seed_of("encoding", settings))
        return trainer.encode(replace(inputs, allow_copies=True), settings, loop, quantiles)
    return _format_6(inputs, settings, loop)


def _quantiles(seed: int, table: Any, device: torch.device) -> tuple[QuantileRecipe, Rows]:
    recipe = QuantileRecipe.of(frame := data.as_pandas(table))
    rows = Rows(recipe.numbers(frame, np.random.default_rng(seed)), device).require_finite()
    standardizer = Standardizer(rows.shape, rows.dtype).to(device).fit(rows)
    return recipe.standardized_by(standardizer), rows


def _format_6(inputs: Inputs, settings: Settings, loop: TrainingLoop) -> Dataset:
    layout, cells = layout_of(inputs.X, inputs.table)
    codes, checksum = layout.encode(cells), data.checksum(inputs.X, inputs.y)
    reading = json.dumps([layout.schema.describe(), [*map(str, layout.rules)]]).encode()
    try:
        loop.require_same_fit(settings, zlib.crc32(codes.data, zlib.crc32(reading)), checksum)
    except ValueError as error:
        if SAME_DATA not in str(error):
            raise
        raise ValueError(
            f"{error}. An earlier release began this fit, and may have learned a column that is "
            "now taken for an identifier. Train anew to keep its values out of the model, or "
            "resume with the kind that it had, as in --kind 'COLUMN=category'"
        ) from None
    is_lone = np.zeros(codes.shape, bool)
    dataset = dataset_of(layout, codes, is_lone, checksum, inputs, settings, loop)
    return replace(dataset, rejection_rounds=0)
