"""Pictures of a fitted model."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from .model import GEN

Array = NDArray[Any]

_POINTS = 5000
_TILES = 10  # images along a side
_CONTOUR_CELLS = 300
_COLOURS = "tab:blue", "tab:orange"
_TERMS = {"ball_loss": "Ball: λR² + hinge", "matching": "Feature matching", "hinge": "Hinge"}


def losses(history: dict[str, Array]) -> Figure:
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    for axes, (term, title) in zip(figure.subplots(1, 3), _TERMS.items(), strict=True):
        values = history[term]
        axes.plot(values, linewidth=0.4, alpha=0.4)
        if window := len(values) // 50:
            smooth = np.convolve(values, np.full(window, 1 / window), "valid")
            axes.plot(np.arange(len(smooth)) + window / 2, smooth, color=_COLOURS[0])
        axes.set(title=title, xlabel="ball step" if term == "ball_loss" else "generator step")
        if term == "matching":
            # The unbiased estimate ends up around zero, on both sides.
            axes.set_yscale("symlog", linthresh=1e-3)
    return figure


def samples_beside_data(model: GEN, data: Array) -> Figure:
    """Histograms in 1-D, the ball's contour in 2-D; else principal components, and any images."""
    chosen = np.random.default_rng(0).permutation(len(data))[:_POINTS]
    pair = [
        np.asarray(rows, np.float64).reshape(len(rows), -1)
        for rows in (data[chosen], model.sample(max(len(chosen), 1000), seed=0))
    ]
    dims, layout = pair[0].shape[1], _image_layout(data.shape[1:])
    figure = Figure(figsize=(11, 9 if layout else 5.5), layout="constrained")
    panels = figure.subplots(
        2 if layout else 1, 2, sharex="row", sharey="row", squeeze=False,
        height_ratios=[5, 3] if layout else None,
    )  # fmt: skip
    if layout:
        _images(panels[0], pair, *layout)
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


def _image_layout(shape: tuple[int, ...]) -> tuple[tuple[int, ...], int] | None:
    """An image's shape and the place of its channels, if rows of this shape could be images."""
    if len(shape) == 1 and shape[0] >= 64 and math.isqrt(shape[0]) ** 2 == shape[0]:
        shape = (math.isqrt(shape[0]),) * 2
    if len(shape) == 2:
        shape = (*shape, 1)
    for channels in (2, 0) if len(shape) == 3 else ():
        if shape[channels] in (1, 3, 4) and min(np.delete(shape, channels)) >= 4:
            return shape, channels
    return None


def _images(
    panels: Sequence[Axes], pair: list[Array], shape: tuple[int, ...], channels: int
) -> None:
    low, span = pair[0].min(), np.ptp(pair[0]) or 1
    for axes, rows in zip(panels, pair, strict=True):
        images = np.moveaxis(rows[: _TILES**2].reshape(-1, *shape), channels + 1, -1)
        images = ((images - low) / span).clip(0, 1)
        tiles = np.pad(images, [(0, _TILES**2 - len(images)), (1, 1), (1, 1), (0, 0)])
        bands = [np.hstack(list(band)) for band in np.split(tiles, _TILES)]
        axes.imshow(np.vstack(bands), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        axes.set_axis_off()
