"""Builds, checks and measures the GPU back ends with this Python, offline, by a deadline.

    python -m benchmarks.gpu.check FOLDER [--only CHECK ...] [--seconds S] [--rehearse]

The most valuable answers come first, and the reports are written again with each new result.
"""

import argparse
import contextlib
import itertools
import math
import os
import signal
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pybind11

from . import report
from .steps import PASSED, ROOT, RUNNING, Step, run

CHECKS = "values", "speed", "training", "tests", "models", "signs", "memory", "crossover", "tiles"
SECONDS = 560
_CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
_MOST_PARTS = 12
_OUR_KERNELS = "regex=prepare|sweep|hinge|finish|gather|discrepancy|features|signs"


class Stage(NamedTuple):
    """Its steps run side by side, so one that is timed has a stage to itself."""

    check: str
    share: float  # of the time
    steps: list[Step]


def stages(only: list[str], rehearse: bool, build: Path) -> list[Stage]:
    """The build, and the checks that were asked for."""
    chosen = "build", *only
    return [stage for stage in _all_stages(rehearse, build) if stage.check in chosen]


def ends(plan: list[Stage], seconds: float) -> list[float]:
    """When each stage must be over. One that is early leaves its time to the next."""
    so_far = list(itertools.accumulate(stage.share for stage in plan))
    return [seconds * (share / so_far[-1]) for share in so_far]


def _all_stages(rehearse: bool, build: Path) -> Iterator[Stage]:
    measure = [sys.executable, "-m", "benchmarks.gpu.measure", *["--rehearse"] * rehearse]
    parts = 1 if rehearse else min(_CORES, _MOST_PARTS)

    def timed(name: str, share: float) -> Stage:
        return Stage(name, share, [Step(name, [*measure, name])])

    def shared(title: str, *arguments: str) -> list[Step]:
        return [Step(title, [*measure, *arguments, f"--part={k}/{parts}"]) for k in range(parts)]

    def compiled(name: str, share: float) -> Stage:
        steps = [] if rehearse else shared(f"compile for {name}", name, "--compile-only")
        return Stage(name, share, steps)

    configure = [
        *("cmake", f"-S{ROOT}", f"-B{build}", "-GNinja", "-DCMAKE_BUILD_TYPE=Release"),
        f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={ROOT / 'genfast'}",
        f"-DPython_EXECUTABLE={sys.executable}",
        f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
    ]
    # A rehearsal must not replace the modules that are in use.
    make = ["cmake", "--build", str(build), *["--", "-n"] * rehearse]
    yield Stage("build", 30, [Step("configure", configure)])
    yield Stage("build", 50, [Step("build", make)])
    machine = Step("machine", [*measure, "machine"])
    yield Stage("values", 60, [machine, *shared("values", "values")])
    yield compiled("speed", 80)
    yield timed("speed", 110)
    yield timed("training", 40)
    yield Stage("tests", 90, list(_tests(rehearse, measure)))
    yield compiled("models", 30)
    yield timed("models", 25)
    yield timed("signs", 15)
    yield timed("memory", 15)
    yield timed("crossover", 25)
    yield compiled("tiles", 25)
    yield timed("tiles", 20)


def _tests(rehearse: bool, measure: list[str]) -> Iterator[Step]:
    pytest = [sys.executable, "-m", "pytest", "-q", "--tb=line", "-p", "no:cacheprovider"]
    yield Step("streams, graphs and sizes", [*pytest, "tests/backends/gpu/test_on_device.py"])
    if not rehearse:
        yield Step("replayed fits", [*pytest, "tests/gen/training/test_graphs.py", "-k", "cuda"])
        gp = "tests/sklearn/test_gaussian_process.py"
        yield Step("Gaussian processes", [*pytest, gp, "-k", "gpu"])
        yield Step("cuFINUFFT", [*pytest, "tests/backends/nufft/test_gpu.py", "-k", "on_a_gpu"])
        yield Step("NCCL", [*pytest, "tests/gen/training/test_nccl.py"])
    yield Step("first use", [*measure, "first_use"])
    # Without the caching allocator, each tensor has bounds of its own.
    uncached = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    tools = [("memcheck", "--padding=64"), ("racecheck",)]
    for tool, *extra in tools[:1] if rehearse else tools:
        sanitizer = [
            *("compute-sanitizer", f"--tool={tool}", *extra, "--error-exitcode=1"),
            *("--report-api-errors=no", "--kernel-name", _OUR_KERNELS),
        ]
        yield Step(tool, [*([] if rehearse else sanitizer), *measure, "every_kernel"], uncached)
    targets = ["interpreted and worked_example"] if rehearse else ["triton-device", "cuda-device"]
    files = sorted(ROOT.glob("tests/backends/conformance/test_*.py"))
    for target, file in itertools.product(targets, files):
        if not rehearse or file.stem == "test_autograd":
            yield Step(f"{file.stem} on {target}", [*pytest, str(file), "-k", target])


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where report.md and report.json go")
    parser.add_argument(
        "--only", nargs="+", action="extend", choices=CHECKS, help="these checks, after the build"
    )
    parser.add_argument("--seconds", type=float, default=SECONDS, help="the deadline (%(default)s)")
    parser.add_argument("--rehearse", action="store_true", help="on Triton's interpreter")
    options = parser.parse_args()
    if not 0 < options.seconds < math.inf:
        parser.error("--seconds must be positive and finite")
    return options


def main() -> None:
    options, started = _options(), time.monotonic()
    options.folder.mkdir(parents=True, exist_ok=True)
    # pip puts cmake and ninja beside this Python.
    os.environ["PATH"] += os.pathsep + sysconfig.get_path("scripts")
    if options.rehearse:
        os.environ.update(TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")
    else:
        os.environ.pop("TRITON_INTERPRET", None)
    # Many processes share the cores, and the work that matters is on the device.
    os.environ.update(OMP_NUM_THREADS="2", TORCHINDUCTOR_COMPILE_THREADS="1")
    # The steps are in sessions of their own, so they end only if this process unwinds.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as scratch:
        # A real build is kept, so that a second check need not repeat it.
        build = Path(scratch) if options.rehearse else ROOT / "build/gpu-check"
        plan = stages(options.only or list(CHECKS), options.rehearse, build)
        results = [step.result for stage in plan for step in stage.steps]
        for stage, end in zip(plan, ends(plan, options.seconds), strict=True):
            with contextlib.closing(run(stage.steps, started + end, _CORES)) as news:
                for result in news:
                    report.write(options.folder, results, options.rehearse)
                    if result.outcome != RUNNING:
                        print(f"{result.step}: {result.outcome}", file=sys.stderr, flush=True)
    # The summary comes last here, where a terminal leaves it in view.
    print(report.details(results), report.summary(results, options.rehearse), sep="\n\n")
    sys.exit(any(result.outcome != PASSED for result in results))


if __name__ == "__main__":
    main()
