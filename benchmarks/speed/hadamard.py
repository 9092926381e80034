"""Hadamard frequencies beside our own dense kernels, and beside xGPR where it is installed."""

import functools
import importlib.util

import numpy as np
import torch
from torch import Tensor

import genfast
from benchmarks.harness.comparisons import Comparison, Contest, Step, agreeing
from benchmarks.harness.turns import OURS
from genfast import functional as F

from .workloads import GENERATOR, HINGE, Problem, Workload

DENSE, XGPR = "dense kernels", "xGPR's features"


def _loss(workload: Workload, with_dense: bool) -> Contest:
    problem = Problem(workload, is_hadamard=True)
    operation = getattr(F, workload.operation)
    steps: dict[str, Step] = {OURS: functools.partial(problem.step, operation, problem.leaves())}
    if with_dense:
        inputs = problem.leaves() | {"freq": problem.inputs["freq"].dense()}
        steps[DENSE] = functools.partial(problem.step, operation, inputs)
    return agreeing(steps, problem.expected)


def _mean_embedding(rows: int, dims: int, frequencies: int) -> Contest:
    x, freq, scale = (
        torch.randn(rows, dims),
        genfast.HadamardFrequencies(dims, frequencies),
        dims**-0.5,
    )
    steps: dict[str, Step] = {OURS: lambda: [F.mean_embedding(x, freq, scale)]}
    if importlib.util.find_spec("xGPR"):
        from xGPR.kernels import KERNEL_NAME_TO_CLASS

        theirs = KERNEL_NAME_TO_CLASS["RBF"](
            x.shape, 2 * frequencies, kernel_spec_parms={"intercept": False}
        )
        theirs.set_hyperparams(np.array([1, scale]), logspace=False)
        steps[XGPR] = lambda: [torch.from_numpy(theirs.transform_x(x.numpy()))]
    mean_kernel = (-torch.cdist(x * scale, x * scale).square() / 2).exp().mean()

    def is_right(name: str, found: list[Tensor]) -> bool:
        """Each has its own frequencies, but the same kernel."""
        mean = found[0] if name == OURS else found[0].mean(0)
        return bool(abs(mean.square().sum() - mean_kernel) < 0.01)

    return Contest(steps, is_right)


def _of_loss(
    operation: str, rows: int, dims: int, frequencies: int, gain: float | None
) -> Comparison:
    workload = Workload(operation, rows, dims, frequencies)
    return Comparison(
        f"hadamard-{workload}",
        f"{operation}, {rows} × {dims}, D = {frequencies}",
        functools.partial(_loss, workload, gain is not None),
        {DENSE: gain} if gain else {},
        most_mebibytes=None if gain else 256,
    )


_GAINS = {
    (256, 784, 65536): 5,
    (1024, 65, 16384): 1,
    (333, 3000, 10_000): 1,
    (256, 784, 2**20): None,
}
HADAMARD = [
    *(_of_loss(op, *shape, gain) for shape, gain in _GAINS.items() for op in (HINGE, GENERATOR)),
    Comparison(
        "hadamard-mean",
        "mean_embedding, 256 × 784, D = 65536, forward only",
        lambda: _mean_embedding(256, 784, 65536),
        {XGPR: 3},
    ),
]
