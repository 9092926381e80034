"""Finishes a fit on a table that began before format 7.

Its checkpoint holds weights, but not the encoding that they belong to. That is made again from the
data, as the earlier release made it.
"""

import json
import zlib
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from genfast import data
from genfast.data import ArrayRecipe, Rows, Standardizer
from genfast.gen.config import Settings, seed_of
from genfast.gen.trainer import Inputs, Trainer
from genfast.gen.training.checkpoints import SAME_DATA
from genfast.gen.training.summary import Dataset
from genfast.tables.model.recipe import TableRecipe
from genfast.tables.model.trainer import TableTrainer

from .quantiles.recipe import QuantileRecipe
from .table_layout_6 import layout_of

_ROWS_TO_CALIBRATE = 1 << 16


def trainer_class(inputs: Inputs, settings: Settings, version: int) -> type[Trainer]:
    if inputs.has_own_networks:
        return _OwnNetworksTrainer
    if version < 6 or settings.preset or settings.code_dim:
        return _QuantileTrainer
    return _Format6Trainer


class _OwnNetworksTrainer(Trainer):
    def _rows(self) -> tuple[ArrayRecipe, Rows]:
        """Identifiers were not refused."""
        return data.encode(self.inputs.X, self.inputs.device)


class _QuantileTrainer(Trainer):
    def _rows(self) -> tuple[QuantileRecipe, Rows]:
        self.inputs, device = replace(self.inputs, allow_copies=True), self.inputs.device
        self._recipe = QuantileRecipe.of(frame := data.as_pandas(self.inputs.X))
        rng = np.random.default_rng(seed_of("encoding", self.settings))
        rows = Rows(self._recipe.numbers(frame, rng), device).require_finite()
        standardizer = Standardizer(rows.shape, rows.dtype).to(device).fit(rows)
        return self._recipe.standardized_by(standardizer), rows

    def _finish(
        self, generator: nn.Module, generated: Callable[..., Tensor], dataset: Dataset
    ) -> dict[str, float | bool]:
        diagnostics = super()._finish(generator, generated, dataset)
        self._recipe.decode(generated(_ROWS_TO_CALIBRATE), calibrate=True)
        return diagnostics


class _Format6Trainer(TableTrainer):
    rejection_rounds = 0

    def _read(self) -> tuple[TableRecipe, Tensor, Tensor]:
        layout, cells = layout_of(self.inputs.X, self.inputs.table)
        recipe, codes = TableRecipe(layout), torch.from_numpy(layout.encode(cells))
        reading = json.dumps([recipe.schema.describe(), [*map(str, recipe.rules)]]).encode()
        try:
            self._require_same_table(zlib.crc32(codes.numpy().data, zlib.crc32(reading)))
        except ValueError as error:
            if SAME_DATA not in str(error):
                raise
            raise ValueError(
                f"{error}. An earlier release began this fit, and may have learned a column that "
                "is now taken for an identifier. Train anew to keep its values out of the model, "
                "or resume with the kind that it had, as in --kind 'COLUMN=category'"
            ) from None
        return recipe, codes, torch.zeros_like(codes, dtype=torch.bool)
