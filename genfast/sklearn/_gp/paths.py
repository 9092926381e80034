"""Functions that are drawn from a fitted regressor."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from genfast._utils.tensors import viewed, without_autocast

from .columns import STAND_INS, Columns
from .rows import Array
from .targets import Posteriors


class Paths(nn.Module):
    """Maps rows to the values of fixed functions: (N, paths), or (N, targets, paths).

    The rows are a tensor, for which there is a gradient, or anything that `predict` takes.
    """

    def __init__(
        self,
        posterior: Posteriors,
        columns: Columns,
        numbers_of: Callable[[Any], Array],
        shape: tuple[int, ...],
        rng: torch.Generator,
    ) -> None:
        """`shape` is that of one row's result."""
        super().__init__()
        self._columns, self._numbers_of, self._shape = columns, numbers_of, shape
        self._parts = [part.paths(shape[-1], rng) for part in posterior.parts]
        self._order = posterior.order.tolist()
        self._turns = torch.randperm(STAND_INS, generator=rng, device="cpu").tolist()

    def forward(self, x: Any) -> Tensor:
        if not isinstance(x, Tensor):
            x = viewed(self._numbers_of(x), np.float64)
        elif set(self._columns.kinds) != {"numbers"}:
            raise TypeError("the model has categories or times, so give its paths a data frame")
        if x.ndim != 2 or x.shape[1] != len(self._columns.kinds):
            dims = len(self._columns.kinds)
            raise ValueError(f"x must have shape (N, {dims}), not {tuple(x.shape)}")
        dtype = torch.float32 if x.dtype == torch.float32 else torch.float64
        values = self._at(x.double(), dtype)
        # The paths take turns with the stand-ins, so that they spread as the intervals do.
        if x.isnan().any() and len(unknown := self._columns.unknown(x.numpy(force=True))):
            for turn, stand_in in enumerate(self._turns[: self._shape[-1]]):
                found = self._at(x[unknown].double(), dtype, stand_in)
                values[unknown, :, turn::STAND_INS] = found[..., turn::STAND_INS]
        return values.to(dtype).reshape(len(x), *self._shape)

    def _at(self, cells: Tensor, dtype: torch.dtype, stand_in: int = 0) -> Tensor:
        if self._columns.with_gaps or self._columns.cycles or cells.isnan().any():
            whole = cells.new_tensor(self._columns.completed(cells.numpy(force=True), stand_in))
            filled, further = whole.tensor_split([cells.shape[1]], 1)
            cells = torch.cat([filled.where(cells.isnan(), cells), further], 1)
        with without_autocast(cells.device):
            return torch.cat([part(cells, dtype) for part in self._parts], 1)[:, self._order]
