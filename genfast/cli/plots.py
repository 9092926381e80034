"""Pictures of a fitted model."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from genfast.data import is_frame
from genfast.gen.model import GEN
from genfast.io import images
from genfast.io.image_layout import as_pixels, image_layout

Array = NDArray[Any]

_POINTS, _MOST_NUMBERS = 5000, 1 << 23
_TILES = 10  # images along a side
_CONTOUR_CELLS = 300
_COLOURS = "tab:blue", "tab:orange"
_TITLES = {
    "reconstruction": "Reconstruction",
    "ball_loss": "Ball: λR² + hinge",
    "likelihood": "Negative log-likelihood",
    "matching": "Feature matching",
    "hinge": "Hinge",
}


def losses(history: dict[str, Array]) -> Figure:
    """A panel for each loss that the fit took steps on."""
    terms = [term for term in _TITLES if np.isfinite(history.get(term, ())).any()]
    figure = Figure(figsize=(4 * max(1, len(terms)), 3.6), layout="constrained")
    if not terms:
        figure.text(0.5, 0.5, "The fit took no steps.", ha="center")
    for place, term in enumerate(terms, 1):
        axes = figure.add_subplot(1, len(terms), place, title=_TITLES[term], xlabel="step")
        values = history[term]
        axes.plot(values, linewidth=0.4, alpha=0.4)
        if window := len(values) // 50:
            smooth = np.convolve(values, np.full(window, 1 / window), "valid")
            axes.plot(np.arange(len(smooth)) + window / 2, smooth, color=_COLOURS[0])
        if term == "matching":
            # The unbiased estimate ends up around zero, on both sides.
            axes.set_yscale("symlog", linthresh=1e-3)
    return figure


def samples_beside_data(model: GEN, data: Any, show_real: bool = True) -> Figure:
    """Histograms in 1-D, the ball's contour in 2-D; else principal components, and any images.

    Unless it may `show_real` examples, it has only the samples, or a table's distributions.
    """
    if is_frame(data):
        from genfast.tables import plots

        schema = model._require_fitted().recipe.schema
        return plots.columns(model.sample(_POINTS, seed=0), data, schema, show_real)
    most = max(_TILES**2, min(_POINTS, _MOST_NUMBERS // math.prod(data.shape[1:])))
    chosen = np.random.default_rng(0).choice(len(data), min(len(data), most), replace=False)
    shown = {"Data": data[chosen]} if show_real else {}
    shown["Samples"] = model.sample(max(len(chosen), min(most, 1000)), seed=0)
    sets = [np.asarray(rows, np.float64).reshape(len(rows), -1) for rows in shown.values()]
    dims, layout = sets[0].shape[1], image_layout(data.shape[1:])
    figure = Figure(figsize=(5.5 * len(sets), 9 if layout else 5.5), layout="constrained")
    panels = figure.subplots(
        2 if layout else 1, len(sets), sharex="row", sharey="row", squeeze=False,
        height_ratios=[5, 3] if layout else None,
    )  # fmt: skip
    if layout:
        _images(panels[0], sets, data.shape[1:])
    if dims == 1:
        _histograms(panels[-1], sets)
    elif dims == 2:
        _points(panels[-1], sets)
        _contour(panels[-1], sets, model)
    else:
        _principal_components(panels[-1], sets)
    for axes, title in zip(panels[0], shown, strict=True):
        axes.set_title(title)
    return figure


def _histograms(panels: Sequence[Axes], sets: list[Array]) -> None:
    edges = np.histogram_bin_edges(np.concatenate(sets), 80).tolist()
    for axes, rows, colour in zip(panels, sets, _COLOURS[-len(sets) :], strict=True):
        axes.hist(rows[:, 0], edges, weights=np.full(len(rows), 1 / len(rows)), color=colour)
    panels[0].set_ylabel("share of rows")


def _points(panels: Sequence[Axes], sets: list[Array]) -> None:
    for axes, rows, colour in zip(panels, sets, _COLOURS[-len(sets) :], strict=True):
        axes.scatter(rows[:, 0], rows[:, 1], s=4, color=colour, alpha=0.5, linewidths=0)


def _contour(panels: Sequence[Axes], sets: list[Array], model: GEN) -> None:
    low, high = sets[0].min(0), sets[0].max(0)
    margin = np.where(high > low, (high - low) / 8, 1)
    across, up = np.meshgrid(*np.linspace(low - margin, high + margin, _CONTOUR_CELLS).T)
    scores = model.score(np.column_stack([across.ravel(), up.ravel()])).reshape(across.shape)
    for axes in panels:
        axes.contour(across, up, scores, [0], colors="black", linewidths=0.8)
    panels[0].plot([], color="black", linewidth=0.8, label="the ball's surface")
    panels[0].legend(loc="upper right")


def _principal_components(panels: Sequence[Axes], sets: list[Array]) -> None:
    mean, spread = sets[0].mean(0), np.ptp(sets[0], axis=0)
    standard = [(rows - mean) / np.where(spread > 0, spread, 1) for rows in sets]
    components = np.linalg.svd(standard[0][:500], full_matrices=False)[2][:2]
    _points(panels, [rows @ components.T for rows in standard])
    for axes in panels:
        axes.set_xlabel("first principal component")
    panels[0].set_ylabel("second")


def _images(panels: Sequence[Axes], sets: list[Array], shape: tuple[int, ...]) -> None:
    for axes, rows in zip(panels, sets, strict=True):
        tiles = rows[: _TILES**2].reshape(-1, *shape)
        pixels = as_pixels(tiles, sets[0].min(), sets[0].max())
        axes.imshow(images.grid(pixels), cmap="gray", vmin=0, vmax=255, interpolation="nearest")
        axes.set_axis_off()
