"""The contenders' names, as the tables print them, and the steps that several contests share."""

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable

from torch import Tensor

from benchmarks.harness.comparisons import Step, Steps
from genfast.backends import cpu

from . import careful
from .peers import Function

OURS, OURS_AVX2 = "genfast", "genfast with AVX2"
CAREFUL, CAREFUL_COMPILED = "careful eager", "careful compiled"
EAGER, COMPILED, BLOCKED = "plain eager", "plain compiled", "plain in blocks"
KEOPS, FAISS, PRODUCT = "KeOps", "faiss", "bare product"
PYTORCH = CAREFUL, CAREFUL_COMPILED, EAGER, COMPILED, BLOCKED
FASTEST = "fastest PyTorch"  # whichever of those it is


def careful_steps(
    step_of: Callable[[Function], Step], operation: str, *sizes: int, compiled: bool = True
) -> Steps:
    """Careful PyTorch under every plan. `sizes` are those of careful.formulas."""
    formulas = careful.formulas(operation, *sizes)
    return planned_steps(step_of, [f for f in formulas if compiled or f[0].mode == "eager"])


def planned_steps(
    step_of: Callable[[Function], Step], formulas: Iterable[tuple[careful.Plan, Function]]
) -> Steps:
    steps: dict[str, dict[str, Step]] = defaultdict(dict)
    for plan, function in formulas:
        steps[CAREFUL if plan.mode == "eager" else CAREFUL_COMPILED][str(plan)] = step_of(function)
    return {**steps}


def with_avx2(step: Step) -> Steps:
    """The same step on the AVX2 kernels, if the processor's own are those for AVX-512."""
    return (
        {OURS_AVX2: functools.partial(_on_avx2, step)} if cpu.instruction_set() == "avx512" else {}
    )


def _on_avx2(step: Step) -> list[Tensor]:
    os.environ["GENFAST_CPU_ISA"] = "avx2"
    try:
        assert cpu.instruction_set() == "avx2"
        return step()
    finally:
        del os.environ["GENFAST_CPU_ISA"]
