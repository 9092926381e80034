"""Builds, tests and measures the GPU back ends with this Python, offline, within eight minutes.

    python -m benchmarks.gpu.check FOLDER [--rehearse]

Each step is a process with a time limit, so that none can hide another. Steps that are not timed
run side by side. The reports are written again after each stage.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pybind11

from benchmarks.harness.tables import markdown

_ROOT = Path(__file__).parents[2]
_TOTAL_SECONDS = 470
_LINES_KEPT = 60


@dataclass
class Step:
    name: str
    command: list[str]
    seconds: float
    environment: dict[str, str] = field(default_factory=dict)


def _stages(rehearse: bool, scratch: str) -> Iterator[list[Step]]:
    python = [sys.executable, "-m"]
    measure = [*python, "benchmarks.gpu.measure", *["--rehearse"] * rehearse]
    configure = [
        *("cmake", f"-S{_ROOT}", f"-B{scratch}", "-GNinja", "-DCMAKE_BUILD_TYPE=Release"),
        f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={_ROOT / 'genfast'}",
        f"-DPython_EXECUTABLE={sys.executable}",
        f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
    ]
    yield [Step("configure", configure, 30)]
    # A rehearsal must not replace the modules that are in use.
    yield [Step("build", ["cmake", "--build", scratch, *["--", "-n"] * rehearse], 80)]

    pytest = [*python, "pytest", "-q", "--tb=line", "-p", "no:cacheprovider"]
    targets = ["interpreted and worked_example"] if rehearse else ["triton-device", "cuda-device"]
    tests = [
        Step(f"{file.stem} on {target}", [*pytest, str(file), "-k", target], 170)
        for target in targets
        for file in sorted(_ROOT.glob("tests/backends/conformance/test_*.py"))
        if not rehearse or file.stem == "test_autograd"
    ]
    on_device = [*pytest, "tests/backends/gpu/test_on_device.py"]
    tests.append(Step("streams, graphs and sizes", on_device, 170))
    # Without the caching allocator, each tensor has bounds of its own.
    uncached = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    for tool, extra in ("memcheck", ["--padding=64"]), ("racecheck", []):
        sanitizer = [
            *("compute-sanitizer", f"--tool={tool}", *extra, "--error-exitcode=1"),
            *("--report-api-errors=no", "--kernel-name", "regex=sweep|gather|features|signs"),
        ]
        command = [*([] if rehearse else sanitizer), *measure, "every_kernel"]
        tests.append(Step(tool, command, 170, uncached))
    for name in ["tiles"] if rehearse else ["speed", "tiles"]:
        tests.append(Step(f"compile for {name}", [*measure, name, "--compile-only"], 170))
    yield tests

    limits = {
        "machine": 20,
        "speed": 100,
        "signs": 25,
        "memory": 30,
        "crossover": 35,
        "tiles": 50,
        "training": 45,
    }
    for name, seconds in limits.items():
        yield [Step(name, [*measure, name], seconds)]


def run(step: Step, deadline: float) -> dict[str, Any]:
    started = time.monotonic()
    limit = max(0, min(step.seconds, deadline - started))
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            process = subprocess.Popen(
                step.command,
                cwd=_ROOT,
                env=os.environ | step.environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            outcome = "failed" if process.wait(limit) else "passed"
        except OSError as error:
            outcome = f"could not start: {error}"
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            outcome = "ran out of time"
        log.seek(0)
        lines = log.read().splitlines()
    table = [line for line in lines if line.startswith('{"') and line.endswith("}")]
    return {
        "step": step.name,
        "outcome": outcome,
        "seconds": time.monotonic() - started,
        "table": [json.loads(line) for line in table],
        "output": [line for line in lines if line not in table][-_LINES_KEPT:],
    }


def _table(lines: list[dict[str, Any]]) -> str:
    return markdown(
        [
            {k: f"{v:.4g}" if isinstance(v, float) else str(v) for k, v in line.items()}
            for line in lines
        ]
    )


def write_reports(folder: Path, results: list[dict[str, Any]], rehearse: bool) -> str:
    parts = ["# GPU check"]
    if rehearse:
        parts.append("A rehearsal on Triton's interpreter: these figures say nothing about a GPU.")
    parts.append(_table([{k: r[k] for k in ("step", "outcome", "seconds")} for r in results]))
    for result in results:
        details = [_table(result["table"])] if result["table"] else []
        if result["outcome"] != "passed" and result["output"]:
            details.append("\n".join(["```", *result["output"], "```"]))
        if details:
            parts += [f"## {result['step']}", *details]
    text = "\n\n".join(parts) + "\n"
    (folder / "report.md").write_text(text, encoding="utf-8")
    (folder / "report.json").write_text(
        json.dumps({"rehearsal": rehearse, "steps": results}, indent=1)
    )
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where report.md and report.json go")
    parser.add_argument("--rehearse", action="store_true", help="on Triton's interpreter")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    # pip puts cmake and ninja beside this Python.
    os.environ["PATH"] += os.pathsep + sysconfig.get_path("scripts")
    if options.rehearse:
        os.environ.update(TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")
    else:
        os.environ.pop("TRITON_INTERPRET", None)
    # Many processes share the cores, and the work that matters is on the device.
    os.environ["OMP_NUM_THREADS"] = "2"
    deadline, results = time.monotonic() + _TOTAL_SECONDS, []
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        for stage in _stages(options.rehearse, scratch):
            for result in pool.map(run, stage, [deadline] * len(stage)):
                print(f"{result['step']}: {result['outcome']}", file=sys.stderr, flush=True)
                results.append(result)
            text = write_reports(options.folder, results, options.rehearse)
    print(text)
    sys.exit(any(result["outcome"] != "passed" for result in results))


if __name__ == "__main__":
    main()
