import time
from pathlib import Path
from typing import Literal

import numpy as np
import torch
import typer
from matplotlib.figure import Figure

import genfast
from benchmarks.paper.output import report, sheets
from genfast.io import arrays
from genfast.io.atomic import replacing

from .dp_merf import dp_merf

COUNT, DELTA = 20_000, 1e-5
Method = Literal["genfast", "DP-MERF"]

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.command()
def fit(
    folder: Path, training: Path, epsilon: float, method: Method = "genfast", seed: int = 0
) -> None:
    """Trains on an .npz file's bytes `x` and labels `y`, and leaves labelled samples in FOLDER."""
    images, labels = (arrays.read(training, key) for key in "xy")
    wall, cpu = time.perf_counter(), time.process_time()
    if method == "genfast":
        model = genfast.GEN(epsilon=epsilon, delta=DELTA, seed=seed).fit(images, labels)
        x, y = model.sample(COUNT, seed=0, return_labels=True)
    else:
        torch.manual_seed(seed)
        draw = dp_merf(torch.tensor(images) / 255, torch.tensor(labels).long(), epsilon, DELTA)
        y = np.arange(COUNT) % (int(labels.max()) + 1)
        x = (255 * draw(torch.tensor(y))).round().byte().numpy()
    seconds = time.perf_counter() - wall, time.process_time() - cpu
    with replacing(folder / f"{method}-{epsilon:g}-{seed}.npz") as file:
        np.savez(file, x=x, y=y, method=method, epsilon=epsilon, seconds=seconds)


@app.command()
def score(folder: Path, training: Path, test: Path) -> None:
    """Trains the classifier of `genfast.evaluate` on each set of samples in FOLDER."""
    from genfast.evaluation.classifier import accuracy

    train, held_out = ([arrays.read(file, key) for key in "xy"] for file in (training, test))
    runs = [dict(np.load(file)) for file in sorted(folder.glob("*-*-*.npz"))]
    runs.sort(key=lambda run: (run["method"] != "genfast", run["epsilon"]))
    real, lines, shown = accuracy(train, held_out, COUNT, 0), [], {}
    figure = Figure(figsize=(5.6, 3.6), layout="constrained")
    axes = figure.add_subplot(
        xscale="log", xlabel="ε (lower is more private)", ylabel="accuracy, %"
    )
    axes.axhline(100 * real, color="grey", linestyle="--", label="real images")
    for method in dict.fromkeys(str(run["method"]) for run in runs):
        own = [run for run in runs if run["method"] == method]
        scores = [100 * accuracy([run["x"], run["y"]], held_out, COUNT, 0) for run in own]
        axes.plot([run["epsilon"] for run in own], scores, "o-", label=method, markersize=4)
        for run, found in zip(own, scores, strict=True):
            line = {"method": method, "ε": f"{run['epsilon']:g}", "accuracy": f"{found:.1f}%"}
            lines.append(line | {"CPU seconds": f"{run['seconds'][1]:.0f}"})
            shown[f"{method}, ε = {run['epsilon']:g}"] = run["x"]
    epsilons = sorted({float(run["epsilon"]) for run in runs})
    axes.set_xticks(epsilons, [f"{each:g}" for each in epsilons])
    axes.minorticks_off()
    axes.legend()
    axes.grid(alpha=0.3)
    report(
        folder, "private", [*lines, {"method": "real images", "accuracy": f"{real:.1%}"}], figure
    )
    ends = {title: rows for title, rows in shown.items() if title.endswith("ε = 1")}
    sheets(ends or shown).savefig(folder / "private-samples.png")


if __name__ == "__main__":
    app(prog_name="python -m benchmarks.private")
