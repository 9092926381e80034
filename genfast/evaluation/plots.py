"""The pictures on a report's page, as SVG or PNG files."""

import contextlib
import functools
import io
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from genfast.io import images

from .lines import printable
from .row_sets import Array, MeasuredColumn

_SAMPLES, _HELD_OUT = "#d95f02", "#8fb3d4"
_MOST_BARS, _BINS, _PAIR_BINS, _LONGEST_LABEL = 12, 30, 10, 16
_LEAST_ROWS = 5  # that share a real value before a picture shows it
_STYLE = {
    # Users' text is no formula.
    "text.parse_math": False,
    # The browser sets the text, because it has fonts for all scripts.
    "svg.fonttype": "none",
    "svg.hashsalt": "genfast",
    "font.size": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
}


class _Groups(NamedTuple):
    codes: list[Array]  # for each set, the bin of each cell
    labels: list[str]


@contextlib.contextmanager
def style() -> Iterator[None]:
    """Pictures are drawn within this."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def without_rare(about: MeasuredColumn, samples: Array, real: Array) -> Array:
    """The real cells, less what a label or an axis would tell of just a few rows.

    Rare categories become -1, which has no name, and the outermost amounts move inwards. What the
    samples hold is known anyway.
    """
    filled = np.sort(real[~np.isnan(real)])
    if about.is_category:
        values, counts = np.unique(filled, return_counts=True)
        rare = np.setdiff1d(values[counts < _LEAST_ROWS], samples)
        return np.where(np.isin(real, rare), -1, real)
    known = np.append(samples[~np.isnan(samples)], filled[_LEAST_ROWS - 1 : 1 - _LEAST_ROWS])
    return real.clip(known.min(), known.max()) if len(known) else np.full_like(real, np.nan)


def column(about: MeasuredColumn, sets: Sequence[Array]) -> bytes:
    figure = Figure(figsize=(3.4, 2.3))
    draw_column(figure.subplots(), about, sets)
    return _svg(figure)


def draw_column(axes: Axes, about: MeasuredColumn, sets: Sequence[Array]) -> None:
    """The samples' distribution over that of real rows."""
    filled = [cells[~np.isnan(cells)] for cells in sets]
    if about.is_category or len(np.unique(np.concatenate(filled))) <= _MOST_BARS:
        codes, labels = _grouped(about, sets, _MOST_BARS)
        ours, theirs = (np.bincount(c, minlength=len(labels)) * 100 / len(c) for c in codes)
        places = np.arange(len(labels))
        axes.barh(places, theirs, 0.8, color=_HELD_OUT)
        axes.barh(places, ours, 0.35, color=_SAMPLES)
        axes.set_yticks(places, labels)
        axes.set(xlabel="% of rows", ylim=(len(labels) - 0.5, -0.5))
        return
    edges = _histograms(axes, sets)
    if about.kind in ("date", "duration"):
        ticks = edges[0] + np.ptp(edges) * np.array([0.2, 0.8])
        axes.set_xticks(ticks, [printable(about.show(tick), 19) for tick in ticks.round()])
    if any(empty := [np.isnan(cells).mean() for cells in sets]):
        axes.set_xlabel("empty: {:.1%} of samples, {:.1%} of real rows".format(*empty))


def pair(about: Sequence[MeasuredColumn], sets: Sequence[Array]) -> bytes:
    """The joint shares of two columns, in the samples and in the held-out rows."""
    down, across = (
        _grouped(each, [cells[:, place] for cells in sets], _PAIR_BINS)
        for place, each in enumerate(about)
    )
    shares = np.zeros((2, len(down.labels), len(across.labels)))
    for joint, rows, columns in zip(shares, down.codes, across.codes, strict=True):
        np.add.at(joint, (rows, columns), 1 / len(rows))
    figure = Figure(figsize=(5.4, 3.2))
    panels = figure.subplots(1, 2, sharey=True)
    # The square root keeps rare combinations in sight.
    for axes, joint, title in zip(panels, np.sqrt(shares), ("samples", "held-out"), strict=True):
        axes.pcolormesh(joint, cmap="Purples", vmin=0, vmax=np.sqrt(shares.max()))
        middles = np.arange(len(across.labels)) + 0.5
        axes.set_xticks(middles, across.labels, rotation=50, ha="right", rotation_mode="anchor")
        axes.set(title=title, xlabel=printable(about[1].name, 24))
    panels[0].set_yticks(np.arange(len(down.labels)) + 0.5, down.labels)
    panels[0].set_ylabel(printable(about[0].name, 24))
    return _svg(figure)


def distances(sets: Sequence[Array]) -> bytes:
    figure = Figure(figsize=(5.4, 2.4))
    axes = figure.subplots(subplot_kw={"xlabel": "distance to the nearest training row"})
    axes.set_xlim(left=min(0, _histograms(axes, sets)[0]))
    return _svg(figure)


def image_rows(rows: Sequence[Array]) -> bytes:
    """A PNG file with each array of images as one row."""
    border = [(0, 0), (1, 1), (1, 1), (0, 0)]
    framed = (np.pad(row, border, constant_values=255) for row in rows)
    return images.as_png(np.vstack([np.hstack(list(row)) for row in framed]))


def _histograms(axes: Axes, sets: Sequence[Array]) -> Array:
    """Draws them, and gives the edges. The outermost bins also hold the cells beyond them."""
    filled = [cells[~np.isnan(cells)] for cells in sets]
    pooled = np.concatenate(filled)
    low, high = np.quantile(pooled, [0.002, 0.998], method="nearest")
    steps = np.diff(np.unique(pooled))
    # Each bin has equally many of the values that the column can take.
    step = max(steps.min(), (high - low) / 1e6) if len(steps) else 1
    width = step * max(1, np.ceil((high - low) / step / _BINS))
    edges = low - step / 2 + width * np.arange((high - low + step / 2) // width + 2)
    ours, theirs = (
        np.histogram(values.clip(low, high), edges)[0] * 100 / len(cells)
        for values, cells in zip(filled, sets, strict=True)
    )
    axes.stairs(theirs, edges, fill=True, color=_HELD_OUT)
    axes.stairs(ours, edges, color=_SAMPLES, linewidth=1.5)
    axes.set_ylabel("% of rows")
    axes.locator_params(nbins=5)
    return edges


def _grouped(about: MeasuredColumn, sets: Sequence[Array], most: int) -> _Groups:
    pooled, show = np.concatenate(sets), functools.partial(_label, about)
    is_empty = np.isnan(pooled)
    values, counts = np.unique(pooled[~is_empty], return_counts=True)
    if about.is_category:
        order = np.argsort(-counts, kind="stable")
        ranks = np.append(np.argsort(order).clip(max=most - 1), 0)
        codes, labels = ranks[values.searchsorted(pooled)], [*map(show, values[order[:most]])]
        if len(values) > most:
            labels[-1] = "(all others)"
    elif len(values) <= most:
        codes, labels = values.searchsorted(pooled), [*map(show, values)]
    else:
        tops = np.unique(
            np.quantile(pooled[~is_empty], np.arange(1, most + 1) / most, method="lower")
        )
        codes, labels = tops.searchsorted(pooled), [f"≤ {show(top)}" for top in tops]
    codes[is_empty] = len(labels)
    if is_empty.any():
        labels.append("(empty)")
    return _Groups(np.split(codes, [len(sets[0])]), labels)


def _label(about: MeasuredColumn, cell: float) -> str:
    text = "(new or rare)" if about.is_category and cell < 0 else about.show(cell)
    is_long = about.kind == "number" and len(text) > _LONGEST_LABEL
    return f"{cell:.6g}" if is_long else printable(text, _LONGEST_LABEL)


def _svg(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()
