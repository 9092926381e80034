"""The pictures of benchmarks.quality.sign_accuracy."""

import math
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from sklearn.svm import LinearSVC

from genfast.sklearn import SignProjection

from .labelled_data import Split

_PLANES, _POINTS, _GRID = 64, 1000, 400
_COLOURS = ListedColormap([f"C{i}" for i in range(10)])


def regions(sets: dict[str, Split], schemes: dict[str, dict[str, Any]]) -> Figure:
    """For 2-D data: each scheme's planes, and the classes that a linear SVM predicts with them."""
    figure = Figure(figsize=(3 * len(schemes), 3.2 * len(sets)), layout="constrained")
    panels = figure.subplots(len(sets), len(schemes), squeeze=False)
    for row, (name, data) in zip(panels, sets.items(), strict=True):
        reach = 1.1 * float(np.abs(data.x).max())
        ticks = np.linspace(-reach, reach, _GRID, dtype=np.float32)
        grid, classes = np.stack(np.meshgrid(ticks, ticks), -1).reshape(-1, 2), np.unique(data.y)
        colours: dict[str, Any] = {"cmap": _COLOURS, "vmin": -0.5, "vmax": 9.5}
        for axes, (scheme, settings) in zip(row, schemes.items(), strict=True):
            planes = SignProjection(n_planes=_PLANES, random_state=0, **settings)
            svm = LinearSVC(random_state=0).fit(planes.fit_transform(data.x, data.y), data.y)
            predicted = classes.searchsorted(svm.predict(planes.transform(grid)))
            axes.pcolormesh(ticks, ticks, predicted.reshape(_GRID, _GRID), alpha=0.25, **colours)
            for normal, offset in zip(planes.normals_, planes.offsets_, strict=True):
                nearest = -offset * normal
                along = np.array([-normal[1], normal[0]])
                axes.axline(tuple(nearest), tuple(nearest + along), color="0.3", lw=0.4, alpha=0.6)
            x, y = data.held_out_x[:_POINTS], data.held_out_y[:_POINTS]
            axes.scatter(*x.T, c=classes.searchsorted(y), s=3, zorder=3, **colours)
            accuracy = svm.score(planes.transform(data.held_out_x), data.held_out_y)
            axes.set_title(f"{scheme}, {len(planes.normals_)} planes: {accuracy:.3f}", fontsize=10)
            axes.set(xlim=(-reach, reach), ylim=(-reach, reach), xticks=[], yticks=[], aspect=1)
        row[0].set_ylabel(name)
    return figure


def curves(records: list[dict[str, Any]]) -> Figure:
    """Accuracy against the number of planes, a panel for each data set."""
    names, schemes = (list(dict.fromkeys(r[key] for r in records)) for key in ("data", "scheme"))
    rows = math.ceil(len(names) / 3)
    figure = Figure(figsize=(12, 0.6 + 2.8 * rows), layout="constrained")
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, 3, place, title=name, xscale="log")
        mine = [r for r in records if r["data"] == name]
        for scheme, classifier in dict.fromkeys((r["scheme"], r["classifier"]) for r in mine):
            line = [r for r in mine if (r["scheme"], r["classifier"]) == (scheme, classifier)]
            style: dict[str, Any] = {
                "color": f"C{schemes.index(scheme)}",
                "linestyle": "-" if classifier == "SVM" else ":",
                "label": f"{scheme}, {classifier}" if place == 1 else None,
            }
            if scheme == "raw":
                axes.axhline(line[0]["accuracy"], **style)
            else:
                axes.plot(
                    *([r[k] for r in line] for k in ("budget", "accuracy")), marker=".", **style
                )
        budgets = sorted({r["budget"] for r in mine} - {0})
        axes.set_xticks(budgets, map(str, budgets))
        axes.minorticks_off()
    figure.legend(loc="outside upper center", ncols=len(schemes))
    figure.supxlabel("planes, at most")
    figure.supylabel("held-out accuracy")
    return figure
