"""The operations on groups of rows, and on batches of frequency matrices."""

import functools

import torch
from torch import Tensor

from benchmarks.harness.comparisons import (
    Comparison,
    Contest,
    Step,
    Steps,
    agreeing,
    with_gradients,
)
from genfast import functional as F

from . import careful
from .careful import kernels
from .contenders import COMPILED, EAGER, FASTEST, OURS, planned_steps
from .peers import Function


def _mean_embedding(x: Tensor, freq: Tensor, scale: Tensor) -> Tensor:
    phases = (x * scale) @ freq.T
    return torch.cat([phases.cos().mean(1), phases.sin().mean(1)], 1) * len(freq) ** -0.5


def _matching_loss(x: Tensor, freq: Tensor, scale: Tensor, target: Tensor) -> Tensor:
    mean = _mean_embedding(x, freq, scale)
    return (mean - target).square().sum(1) - (1 - mean.square().sum(1)) / (x.shape[1] - 1)


def _feature_dot(x: Tensor, freq: Tensor, scale: Tensor, weight: Tensor) -> Tensor:
    phases, (a, b) = (x * scale) @ freq.mT, weight.chunk(2, 1)
    return (phases.cos() @ a + phases.sin() @ b) * freq.shape[1] ** -0.5


_OURS_AND_PLAIN: dict[str, tuple[Function, Function]] = {
    "mean_embedding": (functools.partial(F.mean_embedding, dim=-2), _mean_embedding),
    "matching_loss": (functools.partial(F.matching_loss, dim=-2), _matching_loss),
    "feature_dot": (F.feature_dot, _feature_dot),
}


def _steps(operation: str, sizes: list[int], incoming: Tensor, x: Tensor, *rest: Tensor) -> Steps:
    def step_of(function: Function) -> Step:
        return with_gradients(lambda: function(x, *rest), x, incoming=incoming)

    ours, plain = _OURS_AND_PLAIN[operation]
    return {
        OURS: step_of(ours),
        **planned_steps(step_of, careful.group_formulas(operation, *sizes)),
        EAGER: step_of(plain),
        COMPILED: step_of(kernels.kernel(plain)),
    }


def _exact(operation: str, incoming: Tensor, x: Tensor, *rest: Tensor) -> list[Tensor]:
    x, plain = x.detach().double().requires_grad_(), _OURS_AND_PLAIN[operation][1]
    result = plain(x, *(t.double() for t in rest))
    return [result.detach().float(), torch.autograd.grad(result, x, incoming.double())[0].float()]


def _groups(operation: str, shape: tuple[int, ...], most: int) -> Contest:
    groups, rows, dims, count = sizes = [min(each, most) for each in shape]
    x, freq = torch.randn(groups, rows, dims, requires_grad=True), torch.randn(count, dims)
    inputs, incoming = [x, freq, torch.tensor(dims**-0.5)], torch.randn(groups, 2 * count)
    if operation == "matching_loss":
        inputs.append(_mean_embedding(torch.randn_like(x) + 0.5, *inputs[1:]))
        incoming = torch.rand(groups)
    steps = _steps(operation, sizes, incoming, *inputs)
    return agreeing(steps, _exact(operation, incoming, *inputs))


def _matrices(shape: tuple[int, ...], most: int) -> Contest:
    batch, rows, dims, count = sizes = [min(each, most) for each in shape]
    x, scale = torch.randn(rows, dims, requires_grad=True), torch.tensor(dims**-0.5)
    freq, weight = torch.randn(batch, count, dims), torch.randn(batch, 2 * count, 1)
    incoming = torch.randn(batch, rows, 1)
    # One matrix at a time, since all the phases would take gigabytes in float64.
    parts = zip(incoming.split(1), freq.split(1), weight.split(1), strict=True)
    dots, by_x = zip(*(_exact("feature_dot", i, x, f, scale, w) for i, f, w in parts), strict=True)
    steps = _steps("feature_dot", sizes, incoming, x, freq, scale, weight)
    return agreeing(steps, [torch.cat(dots), torch.stack(by_x).sum(0)])


GROUPS = [
    *(
        Comparison(
            f"{operation}-{groups}x{rows}x{dims}x{count}",
            f"`{operation}`, {groups} groups of {rows} × {dims}, D = {count}",
            functools.partial(_groups, operation, (groups, rows, dims, count)),
            {FASTEST: 2.5},
        )
        for operation in ("mean_embedding", "matching_loss")
        for groups, rows, dims, count in [(640, 16, 49, 256), (631, 17, 47, 259)]
    ),
    *(
        Comparison(
            f"feature_dot-{batch}x{rows}x{dims}x{count}",
            f"`feature_dot`, {batch} matrices of {count} × {dims} on {rows} rows",
            functools.partial(_matrices, (batch, rows, dims, count)),
            {FASTEST: 4},
        )
        for batch, rows, dims, count in [(64, 2048, 6, 1024), (61, 2051, 5, 1001)]
    ),
]
