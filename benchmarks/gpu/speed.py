"""The losses beside PyTorch at its best: compiled, in reduced precision, and in CUDA graphs."""

import functools
import itertools
import math
from collections.abc import Iterator

import torch

from benchmarks.harness.tables import verdict
from benchmarks.speed import careful, peers
from benchmarks.speed.workloads import GENERATOR, HINGE, Workload

from .timing import (
    BFLOAT16,
    FLOAT32,
    LAUNCHED,
    REPLAYED,
    TF32,
    TOLERANCE,
    Bench,
    Contender,
    Line,
    ours,
)

# The least ratio to the best peer, by N, d and D.
TARGETS = {(65536, 2, 16384): 8, (8192, 32, 65536): 4, (4096, 784, 65536): 1.5}
# The sizes of GEN's own steps, where launches take longer than kernels.
_SMALL = (512, 2, 4096), (1024, 32, 16384), (256, 784, 5000)
LOSSES = list(itertools.product([*TARGETS, *_SMALL], [HINGE, GENERATOR]))


def speed(bench: Bench) -> Iterator[Line]:
    # Slow to import, so the other measurements go without.
    from torch._inductor import config

    # A peer must not keep tile sizes that it chose while other processes had the device.
    config.autotune_local_cache = False
    for shape, operation in bench.mine(LOSSES[: 2 * len(TARGETS)] if bench.rehearse else LOSSES):
        problem, theirs = bench.problem(operation, *shape), []
        workload, default = problem.workload, bench.default(shape[1])
        for peer in _peers(bench, workload):
            # Or the formulas, which share their code, would pass the limit on recompilations.
            torch.compiler.reset()
            theirs.append(bench.time(problem, peer))
            yield _named(workload, peer) | theirs[-1]
        contenders = [ours(problem, name) for name in bench.backends(shape[1])]
        for contender in *contenders, ours(problem, "triton", TF32):
            line = bench.time(problem, contender)
            is_judged = (contender.backend, contender.precision) == (default, FLOAT32)
            target = TARGETS.get(shape) if is_judged else None
            yield _named(workload, contender) | line | ratios(line, theirs, target)


def ratios(line: Line, theirs: list[Line], target: float | None) -> Line:
    """A target counts every peer, whatever its error. It is not judged if any of them failed."""
    if LAUNCHED not in line:
        return {}
    accurate = [peer for peer in theirs if peer.get("error", math.inf) < TOLERANCE]
    found: Line = {
        "vs best peer": (ratio := _least(theirs) / _least([line])),
        "vs best accurate peer": _least(accurate) / _least([line]),
        "vs best peer, no graphs": _least(theirs, (LAUNCHED,)) / line[LAUNCHED],
    }
    if target:
        is_whole = not any("failure" in each for each in (line, *theirs))
        met = ratio >= target
        found["target"] = verdict(f"{target}×", met) if is_whole or not met else "not judged"
    return found


def _least(lines: list[Line], columns: tuple[str, ...] = (LAUNCHED, REPLAYED)) -> float:
    return min((line[key] for line in lines for key in columns if key in line), default=math.nan)


def _named(workload: Workload, contender: Contender) -> Line:
    return {"workload": str(workload), "contender": contender.name, "products": contender.precision}


def _peers(bench: Bench, workload: Workload) -> Iterator[Contender]:
    # Inductor takes ten seconds for each formula on a CPU, so one rehearses them all.
    rehearsed = HINGE, 32, "one-wave", BFLOAT16
    for kind, formula, function in peers.formulas(workload.operation, workload.dims):
        # A projection by broadcasting has no matrix product to round.
        for precision in [FLOAT32] if "broadcast" in formula else [FLOAT32, TF32, BFLOAT16]:
            case = workload.operation, workload.dims, formula, precision
            is_compiled = kind == "compile" and (case == rehearsed or not bench.rehearse)
            if is_compiled or (kind == "eager" and not bench.compile_only):
                yield Contender(f"{kind} {formula}", function, precision)
    if not bench.compile_only:
        # It spares the rows inside their backward pass. A GPU gains nothing from small tiles.
        plan = careful.Plan("eager", workload.rows, workload.frequencies, keep=True)
        function = functools.partial(careful.OPERATIONS[workload.operation], plan)
        for precision in FLOAT32, TF32:
            yield Contender("careful PyTorch", function, precision, waits=True)
