"""One to three columns, where the sums are non-uniform Fourier transforms."""

import functools
import itertools
import math
import random
from typing import Any

import finufft
import numpy as np
import torch
from torch import Tensor

import genfast
from benchmarks.harness import trials
from benchmarks.harness.comparisons import (
    TOLERANCE,
    Comparison,
    Contest,
    Step,
    Steps,
    agree,
    agreeing,
)
from genfast import functional as F
from genfast.frequencies.spectra import Spectrum

from . import careful
from .contenders import CAREFUL, CAREFUL_COMPILED, FASTEST, OURS
from .workloads import GENERATOR, LOSSES, Problem, Workload

DIRECT, BY_HAND, TUNED = "our direct kernels", "FINUFFT", "tuned FINUFFT"
_DOT = "feature_dot"
_SHAPES = [
    (4096, 2, 4096),
    (65536, 1, 4096),
    (65536, 2, 4096),
    (65536, 2, 65536),
    (262144, 2, 1024),
    (2**20, 2, 16384),
    (4096, 3, 4096),
    (262144, 3, 16384),
    (70001, 2, 3999),
    (250007, 3, 16001),
]
# Careful PyTorch takes seconds for all rows, so its plan is chosen on so many.
_ROWS_FOR_TUNING = 1024
_SWEEP_POINTS, _PHASE_ROUNDING = 60, 1e-6
# Of a phase, for each number of columns. At the top, no grid pays.
_WIDEST_DEVIATION = {1: 2**15, 2: 2**8, 3: 2**4}


def _finufft(x: Tensor, freq: Tensor, scale: Tensor, weight: Tensor, **options: Any) -> Tensor:
    """In float64, since its float32 is far less accurate than plain PyTorch."""
    rows, waves = (np.ascontiguousarray(t.numpy().T, np.float64) for t in (x * scale, freq))
    values = torch.complex(*weight.chunk(2)).numpy().astype(np.complex128) / len(freq) ** 0.5
    is_adjoint, unused = options.pop("adjoint", False), [None] * (3 - len(rows))
    plan = finufft.Plan(3, len(rows), isign=1 if is_adjoint else -1, showwarn=0, **options)
    sources, targets = (rows, waves) if is_adjoint else (waves, rows)
    plan.setpts(*sources, *unused, *targets, *unused)
    found = (plan.execute_adjoint if is_adjoint else plan.execute)(values)
    return torch.from_numpy(found.real.astype(np.float32))


def _directly(step: Step) -> list[Tensor]:
    with genfast.backend("cpu"):
        return step()


def _ours_and_direct(problem: Problem) -> tuple[Steps, list[Tensor]]:
    """With the direct kernels' results, which the other benchmarks compare with float64."""
    function = getattr(F, problem.workload.operation)
    ours = functools.partial(problem.step, function, problem.leaves())
    return {OURS: ours, DIRECT: functools.partial(_directly, ours)}, _directly(ours)


def _dot(workload: Workload, most: int) -> Contest:
    problem = Problem(workload.at_most(most))
    steps, expected = _ours_and_direct(problem)

    def step_with(**options: Any) -> Step:
        return lambda: [_finufft(**problem.inputs, **options)]

    steps[BY_HAND] = step_with(eps=1e-6)
    steps[TUNED] = {
        f"adjoint={adjoint}, sort={sort}": step_with(eps=1e-7, adjoint=adjoint, spread_sort=sort)
        for adjoint, sort in itertools.product([False, True], [0, 1])
    }
    return agreeing(steps, expected)


def _loss(workload: Workload, most: int) -> Contest:
    problem = Problem(w := workload.at_most(most))
    steps, expected = _ours_and_direct(problem)
    fewer = Problem(Workload(GENERATOR, min(w.rows, _ROWS_FOR_TUNING), w.dims, w.frequencies))
    formulas = dict(careful.formulas(GENERATOR, fewer.workload.rows, w.dims, w.frequencies))
    tries = {plan: functools.partial(fewer.step, f, fewer.leaves()) for plan, f in formulas.items()}
    for step in tries.values():
        step()  # This compiles it.
    plan = trials.fastest(tries)
    step = functools.partial(problem.step, formulas[plan], problem.leaves())
    return agreeing(steps | {CAREFUL if plan.mode == "eager" else CAREFUL_COMPILED: step}, expected)


def _heavy_tails(workload: Workload, most: int) -> Contest:
    w, rng = workload.at_most(most), torch.Generator().manual_seed(0)
    problem = Problem(w, freq=Spectrum("matern", 1.5).draw(w.frequencies, w.dims, rng))
    problem.inputs["x"][w.rows // 3, 0] = 1e6 / problem.inputs["scale"][0]
    return agreeing(*_ours_and_direct(problem))


def _swept(workload: Workload, deviation: float, most: int) -> Contest:
    w, rng = workload.at_most(most), torch.Generator().manual_seed(1)
    problem = Problem(w, freq=deviation * torch.randn(w.frequencies, w.dims, generator=rng))
    steps, expected = _ours_and_direct(problem)
    # The direct kernels round such phases, as plain PyTorch does.
    tolerance = max(TOLERANCE, _PHASE_ROUNDING * deviation)
    return Contest(steps, lambda _, found: agree(found, expected, tolerance))


def _sweep() -> list[Comparison]:
    """Seeded sizes and extents, from where no transform pays to where one gains tenfold."""
    rng, found = random.Random(0), list[Comparison]()
    while len(found) < _SWEEP_POINTS:
        dims, rows, count = rng.randint(1, 3), *(int(2 ** rng.uniform(7, 18)) for _ in range(2))
        operation = rng.choice([_DOT, "mean_embedding", *LOSSES])
        deviation = round(_WIDEST_DEVIATION[dims] ** rng.random())
        if 21 < math.log2(rows * count) < 29:
            w = Workload(operation, rows, dims, count, backward=operation in LOSSES)
            prepare = functools.partial(_swept, w, deviation)
            label = f"{w.label}, phases of about {deviation}"
            found.append(Comparison(str(w), label, prepare, {DIRECT: 0.9}))
    return found


_DOTS = [Workload(_DOT, *shape, backward=False) for shape in _SHAPES]
_LARGE = [Workload(GENERATOR, 65536, 2, 65536), Workload(GENERATOR, 65001, 2, 66003)]
FEW_COLUMNS = [
    *(Comparison(str(w), w.label, functools.partial(_dot, w), {BY_HAND: 0.95}) for w in _DOTS),
    *(
        Comparison(str(w), w.label, functools.partial(_loss, w), {FASTEST: 100, DIRECT: 20})
        for w in _LARGE
    ),
    *(
        Comparison(
            f"{w}-tails",
            f"{w.label}, Matérn-3/2, one far row",
            functools.partial(_heavy_tails, w),
            {DIRECT: 5},
        )
        for w in _LARGE
    ),
]
SWEEP = _sweep()
