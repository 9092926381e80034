"""Fits GEN with default settings to each synthetic data set, over five seeds.

python -m benchmarks.quality FOLDER
"""

import statistics
import sys
import time
from dataclasses import replace
from pathlib import Path

import genfast
from benchmarks.harness.tables import markdown, verdict
from genfast.cli import plots

from .synthetic import PROBLEMS, Figure

_ROWS = 10_000
_SEEDS = range(5)
_MOST_SECONDS = 60


def measure(name: str, seed: int, folder: Path) -> list[Figure]:
    make, judge = PROBLEMS[name]
    data, started = make(_ROWS, seed), time.perf_counter()
    model = genfast.GEN(seed=seed).fit(data)
    seconds = Figure("seconds to fit", time.perf_counter() - started, _MOST_SECONDS)
    if seed == _SEEDS[0]:
        plots.samples_beside_data(model, data).savefig(folder / f"{make.__name__}.png")
    return [*judge(data, model.sample(_ROWS, seed=seed)), seconds]


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    lines = []
    for name in PROBLEMS:
        print(f"Fitting the {name}", file=sys.stderr)
        for figures in zip(*(measure(name, seed, folder) for seed in _SEEDS), strict=True):
            values = [figure.value for figure in figures]
            median = replace(figures[0], value=statistics.median(values))
            bound = f"{'≥' if median.higher_is_better else '≤'} {median.target:g}"
            lines.append(
                {
                    "data": name,
                    "measure": median.name,
                    "median": f"{median.value:.3g}",
                    "range": f"{min(values):.3g} to {max(values):.3g}",
                    "target": verdict(bound, median.met),
                }
            )
    (folder / "quality.md").write_text(markdown(lines) + "\n", encoding="utf-8")
    print(markdown(lines))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
