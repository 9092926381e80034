"""The chart of the headline ratios, and the map of sizes."""

import itertools
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from .contenders import FASTEST
from .operations import HEADLINE_SHAPES, SHARES_OUTSIDE
from .results import Result
from .size_map import DIMS, OUTPUTS, ROWS, Grid, Panel
from .workloads import HINGE, LOSSES, Workload

_BARS = ("a tenth", "#14508c"), ("half", "#4f93cc"), ("all", "#aacbe8")
_STRONGEST_COLOUR = 8  # the ratio, or its inverse


def chart(results: dict[str, Result], machine: str) -> Figure:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    panels = figure.subplots(1, len(LOSSES), sharex=True, sharey=True)
    for axes, operation in zip(panels, LOSSES, strict=True):
        for place, (outside, (label, colour)) in enumerate(zip(SHARES_OUTSIDE, _BARS, strict=True)):
            found = (results.get(str(Workload(operation, *s, outside))) for s in HEADLINE_SHAPES)
            ratios = [(result and result.ratio(FASTEST)) or np.nan for result in found]
            places = np.arange(len(ratios)) + 0.27 * (place - 1)
            bars = axes.barh(places, ratios, 0.25, color=colour, label=f"{label} outside")
            labels = [f"{ratio:.{1 if ratio >= 2 else 2}f}×" for ratio in ratios]
            axes.bar_label(bars, labels, padding=4, fontsize=9)
        if operation == HINGE:
            targets = [target for target, _ in HEADLINE_SHAPES.values()]
            axes.plot(targets, np.arange(len(targets)) - 0.45, "kv", label="target")
        axes.axvline(1, color="grey", linewidth=0.8, zorder=0)
        axes.set_title(operation, family="monospace")
        axes.set_xlabel("times faster than the fastest PyTorch")
        axes.margins(x=0.12)
        axes.spines[["top", "right"]].set_visible(False)
    shapes = [f"{rows} × {dims}\nD = {count}" for rows, dims, count in HEADLINE_SHAPES]
    panels[0].set_yticks(range(len(shapes)), shapes)
    panels[0].set_ylim(len(shapes) - 0.5, -0.6)
    panels[1].legend(*panels[0].get_legend_handles_labels(), loc="lower right", frameon=False)
    figure.suptitle(f"Forward and backward. {machine}", fontsize=9)
    return figure


def size_map(grids: dict[Panel, Grid], machine: str) -> Figure:
    height = -(-len(grids) // 2)
    figure = Figure(figsize=(14, 1.2 + 3.1 * height), layout="constrained")
    panels = [figure.add_subplot(height, 2, number + 1) for number in range(len(grids))]
    images = [_heat_map(axes, *item) for axes, item in zip(panels, grids.items(), strict=True)]
    ticks = [2.0**power for power in range(-3, 4)]
    bar = figure.colorbar(images[0], ax=panels, location="bottom", shrink=0.4, aspect=40, pad=0.02)
    bar.set_ticks(ticks, labels=[f"{tick:g}×" for tick in ticks])
    bar.minorticks_off()
    bar.set_label("genfast's speed over eager PyTorch's: red is slower, and blue is faster")
    figure.suptitle(machine, fontsize=10)
    return figure


def _heat_map(axes: Any, panel: Panel, grid: Grid) -> Any:
    norm = LogNorm(1 / _STRONGEST_COLOUR, _STRONGEST_COLOUR)
    image = axes.imshow(grid, cmap="RdBu", norm=norm, aspect="auto")
    for (row, column), ratio in np.ndenumerate(np.array(grid)):
        text = f"{ratio:.{0 if ratio >= 9.95 else 1 if ratio >= 0.995 else 2}f}"
        colour = "white" if ratio < 0.3 or ratio > 3.3 else "black"
        axes.text(column, row, text, ha="center", va="center", fontsize=9, color=colour)
    labels = [str(outputs) for _, outputs in itertools.product(DIMS, OUTPUTS)]
    axes.set_xticks(range(len(labels)), labels, fontsize=8)
    axes.set_yticks(range(len(ROWS)), [str(rows) for rows in ROWS], fontsize=9)
    axes.set(xlabel=panel.outputs, ylabel="rows")
    starts = np.arange(len(DIMS)) * len(OUTPUTS) - 0.5
    for start in starts[1:]:
        axes.axvline(start, color="white", linewidth=4)
    top = axes.secondary_xaxis("top")
    top.set_ticks(starts + len(OUTPUTS) / 2, [f"{dims} columns" for dims in DIMS], fontsize=9)
    top.tick_params(length=0)
    axes.set_title(panel.title, fontweight="bold", fontsize=11)
    return image
