"""The measurements of `make gpu-check`. Each prints a JSON object for every line of its table as
soon as it has one, so that running out of time loses only the rest.

    python -m benchmarks.gpu.measure NAME [--rehearse] [--compile-only]
"""

import argparse
import dataclasses
import functools
import itertools
import json
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

import genfast
from benchmarks.gpu import interpreter
from benchmarks.harness.tables import verdict
from benchmarks.quality import synthetic
from benchmarks.speed import peers
from benchmarks.speed.signs import HEADLINE, PRODUCT, SignProblem
from benchmarks.speed.workloads import GENERATOR, HINGE, Problem, Workload
from genfast import functional as F
from genfast.backends import BACKENDS, select
from genfast.backends.gpu.triton import TritonBackend
from genfast.cli import doctor

Line = dict[str, Any]

_TARGETS = {(65536, 2, 16384): 8, (8192, 32, 65536): 4, (4096, 784, 65536): 1.5}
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
_TOLERANCE = 1e-4
_SECONDS = 0.2


@dataclasses.dataclass(frozen=True)
class Bench:
    rehearse: bool  # on Triton's interpreter, at small sizes
    compile_only: bool  # fill the compilers' caches, while other work may be running

    @property
    def device(self) -> str:
        return "cpu" if self.rehearse else "cuda"

    def problem(
        self, operation: str, rows: int, dims: int, frequencies: int, is_hadamard: bool = False
    ) -> Problem:
        if self.rehearse:
            rows, dims, frequencies = 40, min(dims, 40), 70
        return Problem(Workload(operation, rows, dims, frequencies), self.device, is_hadamard)

    def backends(self, dims: int) -> list[str]:
        where = torch.device(self.device), torch.float32, dims, "dense"
        return [name for name in ("triton", "cuda") if not BACKENDS[name].refusal(*where)]

    def default(self, dims: int) -> str:
        return "triton" if self.rehearse else select(torch.device("cuda"), torch.float32, dims)

    def time(self, problem: Problem, function: peers.Function, backend: str = "reference") -> Line:
        """The error of the public call and its backward pass; if they are right, their time."""
        step = functools.partial(problem.step, function, problem.leaves())
        try:
            with genfast.backend(backend):
                found = step()
                if self.compile_only:
                    return {}
                pairs = zip(found, problem.expected, strict=True)
                error = torch.stack([(a - b).norm() / b.norm() for a, b in pairs]).max().item()
                if not error <= _TOLERANCE:
                    return {"failure": f"relative error {error:.1e}"}
                return {"ms": self.milliseconds(step), "error": error}
        except Exception as error:  # One contender's trouble must not hide the others.
            return {"failure": repr(error)[:200]}

    def milliseconds(self, step: Callable[[], object]) -> float:
        def once() -> float:
            self.wait()
            started = time.perf_counter()
            step()
            self.wait()
            return time.perf_counter() - started

        rounds = 0 if self.rehearse else math.ceil(_SECONDS / once())
        return 1e3 * statistics.median(once() for _ in range(max(1, rounds)))

    def wait(self) -> None:
        if not self.rehearse:
            torch.cuda.synchronize()


def speed(bench: Bench) -> Iterator[Line]:
    for shape, target in _TARGETS.items():
        for operation in HINGE, GENERATOR:
            torch.compiler.reset()
            problem, dims = bench.problem(operation, *shape), shape[1]
            theirs = {
                f"{peer} {formula}": bench.time(problem, function)
                for peer, formula, function in peers.formulas(operation, dims)
                if not (bench.compile_only and peer == "eager")
                # Inductor takes ten seconds for each formula on a CPU, so one rehearses them all.
                and not (bench.rehearse and peer != "eager" and (operation, dims) != (HINGE, 32))
            }
            for name, line in theirs.items():
                yield {"workload": str(problem.workload), "contender": name, **line}
            fastest = min(
                (line["ms"] for line in theirs.values() if "ms" in line), default=math.nan
            )
            for name in bench.backends(dims):
                line = bench.time(problem, getattr(F, operation), name)
                if "ms" in line:
                    line["vs fastest peer"] = ratio = fastest / line["ms"]
                    if name == bench.default(dims):
                        line["target"] = verdict(f"{target}×", ratio >= target)
                yield {"workload": str(problem.workload), "contender": f"genfast {name}", **line}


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
                line = bench.time(problem, getattr(F, operation), name)
                default = "yes" if name == bench.default(dims) else ""
                yield {
                    "workload": str(problem.workload),
                    "back end": name,
                    "default": default,
                    **line,
                }
    for dims, is_hadamard in itertools.product(_HADAMARD_DIMS, (False, True)):
        problem = bench.problem(GENERATOR, 1024, dims, 65536, is_hadamard)
        line = bench.time(problem, F.generator_loss, "triton")
        yield {
            "workload": str(problem.workload),
            "back end": "triton" + ", Hadamard" * is_hadamard,
            **line,
        }


def tiles(bench: Bench) -> Iterator[Line]:
    backend = BACKENDS["triton"]
    assert isinstance(backend, TritonBackend)
    default = backend.kernels.choose_tiles
    problems = [bench.problem(GENERATOR, *shape) for shape in _TARGETS]
    for change in _TILE_CHANGES:
        backend.kernels.choose_tiles = lambda *args, change=change: default(*args)._replace(
            **change
        )
        for problem in problems:
            line = bench.time(problem, F.generator_loss, "triton")
            # A candidate may be too large for the device, but it may not be wrong.
            if change and "OutOfResources" in line.get("failure", ""):
                line = {"rejected": line["failure"]}
            yield {"workload": str(problem.workload), "change": str(change or "none"), **line}


def training(bench: Bench) -> Iterator[Line]:
    small = {"num_frequencies": 32, "ball_steps": 2, "generator_steps": 4, "batch_size": 16}
    data = synthetic.mixture_2d(100 if bench.rehearse else 10_000, 0)
    settings: Line = small if bench.rehearse else {"generator_steps": 2000}
    started = time.perf_counter()
    with genfast.backend(bench.default(2)):
        model = genfast.GEN(seed=0, device=bench.device, **settings).fit(data)
    seconds = time.perf_counter() - started
    for figure in synthetic.judge_mixture_2d(data, model.sample(10_000, seed=0)):
        yield {"back end": bench.default(2), "seconds": seconds, figure.name: float(figure.value)}


def every_kernel(bench: Bench) -> Iterator[Line]:
    """For compute-sanitizer: each width's kernels, with ragged edges. Both back ends must run."""
    widths = (
        {"triton": [3]} if bench.rehearse else {"cuda": [1, 3, 7, 15, 32], "triton": [3, 29, 90]}
    )
    for name, all_dims in widths.items():
        for dims in all_dims:
            error = doctor.largest_error(name, torch.device(bench.device), [(131, dims, 150)])
            failure = {} if error <= _TOLERANCE else {"failure": "wrong"}
            yield {"back end": name, "d": dims, "error": error, **failure}


def machine(bench: Bench) -> Iterator[Line]:
    name = "Triton's interpreter" if bench.rehearse else torch.cuda.get_device_name()
    described = "; ".join(BACKENDS[name].describe() for name in bench.backends(1))
    yield {"device": name, "torch": torch.__version__, "back ends": described}


MEASUREMENTS = {
    f.__name__: f for f in (every_kernel, machine, speed, signs, memory, crossover, tiles, training)
}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("name", choices=MEASUREMENTS)
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--compile-only", action="store_true")
    options, failed = parser.parse_args(), False
    if options.rehearse:
        interpreter.load_kernels()
    for line in MEASUREMENTS[options.name](Bench(options.rehearse, options.compile_only)):
        failed |= "failure" in line
        if not options.compile_only:
            print(json.dumps(line), flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
