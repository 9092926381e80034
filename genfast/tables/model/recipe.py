"""The recipe for tables. The generator draws a bin for each variable; the ball sees their point."""

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from genfast.data import TableOptions
from genfast.data.arrays import ArrayRecipe, Form
from genfast.data.frames import as_pandas
from genfast.data.labels import Labels
from genfast.data.rows import Rows
from genfast.data.standardizer import Standardizer

from ..bins import Bins
from ..columns import Category, Cells
from ..lone import Flags, counted_cells
from ..rules import choose_rules
from ..schema import Schema
from .autoregressive import Autoregressive
from .embedding import Embedding
from .layout import Layout, require_few_values
from .sampling import sample_table

_WIDEST_NAME = 30


class TableRecipe(ArrayRecipe):
    own_sampler = staticmethod(sample_table)

    def __init__(self, layout: Layout, standardizer: Standardizer | None = None) -> None:
        self.layout, self.schema, self.rules = layout, layout.schema, list(layout.rules)
        self.bins = [variable.bins for variable in layout.variables]
        if standardizer is None:
            # Points need no standardising.
            width = Embedding(self.bins, len(self.bins), torch.device("cpu")).ball_width
            standardizer = Standardizer((width,), torch.float32)
            standardizer.spread.fill_(1)
        super().__init__(standardizer)
        self.decimals = self.schema.decimals
        self.text_columns = [
            str(column.name)
            for column in self.schema.columns
            if column.is_invented or (isinstance(column, Category) and column.values)
        ]

    @classmethod
    def of(cls, table: Any, options: TableOptions) -> tuple[Self, Cells, Flags]:
        """The recipe, the table's cells, and which of those count as more than a repeat."""
        schema, cells = Schema.of(table, options.kinds)
        require_few_values(schema)
        counted = counted_cells(schema.columns, cells, table)
        rules = choose_rules(schema, cells, options.rules, options.ignore_rules, counted)
        return cls(Layout.of(schema, cells, rules, counted)), cells, counted

    @classmethod
    def from_description(cls, about: Any, standardizer: Standardizer | None = None) -> Self:
        return cls(Layout.from_description(about), standardizer)

    def network(self, labels: Labels | None, width: int, depth: int) -> Autoregressive:
        return Autoregressive(self.bins_with(labels), width, depth)

    def reading(self) -> str:
        """How each column was read, and the rules."""
        names = [_printable(str(name)) for name in self.schema.names]
        width = min(_WIDEST_NAME, max(map(len, names)))
        pairs = zip(names, self.schema.columns, strict=True)
        lines = ["Columns:", *(f"  {n:{width}}  {_printable(c.summary())}" for n, c in pairs)]
        lines.append("Rules that every sample keeps:" if self.rules else "No rules were found.")
        return "\n".join(lines + [f"  {_printable(rule.text)}" for rule in self.rules])

    def bins_with(self, labels: Labels | None) -> list[Bins]:
        """Of all that the generator draws. A label comes first."""
        if labels is None:
            return self.bins
        places = np.repeat(np.arange(len(labels), dtype=float), labels.counts)
        return [Bins.of(places, is_ordered=False), *self.bins]

    def embedding_with(self, labels: Labels | None) -> Embedding:
        return Embedding(self.bins_with(labels), len(self.bins), self.standardizer.mean.device)

    def encode(self, data: Any) -> Rows:
        cells = self.schema.encode(data)
        for column, own in zip(self.schema.columns, cells.T, strict=True):
            if isinstance(column, Category) and 2 * (own < 0).sum() > len(own):
                warnings.warn(
                    f"most of the column {column.name!r} is new to the model, and so counts as "
                    "outside",
                    stacklevel=4,
                )
        return self.points_of(cells)

    def points_of(self, cells: Cells) -> Rows:
        codes, outlyingness = self.layout.encode(cells), self.layout.outlyingness(cells)
        return self.points(torch.from_numpy(codes), torch.from_numpy(outlyingness))

    def points(self, codes: Tensor, outlyingness: Tensor) -> Rows:
        """They are wide, so they are made as they are read."""
        embedding, columns = self.embedding_with(None), [codes.float(), outlyingness.float()]
        return Rows(torch.column_stack(columns), self.standardizer.mean.device).lazily(
            lambda part: embedding.for_the_ball(embedding(part[:, :-1]), part[:, -1]),
            embedding.ball_width,
        )

    def _bytes_to_sample(self) -> int:
        # The cells, and the frame.
        return 12 * len(self.schema.columns)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"table": self.layout.describe()}

    def export(self, samples: Any, form: Form) -> Any:
        frame: pd.DataFrame = as_pandas(samples)
        if form == "table":
            return frame
        if form != "array" or not all(dtype.kind in "iuf" for dtype in frame.dtypes):
            raise ValueError("this model makes a table; write it to a .csv, .tsv or .parquet file")
        return frame.to_numpy(float, na_value=np.nan)


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)
