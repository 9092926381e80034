"""A report as one HTML page."""

import base64
import itertools
from collections.abc import Hashable, Sequence
from importlib import resources

import jinja2
import numpy as np

from genfast._utils.version import __version__

from . import lines, plots
from .row_sets import Array, MeasuredColumn
from .scores import Details, Scores

_MOST_COLUMNS, _MOST_PAIRS, _MOST_LINES, _MOST_RULES = 24, 4, 10, 1000


def as_html(
    samples: Scores, held_out: Scores, notes: Sequence[str], details: Details, show_real: bool
) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    template = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    shown = _shown(details, show_real)
    columns, pairs = [], []
    with plots.style():
        for name in itertools.islice((n for n in samples.columns if n in shown), _MOST_COLUMNS):
            columns.append((lines.printable(name), plots.column(*shown[name])))
        for names in itertools.islice(
            (p for p in samples.pairs if shown.keys() >= {*p}), _MOST_PAIRS
        ):
            about, sets = zip(*(shown[name] for name in names), strict=True)
            cells = [np.column_stack(both) for both in zip(*sets, strict=True)]
            pairs.append((lines.pair_name(names), plots.pair(about, cells)))
        distances = plots.distances(details.distances) if details.distances else None
    images = {"The closest samples": details.closest_images, "Random ones": details.random_images}
    if not show_real:
        images = {"Samples that are no near copies": details.new_images}
    return environment.from_string(template).render(
        summary=details.summary,
        overview=lines.overview(samples, held_out, details),
        alerts=details.alerts,
        notes=lines.remarks(notes, details),
        show_real=show_real,
        no_guarantee=lines.NO_GUARANTEE,
        sections=[*lines.sections(samples, held_out, details, _MOST_LINES, _MOST_RULES)],
        columns=columns,
        column_count=len(samples.columns),
        pairs=pairs,
        distances=distances,
        images=[(title, plots.image_rows(rows)) for title, rows in images.items() if rows],
        version=__version__,
    )


def _shown(details: Details, show_real: bool) -> dict[Hashable, tuple[MeasuredColumn, list[Array]]]:
    """The columns that may be plotted, each with its cells in the samples and in real rows."""
    shown = {}
    for place, column in enumerate(details.columns):
        samples, real = (cells[:, place] for cells in details.cells)
        if show_real:
            shown[column.name] = column, [samples, real]
        elif not column.may_identify:
            shown[column.name] = column, [samples, plots.without_rare(column, samples, real)]
    return shown
