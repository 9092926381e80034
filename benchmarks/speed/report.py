"""The table and the chart of `make bench`."""

from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from benchmarks.harness.comparisons import Comparison
from benchmarks.harness.tables import markdown, verdict
from benchmarks.harness.turns import OURS, OURS_AVX2, Timing, Timings

from . import signs
from .hadamard import HADAMARD
from .migrations import MIGRATIONS
from .workloads import FEATURES, WORKLOADS, Workload

_PEERS = "eager", "compile", "KeOps"
_MOST_MIB = 256  # for the workloads that are too large for the peers


@dataclass(frozen=True)
class Row:
    workload: Workload
    timings: Timings  # of each contender's fastest formula

    @property
    def peers(self) -> list[str]:
        return [name for name in _PEERS if name in self.timings]

    def ratio(self, ours: str = OURS, peer: str | None = None) -> float:
        """How many times faster we are than `peer`, or than the fastest one."""
        theirs = min(self.timings[name].seconds for name in ([peer] if peer else self.peers))
        return theirs / self.timings[ours].seconds

    @property
    def label(self) -> str:
        w = self.workload
        detail = f"{w.outside:.0%} outside"
        if w.operation == FEATURES:
            detail = "with backward" if w.backward else "forward only"
        return f"{w.operation}, {w.rows} × {w.dims}, D = {w.frequencies}, {detail}"


def gather(timings: dict[str, Timings]) -> list[Row]:
    return [Row(w, timings[str(w)]) for w in WORKLOADS if OURS in timings[str(w)]]


def table(timings: dict[str, Timings], product_rate: float) -> str:
    rows = gather(timings)
    tables = [
        [_against_peers(row, product_rate) for row in rows if row.peers],
        [_scaling(row, product_rate) for row in rows if not row.peers],
        [_signs(w, timings[str(w)]) for w in signs.SIGN_WORKLOADS if OURS in timings[str(w)]],
        *(
            [line for c in each for line in _compared(c, timings[str(c)])]
            for each in (MIGRATIONS, HADAMARD)
        ),
    ]
    return "\n\n".join(markdown(lines) for lines in tables if lines)


def _against_peers(row: Row, product_rate: float) -> dict[str, str]:
    ours, target = row.timings[OURS], row.workload.target or 0
    against = row.workload.against
    met = row.ratio(peer=against) >= target
    fastest = min((row.timings[name] for name in row.peers), key=lambda timing: timing.seconds)
    return {
        "workload": row.label,
        "ms": _digits(ours.seconds * 1e3),
        **{f"vs {peer}": f"{_digits(row.ratio(peer=peer))}×" for peer in row.peers},
        "target": verdict(f"{target:g}× {against or ''}".rstrip(), met),
        "AVX2 vs fastest": f"{_digits(row.ratio(OURS_AVX2))}×" if OURS_AVX2 in row.timings else "",
        "MiB": _mebibytes(ours),
        "fastest peer's MiB": _mebibytes(fastest),
        "of product rate": _share(row, product_rate),
    }


def _scaling(row: Row, product_rate: float) -> dict[str, str]:
    ours, phases = row.timings[OURS], row.workload.rows * row.workload.frequencies
    met = (ours.peak_bytes or 0) < _MOST_MIB * 2**20
    return {
        "workload": row.label,
        "ms": _digits(ours.seconds * 1e3),
        "ns per row and frequency": f"{ours.seconds / phases * 1e9:.2f}",
        "MiB": _mebibytes(ours),
        "target": "" if ours.peak_bytes is None else verdict(f"{_MOST_MIB} MiB", met),
        "of product rate": _share(row, product_rate),
    }


def _signs(workload: signs.SignWorkload, timings: Timings) -> dict[str, str]:
    ours = timings[OURS]
    line = {"sign_projection": workload.label, "ms": _digits(ours.seconds * 1e3)}
    for peer in signs.TORCH, signs.FAISS, signs.BLOCKED, signs.PRODUCT:
        line[f"vs {peer}"] = ""
        if peer in timings:
            ratio = timings[peer].seconds / ours.seconds
            line[f"vs {peer}"] = f"{_digits(ratio)}×"
            if target := workload.targets.get(peer):
                line[f"vs {peer}"] += f" ({verdict(f'{target:.2g}×', ratio >= target)})"
    if {OURS_AVX2, signs.TORCH} <= timings.keys():
        line["AVX2 vs torch"] = (
            f"{_digits(timings[signs.TORCH].seconds / timings[OURS_AVX2].seconds)}×"
        )
    return line | {"MiB": _mebibytes(ours)}


def _compared(comparison: Comparison, timings: Timings) -> list[dict[str, str]]:
    if OURS not in timings:
        return []
    ours, lines = timings[OURS], []
    first = {"work": comparison.label, "ms": _digits(ours.seconds * 1e3), "MiB": _mebibytes(ours)}
    for peer, target in comparison.peers.items():
        if peer in timings:
            ratio = timings[peer].seconds / ours.seconds
            line = {
                "peer": peer,
                "gain": f"{_digits(ratio)}×",
                "peer's MiB": _mebibytes(timings[peer]),
            }
            lines.append(first | line | {"target": verdict(f"{target:g}×", ratio >= target)})
    if most := comparison.most_seconds:
        lines.append(first | {"target": verdict(f"{most} s", ours.seconds <= most)})
    if (most := comparison.most_mebibytes) and ours.peak_bytes is not None:
        lines.append(first | {"target": verdict(f"{most} MiB", ours.peak_bytes < most << 20)})
    return lines or [first]


def _share(row: Row, product_rate: float) -> str:
    return f"{row.workload.product_flops / row.timings[OURS].seconds / product_rate:.0%}"


def _digits(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}"


def _mebibytes(timing: Timing) -> str:
    return "" if timing.peak_bytes is None else f"{timing.peak_bytes / 2**20:.0f}"


def chart(rows: list[Row], heading: str) -> Figure:
    figure = Figure(figsize=(11, 1.6 + 0.33 * len(rows)), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(rows))
    for name, shift in (OURS, -0.2), (OURS_AVX2, 0.2):
        if all(name in row.timings for row in rows):
            ratios = np.array([row.ratio(name) for row in rows])
            bars = axes.barh(places + shift, ratios - 1, 0.4, left=1, label=name)
            axes.bar_label(bars, [f"{ratio:.1f}×" for ratio in ratios], padding=3, fontsize=8)
    targets = [
        (r.workload.target or 1) * r.ratio() / r.ratio(peer=r.workload.against) for r in rows
    ]
    axes.scatter(targets, places - 0.2, marker="|", color="black", s=120, label="target", zorder=3)
    axes.set_yticks(places, [row.label for row in rows], fontsize=9)
    axes.set_xscale("log")
    axes.set(xlabel="times faster than the fastest peer", ylim=(len(rows), -1))
    axes.set_xticks([0.5, 1, 2, 5, 10, 20, 50], ["0.5", "1", "2", "5", "10", "20", "50"])
    axes.legend(loc="lower right")
    figure.suptitle(heading, fontsize=10)
    return figure
