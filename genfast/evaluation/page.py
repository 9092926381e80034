"""A report as one HTML page."""

import base64
import itertools
from collections.abc import Sequence
from importlib import resources

import jinja2

from genfast._utils.version import __version__

from . import lines, plots
from .scores import Details, Scores

_MOST_COLUMNS, _MOST_PAIRS, _MOST_LINES, _MOST_RULES = 24, 4, 10, 1000


def as_html(samples: Scores, held_out: Scores, notes: Sequence[str], details: Details) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    template = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    places = {column.name: place for place, column in enumerate(details.columns)}
    columns, pairs = [], []
    with plots.style():
        for name in itertools.islice(samples.columns, _MOST_COLUMNS):
            cells = [each[:, places[name]] for each in details.cells]
            picture = plots.column(details.columns[places[name]], cells)
            columns.append((lines.printable(name), picture))
        for names in itertools.islice(samples.pairs, _MOST_PAIRS):
            both = [places[name] for name in names]
            cells = [each[:, both] for each in details.cells]
            picture = plots.pair([details.columns[place] for place in both], cells)
            pairs.append((lines.pair_name(names), picture))
        distances = plots.distances(details.distances) if details.distances else None
    images = {"The closest samples": details.closest_images, "Random ones": details.random_images}
    return environment.from_string(template).render(
        summary=details.summary,
        overview=lines.overview(samples, held_out, details),
        notes=notes,
        no_guarantee=lines.NO_GUARANTEE,
        sections=[*lines.sections(samples, held_out, _MOST_LINES, _MOST_RULES)],
        columns=columns,
        column_count=len(samples.columns),
        pairs=pairs,
        distances=distances,
        images=[(title, plots.image_rows(rows)) for title, rows in images.items() if rows],
        version=__version__,
    )
