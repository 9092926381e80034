"""The tables and pictures of `make bench`, from all the measurements in a folder.

python -m benchmarks.speed.report runs/bench
"""

import argparse
import math
import statistics
from pathlib import Path

from benchmarks.harness.comparisons import Comparison
from benchmarks.harness.tables import markdown, verdict

from . import pictures
from .contenders import FAISS, FASTEST, KEOPS, OURS, OURS_AVX2, PRODUCT, PYTORCH
from .results import Result, Store, Timing
from .size_map import PANELS
from .suite import COMPARISONS, PARTS

# Any other baseline is particular to its line, and is named there.
_OWN_COLUMNS = *PYTORCH, KEOPS, FAISS, PRODUCT


def write(store: Store) -> str:
    """Write speed.md, speed.png and map.png, as far as they are measured. Returns a summary."""
    results = {key: Result.from_json(saved) for key in COMPARISONS if (saved := store.load(key))}
    grids = {panel: grid for panel in PANELS if (grid := store.load(f"map-{panel}"))}
    if not results and not grids:
        return f"{store.folder} has no measurements."
    machine = store.load("machine")
    sections = [f"{machine}.{_rates(results)}"]
    for part in PARTS:
        lines = [_line(c, results[part.key(c)]) for c in part.comparisons if part.key(c) in results]
        if lines:
            sections.append(f"## {part.title}\n\n{markdown(lines)}")
    if grids:
        lines = [_map_line(panel.title, grid) for panel, grid in grids.items()]
        sections.append(f"## The map of sizes\n\n{markdown(lines)}")
    text, written = "\n\n".join(sections) + "\n", ["speed.md"]
    (store.folder / "speed.md").write_text(text, encoding="utf-8")
    headline = {str(c): r for c in PARTS[0].comparisons if (r := results.get(PARTS[0].key(c)))}
    if headline:
        pictures.chart(headline, machine).savefig(store.folder / "speed.png")
        written.append("speed.png")
    if grids:
        pictures.size_map(grids, machine).savefig(store.folder / "map.png")
        written.append("map.png")
    return f"{text}\nWrote {', '.join(written)} in {store.folder}"


def _rates(results: dict[str, Result]) -> str:
    if not (rates := [result.rates for result in results.values() if result.rates]):
        return ""
    matrix, sine, memory = (statistics.median(each) / 1e9 for each in zip(*rates, strict=True))
    return (
        f" The machine's median rates were {matrix:.0f} GFLOP/s in matrix products, {sine:.1f}"
        f" billion cosines a second, and {memory:.0f} GB/s to or from memory."
    )


def _line(comparison: Comparison, result: Result) -> dict[str, str]:
    ours, ratio = result.timings[OURS], result.ratio
    others = [name for name in result.timings if name not in (OURS, OURS_AVX2, *_OWN_COLUMNS)]
    has_choice = len(result.timings.keys() & PYTORCH) > 1
    return {
        "work": comparison.label,
        "ms": _digits(ours.seconds * 1e3),
        f"vs {FASTEST}": _times(ratio(FASTEST)) * has_choice,
        "target": "; ".join(_verdicts(comparison, result)),
        **{f"vs {name}": _times(ratio(name)) for name in _OWN_COLUMNS},
        "vs others": "; ".join(f"{_times(ratio(name))} {name}" for name in others),
        f"AVX2 kernels vs {FASTEST}": _times(ratio(FASTEST, OURS_AVX2)),
        "share of limit": _share(result),
        "MiB": _mebibytes(ours),
        f"{FASTEST}'s MiB": _mebibytes(result.timing(FASTEST)) * has_choice,
        **{f"{name}'s MiB": _mebibytes(result.timing(name)) for name in comparison.memory_targets},
        "others' MiB": "; ".join(_mebibytes(result.timings[name]) for name in others),
    }


def _verdicts(comparison: Comparison, result: Result) -> list[str]:
    ours, found = result.timings[OURS], []
    for name, target in comparison.targets.items():
        if (ratio := result.ratio(name)) is not None:
            found.append(verdict(f"{target:g}×" + f" {name}" * (name != FASTEST), ratio >= target))
            if comparison.goal and len(found) == 1:
                found.append(verdict(f"goal {comparison.goal:g}×", ratio >= comparison.goal))
    if most := comparison.most_seconds:
        found.append(verdict(f"{most} s", ours.seconds <= most))
    if (most := comparison.most_mebibytes) and ours.peak_bytes is not None:
        found.append(verdict(f"{most} MiB", ours.peak_bytes < most << 20))
    for name, target in comparison.memory_targets.items():
        if (theirs := result.timings[name].peak_bytes) is not None and ours.peak_bytes is not None:
            is_met = target * ours.peak_bytes <= theirs
            found.append(verdict(f"{target:g}× {name} in memory", is_met))
    return found


def _map_line(title: str, grid: list[list[float]]) -> dict[str, str]:
    ratios = [ratio for line in grid for ratio in line if not math.isnan(ratio)]
    return {
        "work": title,
        "lowest ratio": _times(min(ratios, default=None)),
        "median": _times(statistics.median(ratios) if ratios else None),
        "highest": _times(max(ratios, default=None)),
        "sizes below 0.95×": f"{sum(ratio < 0.95 for ratio in ratios)} of {len(ratios)}",
    }


def _share(result: Result) -> str:
    if not result.work or not result.rates:
        return ""
    seconds, rate = result.work.least_seconds(result.rates)
    return f"{seconds / result.timings[OURS].seconds:.0%} {rate}"


def _digits(value: float) -> str:
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def _times(ratio: float | None) -> str:
    if ratio is None:
        return ""
    return f"{ratio:.{0 if ratio >= 20 else 1 if ratio >= 2 else 2}f}×"


def _mebibytes(timing: Timing | None) -> str:
    return f"{timing.peak_bytes / 2**20:.0f}" if timing and timing.peak_bytes is not None else ""


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write the report of a folder's measurements.")
    parser.add_argument("folder", type=Path)
    print(write(Store(parser.parse_args().folder)))
