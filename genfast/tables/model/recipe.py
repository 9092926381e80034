"""The recipe for tables. The generator draws a bin for each variable; the ball sees their point."""

import warnings
import zlib
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from genfast.data import Labels, Rows, Standardizer, as_pandas, checksum
from genfast.data.arrays import Form
from genfast.gen.config import Settings
from genfast.gen.recipe import Draws, GeneratorRecipe, Trained
from genfast.gen.trainer import Inputs
from genfast.gen.training.checkpoints import TrainingLoop
from genfast.gen.training.summary import Dataset, Summary

from ..columns import Category, Cells, Flags
from ..lone import Counted, lone_cells
from ..rules import choose_rules
from ..schema import Schema
from .autoregressive import Autoregressive
from .defaults import numbers_of_a_row, recommend
from .draws import TableDraws
from .embedding import Embedding
from .layout import Layout, require_few_values
from .trainer import TableDataset, train

_WIDEST_NAME = 30
# The ball is fitted to as many rows as have this many numbers.
_NUMBERS_FOR_THE_BALL, _ROWS_FOR_THE_SCALE = 1 << 23, 1024


class TableRecipe(GeneratorRecipe):
    schema: Schema

    def __init__(self, layout: Layout, standardizer: Standardizer) -> None:
        super().__init__(standardizer)
        self.layout, self.schema, self.rules = layout, layout.schema, list(layout.rules)
        self.decimals = self.schema.decimals
        self.text_columns = [
            str(column.name)
            for column in self.schema.columns
            if column.is_invented or (isinstance(column, Category) and column.values)
        ]

    @classmethod
    def from_description(cls, about: Any, standardizer: Standardizer) -> Self:
        return cls(Layout.from_description(about), standardizer)

    def network(self, labels: Labels | None, width: int, depth: int) -> Autoregressive:
        return Autoregressive(self.layout.bins_with(labels), width, depth)

    def train(self, dataset: Dataset, summary: Summary, loop: TrainingLoop) -> Trained:
        assert isinstance(dataset, TableDataset)
        return train(self.layout, dataset, summary, loop)

    def draws(
        self,
        generator: Any,
        labels: Labels | None,
        given: Any,
        rng: torch.Generator | None,
        scores: Callable[[Rows], Tensor] | None,
    ) -> Draws:
        def is_inside(cells: Cells) -> Flags:
            assert scores
            return (scores(self._points(cells)) <= 0).cpu().numpy()

        return TableDraws(self.layout, generator, labels, given, rng, is_inside if scores else None)

    def encode(self, data: Any) -> Rows:
        cells = self.schema.encode(data)
        for column, own in zip(self.schema.columns, cells.T, strict=True):
            if isinstance(column, Category) and 2 * (own < 0).sum() > len(own):
                warnings.warn(
                    f"most of the column {column.name!r} is new to the model, and so counts as "
                    "outside",
                    stacklevel=4,
                )
        return self._points(cells)

    def _points(self, cells: Cells) -> Rows:
        """They are wide, so they are made as they are read."""
        layout, device = self.layout, self.standardizer.mean.device
        embedding = Embedding(layout, None, device)
        narrow = np.hstack([layout.encode(cells), layout.outlyingness(cells)[:, None]], dtype="f4")
        return Rows(torch.from_numpy(narrow), device).lazily(
            lambda part: embedding.for_the_ball(embedding(part[:, :-1]), part[:, -1]),
            embedding.ball_width,
        )

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"table": self.layout.describe()}

    def export(self, samples: Any, form: Form) -> Any:
        frame: pd.DataFrame = as_pandas(samples)
        if form == "table":
            return frame
        if form != "array" or not all(dtype.kind in "iuf" for dtype in frame.dtypes):
            raise ValueError("this model makes a table; write it to a .csv, .tsv or .parquet file")
        return frame.to_numpy(float, na_value=np.nan)


def encode(inputs: Inputs, settings: Settings, loop: TrainingLoop) -> TableDataset:
    """The first stage of a table's fit. A resumed one takes its layout from the checkpoint."""
    if settings.preset or settings.code_dim:
        raise ValueError(
            "a table has a generator of its own, which protects its identifiers and keeps its "
            "rules; leave out preset and code_dim, or train on an array of its numbers"
        )
    table, options, source_checksum = inputs.X, inputs.table, None
    if loop.compares_fits:
        kinds = sorted(map(str, (options.kinds or {}).items()))
        reading = ascii([kinds, list(options.rules), sorted(options.ignore_rules)])
        source_checksum = checksum(table, inputs.y)
        loop.require_same_fit(settings, zlib.crc32(reading.encode()), source_checksum)
    if "table" in loop.resolved:
        layout = Layout.from_description(loop.resolved["table"])
        cells = layout.schema.encode(table)
        counted = Counted.of(layout.schema.columns, cells, table)
    else:
        schema, cells = Schema.of(table, options.kinds)
        require_few_values(schema)
        counted = Counted.of(schema.columns, cells, table)
        rules = choose_rules(schema, cells, options.rules, options.ignore_rules, counted)
        layout = Layout.of(schema, cells, rules, counted)
        loop.resolved["table"] = layout.describe()
    codes = layout.encode(cells)
    is_lone = lone_cells(codes, counted.cells[:, [each.place for each in layout.variables]])
    del cells, counted  # the bins are far smaller, and the ball's points need the room
    return dataset_of(layout, codes, is_lone, source_checksum, inputs, settings, loop)


def dataset_of(
    layout: Layout,
    row_bins: NDArray[np.int16],
    lone_bins: Flags,
    source_checksum: int | None,
    inputs: Inputs,
    settings: Settings,
    loop: TrainingLoop,
) -> TableDataset:
    device = inputs.device
    codes, is_lone = (torch.from_numpy(each).to(device) for each in (row_bins, lone_bins))
    embedding = Embedding(layout, None, device)
    # Points need no standardising.
    standardizer = Standardizer((embedding.ball_width,), torch.float32).to(device)
    standardizer.spread.fill_(1)
    order = torch.randperm(len(codes), generator=loop.rng, device=device)
    points = embedding(codes[order[: _NUMBERS_FOR_THE_BALL // embedding.ball_width]])
    points = embedding.for_the_ball(points, points.new_zeros(len(points)))
    labels, places = (None, None) if inputs.y is None else Labels.of(inputs.y, len(codes))
    if places is not None:
        codes = torch.column_stack([places.to(codes), codes])
        is_lone = torch.column_stack([is_lone.new_zeros(len(codes)), is_lone])
    bins = layout.bins_with(labels)
    loop.announce(_reading(layout))
    return TableDataset(
        Rows(points),
        TableRecipe(layout, standardizer),
        recommend(settings, bins, len(codes)),
        source_checksum,
        labels,
        activations=numbers_of_a_row(bins, len(codes)),
        codes=codes,
        is_lone=is_lone,
        for_the_scale=codes[order[:_ROWS_FOR_THE_SCALE]],
        is_on_trial=settings.generator_steps is None,
    )


def _reading(layout: Layout) -> str:
    """How each column was read, and the rules."""
    names = [_printable(str(name)) for name in layout.schema.names]
    width = min(_WIDEST_NAME, max(map(len, names)))
    pairs = zip(names, layout.schema.columns, strict=True)
    lines = ["Columns:", *(f"  {n:{width}}  {_printable(c.summary())}" for n, c in pairs)]
    lines.append("Rules that every sample keeps:" if layout.rules else "No rules were found.")
    return "\n".join(lines + [f"  {_printable(rule.text)}" for rule in layout.rules])


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)
