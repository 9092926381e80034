"""The picture of a table's samples in a run's folder."""

import math
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from genfast.evaluation import plots
from genfast.evaluation.lines import printable
from genfast.evaluation.row_sets import MeasuredColumn

from .schema import Schema

_MOST_COLUMNS, _MOST_ROWS = 16, 50_000


def columns(samples: Any, data: pd.DataFrame, schema: Schema | None, show_real: bool) -> Figure:
    """The distributions of the first columns. An old model has no schema."""
    schema = schema or Schema.of(data)[0]
    some = data.sample(min(len(data), _MOST_ROWS), random_state=0)
    sets = [schema.encode(rows) for rows in (samples, some)]
    shown = [(p, c) for p, c in enumerate(schema.columns) if not c.is_invented][:_MOST_COLUMNS]
    across = min(4, len(shown))
    down = math.ceil(len(shown) / across)
    with plots.style():
        figure = Figure(figsize=(3.2 * max(2, across), 2.4 * down + 0.4))
        for turn, (place, column) in enumerate(shown):
            axes = figure.add_subplot(down, across, turn + 1, title=printable(column.name, 30))
            about = MeasuredColumn(column.name, column.kind, column.show)
            ours, real = (cells[:, place] for cells in sets)
            real = real if show_real else plots.without_rare(about, ours, real)
            plots.draw_column(axes, about, [ours, real])
        figure.suptitle("The data in blue, and samples in orange")
    return figure
