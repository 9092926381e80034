"""Hadamard frequencies beside the same ones as a matrix, and beside xGPR where it is installed."""

import functools
import importlib.util

import numpy as np
import torch
from torch import Tensor

import genfast
from benchmarks.harness.comparisons import Comparison, Contest, Step, Steps, agreeing
from genfast import functional as F

from .contenders import OURS, careful_steps
from .operations import alone
from .peers import Function
from .workloads import LOSSES, Problem, Workload

DENSE, XGPR = "our dense kernels", "xGPR"
_HEADLINE = 256, 784, 65536


def _loss(workload: Workload, most: int) -> Contest:
    problem = Problem(w := workload.at_most(most), is_hadamard=True)
    operation, dense = getattr(F, w.operation), {"freq": problem.inputs["freq"].dense()}

    def step_of(function: Function) -> Step:
        return functools.partial(problem.step, function, problem.leaves() | dense)

    steps: Steps = {
        OURS: functools.partial(problem.step, operation, problem.leaves()),
        DENSE: step_of(operation),
    }
    if (workload.rows, workload.dims, workload.frequencies) == _HEADLINE:
        steps |= careful_steps(step_of, w.operation, w.rows, w.dims, w.frequencies)
    return agreeing(steps, problem.expected)


def _mean_embedding(rows: int, dims: int, frequencies: int) -> Contest:
    x, freq, scale = (
        torch.randn(rows, dims),
        genfast.HadamardFrequencies(dims, frequencies),
        dims**-0.5,
    )
    steps: Steps = {OURS: lambda: [F.mean_embedding(x, freq, scale)]}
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


_GAINS = {_HEADLINE: 5, (1024, 65, 16384): 1, (333, 3000, 10_000): 1}
HADAMARD = [
    *(
        Comparison(str(w), w.label, functools.partial(_loss, w), {DENSE: gain})
        for shape, gain in _GAINS.items()
        for w in (Workload(operation, *shape) for operation in LOSSES)
    ),
    *(
        Comparison(str(w), w.label, functools.partial(alone, w, True), most_mebibytes=256)
        for w in (Workload(operation, 256, 784, 2**20) for operation in LOSSES)
    ),
    Comparison(
        "mean",
        "`mean_embedding`, 256 × 784, D = 65536, forward only",
        lambda most: _mean_embedding(min(256, most), 784, 65536),
        {XGPR: 3},
    ),
]
