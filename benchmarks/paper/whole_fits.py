"""Whole fits on the fused kernels, and on the reference back end, which is plain PyTorch."""

from pathlib import Path

import genfast
from benchmarks.quality import synthetic
from genfast.cli import formats
from genfast.tables.files.csv_values import for_training

from .fits import timed_fit
from .output import report

_BACKENDS = {"fused": "cpu", "plain PyTorch": "reference"}


def speed(folder: Path, data: list[Path]) -> None:
    """The seconds that a default fit takes on the 2-D mixture, and on each of DATA."""
    sets = {"2-D mixture": synthetic.mixture_2d(10_000, 0)}
    for path in data:
        rows = formats.read(path)[0]
        sets[path.name] = for_training(rows) if formats.is_table(path) else rows
    lines = []
    for name, rows in sets.items():
        seconds = {}
        for title, backend in _BACKENDS.items():
            with genfast.backend(backend):
                seconds[title] = timed_fit(rows)[1]
        fused, plain = seconds.values()
        cells = {title: f"{value:.0f} s" for title, value in seconds.items()}
        lines.append({"data": name, **cells, "times faster": f"{plain / fused:.1f}×"})
    report(folder, "speed", lines)
