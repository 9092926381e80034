"""Error, time and memory of whole regression fits."""

import json
import re
import time
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from benchmarks.harness.machine import peak_bytes
from benchmarks.harness.tables import markdown, verdict
from genfast.io import arrays

from .regressors import CONTENDERS, Array, Contender, ours

_MOST_ERRORS = {"kin40k": 0.09, "pol": 0.13, "elevators": 0.37, "bike": 0.08}
_MOST_SECONDS, _COVERAGES = 60, (0.9, 0.99)


def measure(fit: Contender, X: Array, y: Array, new: Array, truth: Array) -> dict[str, Any]:
    found: dict[str, Any] = {}

    def job() -> list[Any]:
        started = time.perf_counter()
        mean, std = fit(X, y)(new)
        found["seconds"] = time.perf_counter() - started
        found["error"] = float(np.mean((mean - truth) ** 2) ** 0.5 / y.std())
        found["coverage"] = None if std is None else np.mean(abs(mean - truth) <= 1.96 * std)
        return []

    return {"MiB": (peak_bytes(job) or 0) / 2**20} | found


def regression(folder: Path, files: list[Path], only: str = "") -> None:
    """Fits each model whose name matches --only. A file has `x`, `y`, and a mask `test`."""
    folder.mkdir(parents=True, exist_ok=True)
    results = []
    for file in files:
        x, y, test = (arrays.read(file, key) for key in ("x", "y", "test"))
        parts = x[test == 0], y[test == 0].ravel(), x[test != 0], y[test != 0].ravel()
        for model in filter(re.compile(only).search, CONTENDERS):
            for setting, fit in CONTENDERS[model].items():
                about = {"data": file.stem, "model": model, "setting": setting}
                results.append(about | measure(fit, *parts))
                (folder / "regression.json").write_text(json.dumps(results), encoding="utf-8")
    print(markdown([_line(result) for result in results]))
    chart(results).savefig(folder / "regression.png")


def _line(result: dict[str, Any]) -> dict[str, str]:
    error, seconds, coverage = result["error"], result["seconds"], result["coverage"]
    line = {key: result[key] for key in ("data", "model", "setting")}
    line |= {"error": f"{error:.3f}", "seconds": f"{seconds:.1f}", "MiB": f"{result['MiB']:.0f}"}
    line["coverage"] = "" if coverage is None else f"{coverage:.3f}"
    if result["setting"] == "defaults" and (most := _MOST_ERRORS.get(result["data"])):
        met = error <= most and seconds <= _MOST_SECONDS
        met &= _COVERAGES[0] <= coverage <= _COVERAGES[1]
        line["target"] = verdict(f"≤ {most} in {_MOST_SECONDS} s", met)
    return line


def chart(results: list[dict[str, Any]]) -> Figure:
    names, models = (list(dict.fromkeys(r[key] for r in results)) for key in ("data", "model"))
    seconds = [result["seconds"] for result in results]
    figure = Figure(figsize=(max(7, 2.7 * len(names)), 3.6), layout="constrained")
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(1, len(names), place, title=name, xscale="log", yscale="log")
        for model, marker in zip(models, "os^Dv", strict=False):
            points = [r for r in results if (r["data"], r["model"]) == (name, model)]
            axes.plot(*([r[k] for r in points] for k in ("seconds", "error")), f"{marker}-")
        is_narrow = (limits := axes.get_ylim())[1] < 3 * limits[0]
        axes.yaxis.set_major_locator(
            LogLocator(subs=np.arange(1, 10, 0.2).tolist() if is_narrow else (1, 2, 5))
        )
        axes.set_xticks([0.1, 0.3, 1, 3, 10, 30, 100])
        axes.set_xlim(min(seconds) / 1.5, max(seconds) * 1.5)
        for axis in axes.xaxis, axes.yaxis:
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter(NullFormatter())
        axes.set(xlabel="seconds", ylabel="test error (lower is better)" * (place == 1))
        axes.grid(alpha=0.3)
    figure.legend(axes.lines, models, loc="outside lower center", ncols=len(models))
    return figure


def million(folder: Path, rows: int = 1_000_000) -> None:
    """Fits the defaults to a memory-mapped array of 20 columns: Friedman's first problem."""
    from sklearn.datasets import make_friedman1

    folder.mkdir(parents=True, exist_ok=True)
    x, y = make_friedman1(rows + 5000, 20, noise=1, random_state=0)
    np.save(file := folder / "rows.npy", x[:rows])
    new, mapped = x[rows:].copy(), np.load(file, mmap_mode="r")
    del x
    # Its pages count as the process's once they are read.
    mapped.sum()
    found = measure(ours, mapped, y[:rows], new, y[rows:])
    file.unlink()
    line = _line(found | {"data": f"{rows:,} × 20", "model": "genfast", "setting": "defaults"})
    met = verdict("≤ 300 s and 1,024 MiB", found["seconds"] <= 300 and found["MiB"] <= 1024)
    print(markdown([line | {"noise alone": f"{1 / y.std():.3f}", "target": met}]))
