"""The measurements of `make gpu-check`. Each prints a JSON object for every line of its table as
soon as it has one, so that running out of time loses only the rest.

    python -m benchmarks.gpu.measure NAME [--rehearse] [--compile-only] [--part K/N]
"""

import argparse
import contextlib
import dataclasses
import functools
import itertools
import json
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, get_args

import numpy as np
import torch

import genfast
from benchmarks.harness.tables import verdict
from benchmarks.speed.signs import HEADLINE, PRODUCT, SignProblem
from benchmarks.speed.workloads import GENERATOR, HINGE
from genfast import functional as F
from genfast._utils.precision import HALVES
from genfast.backends import BACKENDS, mixed, trials

from . import interpreter
from .models import models
from .speed import LOSSES, TARGETS, speed
from .timing import TOLERANCE, Bench, ExactProblem, Line, ours

# Each width has kernels of its own.
_WIDTHS = {"cuda": [1, 3, 7, 15, 32], "triton": [3, 29, 90]}
_LARGEST, _MOST_MIB = (65536, 32, 2**20), 1024
_CROSSOVER_DIMS = 1, 2, 4, 8, 16, 32
_HADAMARD_DIMS = 128, 784
_TILE_CHANGES: list[Line] = [
    {},
    {"hardware_trig": True},
    {"stages": 3},
    {"block": 64, "tile": 32, "warps": 4},
    {"block": 64, "tile": 128, "warps": 4},
    {"block": 128, "tile": 64, "warps": 8},
    {"block": 128, "tile": 128, "warps": 8},
]


def values(bench: Bench) -> Iterator[Line]:
    """Results and gradients against float64: of every kernel, and of the losses that are timed."""
    yield from every_kernel(bench)
    for shape, operation in bench.mine(LOSSES[:2] if bench.rehearse else LOSSES):
        problem = bench.problem(operation, *shape)
        for name in bench.backends(shape[1]):
            yield _judged(str(problem.workload), name, functools.partial(_error, problem, name))


def _error(problem: ExactProblem, backend: str) -> float:
    with genfast.backend(backend):
        return problem.error(problem.step(getattr(F, problem.workload.operation), problem.leaves()))


def every_kernel(bench: Bench) -> Iterator[Line]:
    """With ragged edges, which compute-sanitizer watches too. Both back ends must run."""
    widths = [(name, dims, None) for name, all_dims in _WIDTHS.items() for dims in all_dims]
    kernels = [*widths, *[("triton", _WIDTHS["triton"][-1], half) for half in HALVES]]
    work = list(itertools.product(get_args(trials.Groups), kernels))
    rehearsed = [("", ("triton", 3, None)), ("small", ("triton", 3, None))]
    device = torch.device(bench.device)
    for groups, (name, dims, half) in bench.mine(rehearsed if bench.rehearse else work):
        name = mixed(name, half) if half else name
        measure = functools.partial(_trial_error, name, device, dims, groups)
        tolerance = trials.Trial("sums", dims, half=half).tolerance if half else TOLERANCE
        workload = f"every kernel at d = {dims}" + (f", {groups} groups" if groups else "")
        yield _judged(workload, name, measure, tolerance)


def _trial_error(name: str, device: torch.device, dims: int, groups: str) -> float:
    """With the whole device, so that the work is split more finely than in a first use's trial."""
    backend = BACKENDS[name]
    if refusal := backend.refusal(device, torch.float32, dims, "dense"):
        raise RuntimeError(refusal)
    every = trials.trials_at(backend, device, dims, tf32=False, half=backend.half)
    return max(trials.largest_error(backend, device, t) for t in every if t.groups == groups)


def first_use(bench: Bench) -> Iterator[Line]:
    """The trials before a first use, timed once the kernels are compiled. All must pass."""
    device = torch.device(bench.device)
    for name, dims in [("triton", 3)] if bench.rehearse else [("cuda", 3), ("triton", 29)]:
        backend: Any = BACKENDS[name]
        every = trials.trials_at(backend, device, dims, tf32=False)
        for trial in every[-1:] if bench.rehearse else every:
            run = functools.partial(trials.largest_error, backend.for_trial(), device, trial)
            error, started = run(), time.perf_counter()
            run()
            line = {"workload": str(trial), "back end": name, "error": error}
            failure = {} if error < trial.tolerance else {"failure": "refused"}
            yield line | {"ms": 1000 * (time.perf_counter() - started)} | failure


def _judged(
    workload: str, backend: str, measure: Callable[[], float], tolerance: float = TOLERANCE
) -> Line:
    """One back end's failure must not cost the other its answer."""
    try:
        error = measure()
    except Exception as problem:
        return {"workload": workload, "back end": backend, "failure": repr(problem)[:300]}
    failure = {} if error < tolerance else {"failure": "wrong"}
    return {"workload": workload, "back end": backend, "error": error, **failure}


def signs(bench: Bench) -> Iterator[Line]:
    for workload in HEADLINE:
        if bench.rehearse:
            workload = dataclasses.replace(
                workload, rows=40, dims=min(workload.dims, 40), planes=72
            )
        problem = SignProblem(workload, bench.device)
        contenders = [(name, "reference", call) for name, _, call in problem.peers()]
        contenders += [(f"genfast {b}", b, problem.ours) for b in bench.backends(workload.dims)]
        for name, backend, call in contenders:
            with genfast.backend(backend):
                right = name == PRODUCT or problem.is_right(call())
                line: Line = {"ms": bench.milliseconds(call)} if right else {"failure": "wrong"}
            yield {"workload": str(workload), "contender": name, **line}


def memory(bench: Bench) -> Iterator[Line]:
    for operation in HINGE, GENERATOR:
        problem = bench.problem(operation, *_LARGEST)
        step = functools.partial(problem.step, getattr(F, operation), problem.leaves())
        sample = [problem.inputs[key] for key in ("x", "freq", "scale", "center")]
        sample[0] = sample[0][-64:]
        with genfast.backend("reference"):
            expected = F.ball_distance_sq(*(t.double() for t in sample))
        with genfast.backend(bench.default(_LARGEST[1])):
            torch.testing.assert_close(F.ball_distance_sq(*sample), expected.float())
            if not bench.rehearse:
                torch.cuda.reset_peak_memory_stats()
            results = step()
            # What is still allocated is the inputs and the gradients.
            mebibytes = (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / 2**20
            assert all(t.isfinite().all() for t in results)
            line = {"workload": str(problem.workload), "ms": bench.milliseconds(step)}
        yield {
            **line,
            "MiB": mebibytes,
            "target": verdict(f"{_MOST_MIB} MiB", mebibytes < _MOST_MIB),
        }


def crossover(bench: Bench) -> Iterator[Line]:
    for dims in _CROSSOVER_DIMS:
        for operation in HINGE, GENERATOR:
            problem = bench.problem(operation, 16384, dims, 16384)
            for name in bench.backends(dims):
                line = bench.time(problem, ours(problem, name))
                default = "yes" if name == bench.default(dims) else ""
                yield {
                    "workload": str(problem.workload),
                    "back end": name,
                    "default": default,
                    **line,
                }
    for dims, is_hadamard in itertools.product(_HADAMARD_DIMS, (False, True)):
        problem = bench.problem(GENERATOR, 1024, dims, 65536, is_hadamard)
        line = bench.time(problem, ours(problem, "triton"))
        yield {
            "workload": str(problem.workload),
            "back end": "triton" + ", Hadamard" * is_hadamard,
            **line,
        }


def tiles(bench: Bench) -> Iterator[Line]:
    backend: Any = BACKENDS["triton"]
    default = backend.kernels.choose_tiles
    problems = [bench.problem(GENERATOR, *shape) for shape in TARGETS]
    for change, problem in bench.mine(list(itertools.product(_TILE_CHANGES, problems))):
        backend.kernels.choose_tiles = lambda *args, change=change: default(*args)._replace(
            **change
        )
        line = bench.time(problem, ours(problem, "triton"))
        # A candidate may be too large for the device, but it may not be wrong.
        if change and "OutOfResources" in line.get("failure", ""):
            line = {"rejected": line["failure"]}
        yield {"workload": str(problem.workload), "change": str(change or "none"), **line}


def training(bench: Bench) -> Iterator[Line]:
    """Whole fits with CUDA graphs and without. A capture that fails is an error here."""
    # It imports scikit-learn, for which the other measurements should not wait.
    from benchmarks.quality import synthetic

    points = synthetic.mixture_2d(100 if bench.rehearse else 10_000, 0)
    images = np.random.default_rng(0).integers(256, size=(2000, 7, 7), dtype=np.uint8)
    fits: list[tuple[str, Any, Line]] = [
        ("points", points, {"generator_steps": 2000}),
        ("images", images.repeat(4, 1).repeat(4, 2), {"autoencoder_steps": 500}),
    ]
    few = {"autoencoder_steps": 2, "ball_steps": 1, "generator_steps": 2}
    if bench.rehearse:
        fits = [("points", points, few | {"num_frequencies": 32, "batch_size": 16})]

    def fit(data: Any, settings: Line, graphs: bool) -> tuple[genfast.GEN, float]:
        model, started = genfast.GEN(seed=0, device=bench.device, **settings), time.perf_counter()
        with warnings.catch_warnings(), contextlib.ExitStack() as stack:
            warnings.filterwarnings("error", ".*without CUDA graphs")
            if bench.rehearse:
                stack.enter_context(genfast.backend("triton"))
            return model.fit(data, cuda_graphs=graphs), time.perf_counter() - started

    for name, data, settings in fits:
        if not bench.rehearse:
            fit(data, settings | few, False)  # compiles the kernels
        for graphs in False, True:
            model, seconds = fit(data, settings, graphs)
            line = {"data": name, "CUDA graphs": "yes" if graphs else "no", "seconds": seconds}
            line["last matching loss"] = float(model.history["matching"][-100:].mean())
            if data is points:
                figures = synthetic.judge_mixture_2d(data, model.sample(10_000, seed=0))
                line |= {figure.name: float(figure.value) for figure in figures}
            yield line


def machine(bench: Bench) -> Iterator[Line]:
    name = "Triton's interpreter" if bench.rehearse else torch.cuda.get_device_name()
    described = "; ".join(BACKENDS[name].describe() for name in bench.backends(1))
    yield {"device": name, "torch": torch.__version__, "back ends": described}


MEASUREMENTS = {
    f.__name__: f
    for f in (
        machine,
        values,
        every_kernel,
        first_use,
        speed,
        training,
        models,
        signs,
        memory,
        crossover,
        tiles,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("name", choices=MEASUREMENTS)
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--compile-only", action="store_true")
    parser.add_argument("--part", default="0/1", help="K/N: of N processes, number K from 0")
    options, failed = parser.parse_args(), False
    if options.rehearse:
        interpreter.load_kernels()
    number, count = map(int, options.part.split("/"))
    bench = Bench(options.rehearse, options.compile_only, (number, count))
    for line in MEASUREMENTS[options.name](bench):
        failed |= "failure" in line
        if "failure" in line or not options.compile_only:
            print(json.dumps(line), flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
