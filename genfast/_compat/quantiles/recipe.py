"""The recipe for DataFrames: each column is a block of a row's numbers."""

import itertools
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from pandas.api import types
from torch import Tensor

from genfast.data.arrays import ArrayRecipe, Defaults, Form
from genfast.data.rows import Rows
from genfast.data.standardizer import Standardizer
from genfast.tables.schema import names_of, with_columns

from .columns import Categories, Name, Numbers
from .trends import QuantileTrend, find_trends

_ROWS_TO_CALIBRATE = 1 << 16


class QuantileRecipe(ArrayRecipe):
    def __init__(self, columns: list[Numbers | Categories], trends: list[QuantileTrend]) -> None:
        self.columns, self.trends = columns, trends

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Self:
        if frame.empty:
            raise ValueError(f"the data is empty: its shape is {frame.shape}")
        columns: list[Numbers | Categories] = []
        for name in names_of(frame):
            column = frame[name]
            if isinstance(column.dtype, pd.SparseDtype):
                column = column.sparse.to_dense()
            if types.infer_dtype(column) in ("integer", "floating", "mixed-integer-float"):
                column = column if column.dtype != object else pd.to_numeric(column)
            is_real = types.is_integer_dtype(column) or types.is_float_dtype(column)
            columns.append((Numbers if is_real and column.count() else Categories).of(name, column))
        if all(len(column.values) == 1 for column in columns):
            raise ValueError("the data needs at least two different rows")
        for earlier, later in itertools.combinations(columns, 2):
            if isinstance(earlier, Categories) and isinstance(later, Categories):
                later.learn_barred(earlier, frame)
        full = [c for c in columns if isinstance(c, Numbers) and not c.has_gaps]
        return cls(columns, find_trends(frame, full))

    def standardized_by(self, standardizer: Standardizer) -> Self:
        """Completes the recipe, once its rows have been measured."""
        super().__init__(standardizer)
        texts = (c for c in self.columns if isinstance(c, Categories) and any(c.values))
        self.text_columns = [str(column.name) for column in texts]
        numbers = (c for c in self.columns if isinstance(c, Numbers))
        self.decimals = {column.name: column.decimals for column in numbers if column.decimals}
        # Decoding keeps the ranges, and a clamp would leave it ties that it cannot share out.
        standardizer.low.fill_(-torch.inf)
        standardizer.high.fill_(torch.inf)
        return self

    def defaults(self, rows: Rows, code_dim: int | None) -> Defaults:
        return Defaults(clustered=True)

    def encode(self, data: Any) -> Rows:
        return super().encode(self.numbers(data))

    def numbers(self, frame: Any, rng: np.random.Generator | None = None) -> Tensor:
        """With `rng`, blurred for training. A table's columns are found by name."""
        frame = with_columns(frame, [column.name for column in self.columns])
        blocks = {c.name: c.encode(frame[c.name], rng) for c in self.columns}
        blocks |= {trend.rest.name: trend.encode(frame, rng) for trend in self.trends}
        return torch.from_numpy(np.hstack(list(blocks.values()))).float()

    def calibrate(self, generated: Callable[[int], Tensor]) -> None:
        self.decode(generated(_ROWS_TO_CALIBRATE), calibrate=True)

    def decode(self, rows: Tensor, calibrate: bool = False) -> pd.DataFrame:
        """`calibrate` first learns the generator's quantiles from these rows."""
        columns = {c.name: c for c in self.columns}
        split = rows.cpu().double().split([c.width for c in self.columns], 1)
        blocks = {name: block.numpy() for name, block in zip(columns, split, strict=True)}
        cells: dict[Name, pd.Series] = {}
        chosen: dict[Name, Any] = {}
        for name, column in columns.items():
            if isinstance(column, Categories):
                chosen[name] = column.choose(blocks[name], chosen, calibrate)
                cells[name] = column.decode(chosen[name])
                continue
            if calibrate:
                column.calibrate(blocks[name])
            cells[name] = column.decode(blocks[name])
        frame = pd.DataFrame(cells)
        for trend in reversed(self.trends):
            column = columns[trend.rest.name]
            assert isinstance(column, Numbers)
            frame[column.name] = trend.decode(blocks[column.name], frame, column, calibrate)
        return frame

    def describe(self) -> dict[str, Any]:
        table = {"columns": [*map(asdict, self.columns)], "trends": [*map(asdict, self.trends)]}
        return super().describe() | {"table": table}

    @classmethod
    def from_description(cls, about: dict[str, Any], standardizer: Standardizer) -> Self:
        columns = [(Numbers if "levels" in c else Categories)(**c) for c in about["columns"]]
        trends = [QuantileTrend(**t | {"rest": Numbers(**t["rest"])}) for t in about["trends"]]
        return cls(columns, trends).standardized_by(standardizer)

    def export(self, samples: pd.DataFrame, form: Form) -> Any:
        if form != "table" and (form != "array" or self.text_columns):
            raise ValueError("this model makes a table; write it to a .csv or .tsv file")
        return samples if form == "table" else samples.to_numpy(float, na_value=np.nan)
