"""The losses and the other operations, beside careful PyTorch, plain PyTorch and KeOps."""

import functools
from collections import defaultdict

from benchmarks.harness.comparisons import Comparison, Contest, Step, Steps, agreeing
from genfast import functional as F

from . import keops, peers
from .careful import kernels
from .contenders import COMPILED, EAGER, FASTEST, KEOPS, OURS, careful_steps, with_avx2
from .fitted_ball import FittedProblem
from .workloads import FEATURES, HINGE, LOSSES, LargeProblem, Problem, Workload

SHARES_OUTSIDE = 0.1, 0.5, 1.0
# The hinge's target and goal, with a tenth of the rows outside.
HEADLINE_SHAPES = {
    (4096, 2, 4096): (9, 12),
    (1024, 32, 16384): (3.3, 4.5),
    (256, 784, 5000): (1.5, 2),
}
_ODD_SHAPES = dict(
    zip(
        [(4096, 3, 4100), (1024, 30, 16001), (256, 780, 5003)],
        HEADLINE_SHAPES.values(),
        strict=True,
    )
)
_BETWEEN = [
    (2048, 8, 8192),
    (1001, 13, 3001),
    (512, 128, 8192),
    (333, 301, 2503),
    (64, 1, 100),
    (17, 5, 259),
]
_MOST_PHASES_IN_SMALL_CALL = 1 << 16


def _plain_steps(problem: Problem, is_small: bool) -> Steps:
    """In a small call the compiler's guards count, so each formula is compiled for its shape."""
    w, steps = problem.workload, defaultdict[str, dict[str, Step]](dict)
    compiled = functools.partial(kernels.compiled, dynamic=not is_small)
    for peer, formula, function in peers.formulas(w.operation, w.dims, compiled):
        # For large calls, careful PyTorch's fused plans are these formulas with less to do.
        if is_small or "broadcast" not in formula:
            step = functools.partial(problem.step, function, problem.leaves())
            steps[EAGER if peer == "eager" else COMPILED][formula] = step
    if not is_small and w.operation == HINGE:
        del steps[COMPILED]["two-waves"]
    return {**steps}


def _contest(
    workload: Workload, with_all: bool, most: int, kind: type[Problem] = Problem
) -> Contest:
    is_small = workload.rows * workload.frequencies <= _MOST_PHASES_IN_SMALL_CALL
    problem = kind(w := workload.at_most(most))

    def step_of(function: peers.Function) -> Step:
        return functools.partial(problem.step, function, problem.leaves())

    ours, sizes = step_of(getattr(F, w.operation)), (w.rows, w.dims, w.frequencies, w.outputs)
    steps = {OURS: ours} | careful_steps(step_of, w.operation, *sizes, compiled=not is_small)
    steps |= _plain_steps(problem, is_small)
    if with_all:
        steps |= with_avx2(ours)
        if lazy := keops.formula(w.operation, w.outputs):
            steps[KEOPS] = step_of(lazy)
    return agreeing(steps, [t.float() for t in problem.expected], problem.work)


def _compared(
    workload: Workload, aims: tuple[float, float] | None = None, with_all: bool = False
) -> Comparison:
    """`with_all` adds KeOps and our AVX2 kernels."""
    has_aims = aims and workload.operation == HINGE and workload.outside == SHARES_OUTSIDE[0]
    target, goal = aims if aims and has_aims else (1, None)
    targets = {FASTEST: target} | ({EAGER: 2} if workload.operation == FEATURES else {})
    prepare = functools.partial(_contest, workload, with_all)
    return Comparison(str(workload), workload.label, prepare, targets, goal, workload.backward)


def alone(workload: Workload, is_hadamard: bool, most: int) -> Contest:
    problem = LargeProblem(workload.at_most(most), is_hadamard)
    ours = functools.partial(problem.step, getattr(F, workload.operation), problem.leaves())
    return agreeing({OURS: ours}, problem.expected, None if is_hadamard else problem.work)


def _large(workload: Workload) -> Comparison:
    return Comparison(
        str(workload),
        workload.label,
        functools.partial(alone, workload, False),
        takes_seconds=workload.rows * workload.frequencies > 1 << 28,
        most_mebibytes=256,
    )


HEADLINE = [
    _compared(Workload(operation, *shape, outside), aims, outside == SHARES_OUTSIDE[0])
    for operation in LOSSES
    for shape, aims in HEADLINE_SHAPES.items()
    for outside in SHARES_OUTSIDE
]
_FITTED = Workload(HINGE, 4096, 2, 4096)
HEADLINE.append(
    Comparison(
        f"{_FITTED}-converged",
        f"{_FITTED.label} a converged ball",
        # With few rows the sphere passes through all those outside, and the loss is only rounding.
        lambda most: _contest(_FITTED, False, max(most, 1500), FittedProblem),
        {FASTEST: 1},
    )
)
OTHER_SHAPES = [
    *(
        _compared(Workload(operation, *shape, outside), aims)
        for operation in LOSSES
        for shape, aims in _ODD_SHAPES.items()
        for outside in (0.1, 1)
    ),
    *(_compared(Workload(operation, *shape)) for operation in LOSSES for shape in _BETWEEN),
    *(_compared(Workload(operation, 64, 1, 100, outside=1)) for operation in LOSSES),
]
_SHAPE = 4096, 32, 4096
OPERATIONS = [
    _compared(workload, with_all=True)
    for workload in [
        Workload(FEATURES, *_SHAPE, backward=False),
        Workload(FEATURES, *_SHAPE),
        Workload("cosine_features", *_SHAPE),
        Workload("feature_dot", *_SHAPE),
        Workload("feature_dot", *_SHAPE, outputs=10),
        Workload("feature_sum", *_SHAPE),
        Workload("mean_embedding", *_SHAPE),
        Workload("ball_distance_sq", *_SHAPE),
        Workload("mmd_loss", *_SHAPE),
    ]
]
# At 8192 × 32 with D = 2^20, the feature matrix would take 64 GiB.
LARGE = [
    _large(Workload(operation, rows, 32, 2**power))
    for rows, power in [(512, 16), (2048, 16), (8192, 16), (8192, 18), (8192, 20)]
    for operation in LOSSES
]
