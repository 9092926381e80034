"""Pictures of a fitted model."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from genfast.data import is_frame
from genfast.evaluation import plots as report_plots
from genfast.evaluation.datasets import Column
from genfast.evaluation.lines import printable
from genfast.gen.model import GEN
from genfast.io import images
from genfast.io.image_layout import as_pixels, image_layout

Array = NDArray[Any]

_POINTS, _MOST_NUMBERS = 5000, 1 << 23
_TILES = 10  # images along a side
_CONTOUR_CELLS = 300
_COLOURS = "tab:blue", "tab:orange"
_MOST_COLUMNS = 16
_TITLES = {"ball_loss": "Ball: λR² + hinge", "matching": "Feature matching"}
_TITLES |= {"likelihood": "Negative log-likelihood"}
_TERMS = "reconstruction", "ball_loss", "likelihood", "matching", "hinge"


def losses(history: dict[str, Array]) -> Figure:
    terms = {term: _TITLES.get(term, term.title()) for term in _TERMS if term in history}
    figure = Figure(figsize=(4 * len(terms), 3.6), layout="constrained")
    for axes, (term, title) in zip(figure.subplots(1, len(terms)), terms.items(), strict=True):
        values = history[term]
        axes.plot(values, linewidth=0.4, alpha=0.4)
        if window := len(values) // 50:
            smooth = np.convolve(values, np.full(window, 1 / window), "valid")
            axes.plot(np.arange(len(smooth)) + window / 2, smooth, color=_COLOURS[0])
        axes.set(title=title, xlabel="step")
        if term == "matching":
            # The unbiased estimate ends up around zero, on both sides.
            axes.set_yscale("symlog", linthresh=1e-3)
    return figure


def samples_beside_data(model: GEN, data: Any) -> Figure:
    """Histograms in 1-D, the ball's contour in 2-D; else principal components, and any images."""
    if is_frame(data):
        return _columns(data, model)
    most = max(_TILES**2, min(_POINTS, _MOST_NUMBERS // math.prod(data.shape[1:])))
    chosen = np.random.default_rng(0).choice(len(data), min(len(data), most), replace=False)
    sets = data[chosen], model.sample(max(len(chosen), min(most, 1000)), seed=0)
    pair = [np.asarray(rows, np.float64).reshape(len(rows), -1) for rows in sets]
    dims, layout = pair[0].shape[1], image_layout(data.shape[1:])
    figure = Figure(figsize=(11, 9 if layout else 5.5), layout="constrained")
    panels = figure.subplots(
        2 if layout else 1, 2, sharex="row", sharey="row", squeeze=False,
        height_ratios=[5, 3] if layout else None,
    )  # fmt: skip
    if layout:
        _images(panels[0], pair, data.shape[1:])
    if dims == 1:
        _histograms(panels[-1], pair)
    elif dims == 2:
        _points(panels[-1], pair)
        _contour(panels[-1], pair, model)
    else:
        _principal_components(panels[-1], pair)
    panels[0, 0].set_title("Data")
    panels[0, 1].set_title("Samples")
    return figure


def _histograms(panels: Sequence[Axes], pair: list[Array]) -> None:
    edges = np.linspace(min(map(np.min, pair)), max(map(np.max, pair)), 81).tolist()
    for axes, rows, colour in zip(panels, pair, _COLOURS, strict=True):
        axes.hist(rows[:, 0], edges, weights=np.full(len(rows), 1 / len(rows)), color=colour)
    panels[0].set_ylabel("share of rows")


def _points(panels: Sequence[Axes], pair: list[Array]) -> None:
    for axes, rows, colour in zip(panels, pair, _COLOURS, strict=True):
        axes.scatter(rows[:, 0], rows[:, 1], s=4, color=colour, alpha=0.5, linewidths=0)


def _contour(panels: Sequence[Axes], pair: list[Array], model: GEN) -> None:
    low, high = pair[0].min(0), pair[0].max(0)
    margin = np.where(high > low, (high - low) / 8, 1)
    across, up = np.meshgrid(*np.linspace(low - margin, high + margin, _CONTOUR_CELLS).T)
    scores = model.score(np.column_stack([across.ravel(), up.ravel()])).reshape(across.shape)
    for axes in panels:
        axes.contour(across, up, scores, [0], colors="black", linewidths=0.8)
    panels[0].plot([], color="black", linewidth=0.8, label="the ball's surface")
    panels[0].legend(loc="upper right")


def _principal_components(panels: Sequence[Axes], pair: list[Array]) -> None:
    mean, spread = pair[0].mean(0), np.ptp(pair[0], axis=0)
    standard = [(rows - mean) / np.where(spread > 0, spread, 1) for rows in pair]
    components = np.linalg.svd(standard[0][:500], full_matrices=False)[2][:2]
    _points(panels, [rows @ components.T for rows in standard])
    for axes in panels:
        axes.set_xlabel("the data's first principal component")
    panels[0].set_ylabel("second")


def _images(panels: Sequence[Axes], pair: list[Array], shape: tuple[int, ...]) -> None:
    for axes, rows in zip(panels, pair, strict=True):
        tiles = rows[: _TILES**2].reshape(-1, *shape)
        pixels = as_pixels(tiles, pair[0].min(), pair[0].max())
        axes.imshow(images.grid(pixels), cmap="gray", vmin=0, vmax=255, interpolation="nearest")
        axes.set_axis_off()


def _columns(data: Any, model: GEN) -> Figure:
    """A table's first columns."""
    from genfast.data.tabular.schema import Schema  # other runs need no pandas

    schema = getattr(model._require_fitted().recipe, "schema", None) or Schema.of(data)[0]
    some = data.sample(min(len(data), 10 * _POINTS), random_state=0)
    sets = [schema.encode(rows) for rows in (model.sample(_POINTS, seed=0), some)]
    shown = [(p, c) for p, c in enumerate(schema.columns) if not c.is_invented][:_MOST_COLUMNS]
    across = min(4, len(shown))
    down = math.ceil(len(shown) / across)
    with report_plots.style():
        figure = Figure(figsize=(3.2 * max(2, across), 2.4 * down + 0.4))
        for turn, (place, column) in enumerate(shown):
            axes = figure.add_subplot(down, across, turn + 1, title=printable(column.name, 30))
            about = Column(column.name, column.kind, column.show)
            report_plots.draw_column(axes, about, [cells[:, place] for cells in sets])
        figure.suptitle("The data in blue, and samples in orange")
    return figure
