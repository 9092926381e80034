"""The reports of `make gpu-check`."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from benchmarks.harness.tables import markdown

from .steps import PASSED, Result

_TARGET_COLUMNS = "workload", "contender", "vs best peer", "MiB", "target"
_REHEARSAL = "A rehearsal on Triton's interpreter: these figures say nothing about a GPU."


def summary(results: list[Result], rehearse: bool) -> str:
    """Each step's outcome, and each target's."""
    steps = []
    for name, parts in _by_step(results).items():
        outcome = ", ".join(sorted({part.outcome for part in parts}))
        steps.append({"step": name, "outcome": outcome, "seconds": max(p.seconds for p in parts)})
    lines = [line for result in results for line in result.table if "target" in line]
    targets = [{key: line[key] for key in _TARGET_COLUMNS if key in line} for line in lines]
    tables = [_table(each) for each in (steps, targets) if each]
    return "\n\n".join(["# GPU check", *[_REHEARSAL] * rehearse, *tables])


def details(results: list[Result]) -> str:
    sections = []
    for name, parts in _by_step(results).items():
        lines = [line for part in parts for line in part.table]
        found = [_table(lines)] if lines else []
        troubles = [part.output for part in parts if part.outcome != PASSED and part.output]
        found += ["\n".join(["```", *output, "```"]) for output in troubles]
        sections += [f"## {name}", *found] if found else []
    return "\n\n".join(sections)


def write(folder: Path, results: list[Result], rehearse: bool) -> None:
    """Each file is replaced whole, so that it can be read at any time."""
    everything = {"rehearsal": rehearse, "steps": [dataclasses.asdict(each) for each in results]}
    texts = {
        "report.md": f"{summary(results, rehearse)}\n\n{details(results)}\n",
        "report.json": json.dumps(everything, indent=1),
    }
    for name, text in texts.items():
        (draft := folder / f"{name}.part").write_text(text, encoding="utf-8")
        draft.replace(folder / name)


def _by_step(results: list[Result]) -> dict[str, list[Result]]:
    """Processes that share one piece of work have one name."""
    return {each.step: [r for r in results if r.step == each.step] for each in results}


def _table(lines: list[dict[str, Any]]) -> str:
    return markdown(
        [
            {k: f"{v:.4g}" if isinstance(v, float) else str(v) for k, v in line.items()}
            for line in lines
        ]
    )
