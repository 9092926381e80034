"""Finishes a fit on a table that a checkpoint began with this encoding."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from genfast.data import Rows, Standardizer, as_pandas
from genfast.gen.config import seed_of
from genfast.gen.trainer import Trainer
from genfast.gen.training.summary import Dataset

from .recipe import QuantileRecipe

_ROWS_TO_CALIBRATE = 1 << 16


def encode(table: Any, device: torch.device, seed: int = 0) -> tuple[QuantileRecipe, Rows]:
    recipe = QuantileRecipe.of(frame := as_pandas(table))
    rows = Rows(recipe.numbers(frame, np.random.default_rng(seed)), device).require_finite()
    return recipe.standardized_by(Standardizer(rows.shape, rows.dtype).to(device).fit(rows)), rows


class QuantileTrainer(Trainer):
    def _rows(self) -> tuple[QuantileRecipe, Rows]:
        self.inputs = replace(self.inputs, allow_copies=True)
        seed = seed_of("encoding", self.settings)
        self._recipe, rows = encode(self.inputs.X, self.inputs.device, seed)
        return self._recipe, rows

    def _finish(
        self, generator: nn.Module, generated: Callable[..., Tensor], dataset: Dataset
    ) -> dict[str, float | bool]:
        diagnostics = super()._finish(generator, generated, dataset)
        self._recipe.decode(generated(_ROWS_TO_CALIBRATE), calibrate=True)
        return diagnostics
