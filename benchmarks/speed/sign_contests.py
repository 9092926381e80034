"""The sign projection beside PyTorch, faiss and the matrix product alone."""

import dataclasses
import functools
from collections import defaultdict

from torch import Tensor

from benchmarks.harness.comparisons import Comparison, Contest, Step, Steps, with_gradients
from benchmarks.harness.limits import Work

from . import careful, signs
from .contenders import (
    BLOCKED,
    CAREFUL,
    CAREFUL_COMPILED,
    EAGER,
    FAISS,
    FASTEST,
    OURS,
    PRODUCT,
    with_avx2,
)
from .signs import SignProblem, SignWorkload

_NAMES = {signs.TORCH: EAGER, signs.BLOCKED: BLOCKED, signs.FAISS: FAISS, signs.PRODUCT: PRODUCT}


def _contest(workload: SignWorkload, most: int) -> Contest:
    rows, dims, planes = (min(n, most) for n in (workload.rows, workload.dims, workload.planes))
    problem = SignProblem(w := dataclasses.replace(workload, rows=rows, dims=dims, planes=planes))
    inputs, theirs = (
        (problem.x, problem.normals, problem.offsets),
        defaultdict[str, dict[str, Step]](dict),
    )
    for comparer, height, function in careful.sign_formulas(rows, dims, planes * w.sets, w.packed):
        name = CAREFUL_COMPILED if comparer == "compiled" else CAREFUL
        step = with_gradients(functools.partial(function, *inputs))
        theirs[name][f"{comparer}, blocks of {height}"] = step
    for name, formula, call in problem.peers():
        theirs[_NAMES[name]][formula] = with_gradients(call)
    steps: Steps = {OURS: (ours := with_gradients(problem.ours)), **theirs}
    if workload in signs.HEADLINE:
        steps |= with_avx2(ours)

    def is_right(name: str, found: list[Tensor]) -> bool:
        return (problem.product_is_right if name == PRODUCT else problem.is_right)(found[0])

    size = sum(t.nbytes for t in (*inputs, *ours()))
    return Contest(steps, is_right, Work(2 * rows * dims * planes * w.sets, 0, size))


_TARGETS: dict[SignWorkload, dict[str, float]] = {
    signs.HEADLINE[0]: {BLOCKED: 5, FAISS: 6},
    signs.HEADLINE[1]: {PRODUCT: 0.87},
    SignWorkload(100_000, 2, 200): {BLOCKED: 5},
    SignWorkload(10_007, 131, 777): {},
    SignWorkload(2000, 3072, 1000): {},
    SignWorkload(1, 128, 256): {},
    SignWorkload(4096, 32, 64, sets=32): {},
    SignWorkload(65536, 16, 1024, packed=False): {},
    SignWorkload(8192, 784, 4096, packed=False): {},
}
SIGNS = [
    Comparison(
        str(w), w.label, functools.partial(_contest, w), {FASTEST: 1} | more, gradients=False
    )
    for w, more in _TARGETS.items()
]
