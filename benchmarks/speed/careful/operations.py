"""The operations, with the gradients that the benchmarks ask for derived by hand.

Each takes a Plan, and then the arguments of its namesake in genfast.functional.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from . import kernels
from .tiles import Plan, plans

# From the result's gradient and which inputs need one, the inputs' gradients.
Backward = Callable[[Tensor, Sequence[bool]], Sequence[Tensor | None]]


class _ByHand(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, function: Callable[..., tuple[Tensor, Backward]], *inputs: Tensor) -> Any:
        result, ctx.gradients = function(*(t.detach() for t in inputs))
        return result.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return None, *ctx.gradients(grad.contiguous(), ctx.needs_input_grad[1:])


def _dot(plan: Plan, freq: Tensor, rows: Tensor, weight: Tensor) -> tuple[Tensor, Backward]:
    phases = plan.phases(rows, freq)

    def backward(grad: Tensor, needs: Sequence[bool]) -> Sequence[Tensor | None]:
        # Under a hinge, only the rows outside the ball have a gradient.
        index = grad.nonzero()[:, 0]
        grad = grad[index]
        found = phases.of_rows(index).sweep(weight, grad if needs[1] else None, slopes=True)
        by_rows = torch.zeros_like(rows).index_copy_(0, index, found.slopes.mul_(grad[:, None]))
        return by_rows, found.sums

    return phases.sweep(weight, None, dots=True).dots, backward


def _sum(plan: Plan, freq: Tensor, rows: Tensor, values: Tensor) -> tuple[Tensor, Backward]:
    phases = plan.phases(rows, freq)

    def backward(grad: Tensor, needs: Sequence[bool]) -> Sequence[Tensor | None]:
        found = phases.sweep(grad, None, dots=needs[1], slopes=True)
        return found.slopes.mul_(values[:, None]), found.dots if needs[1] else None

    return phases.sweep(None, values).sums, backward


def _product(plan: Plan, freq: Tensor, rows: Tensor, weight: Tensor) -> tuple[Tensor, Backward]:
    """_dot for several outputs, which cannot share one shift."""
    phases, (a, b) = plan.phases(rows, freq), weight.chunk(2)
    out = rows.new_zeros(len(rows), weight.shape[1])
    for down, across, cos, sin in phases.waves():
        out[down].addmm_(cos, a[across]).addmm_(sin, b[across])

    def backward(grad: Tensor, needs: Sequence[bool]) -> Sequence[Tensor | None]:
        by_rows = phases.laid_out(torch.zeros_like(rows))
        by_weight = rows.new_zeros(2, weight.shape[1], len(freq))
        for down, across, cos, sin in phases.waves():
            block = grad[down]
            by_weight[0, :, across].addmm_(block.T, cos)
            by_weight[1, :, across].addmm_(block.T, sin)
            if needs[0]:
                cos.mul_(block @ b[across].T).addcmul_(sin, block @ a[across].T, value=-1)
                by_rows[down].addmm_(cos, phases.freq[across])
        return by_rows, by_weight.mT.reshape(weight.shape)

    return out, backward


def _features(plan: Plan, freq: Tensor, norm: float, rows: Tensor) -> tuple[Tensor, Backward]:
    out = rows.new_empty(len(rows), 2, len(freq))
    for down, across, cos, sin in plan.phases(rows, freq).waves():
        torch.mul(cos, norm, out=out[down, 0, across])
        torch.mul(sin, norm, out=out[down, 1, across])

    def backward(grad: Tensor, needs: Sequence[bool]) -> Sequence[Tensor | None]:
        """The features are their own derivatives, so this needs no trig."""
        by_rows, grad = torch.empty_like(rows), grad.view_as(out)
        height = max(1, plan.height * plan.width // len(freq))
        for block, waves, by_waves in zip(
            *(t.split(height) for t in (by_rows, out, grad)), strict=True
        ):
            if plan.mode == "eager":
                slopes = waves[:, 0] * by_waves[:, 1]
                slopes.addcmul_(waves[:, 1], by_waves[:, 0], value=-1)
            else:
                slopes = kernels.kernel(kernels.phase_slopes)(waves.detach(), by_waves.detach())
            torch.mm(slopes, freq, out=block)
        return [by_rows]

    return out.flatten(1), backward


def _cosines(plan: Plan, freq: Tensor, offsets: Tensor, rows: Tensor) -> tuple[Tensor, Backward]:
    phases, norm = plan.phases(rows, freq), (2 / len(freq)) ** 0.5
    out = rows.new_empty(len(rows), len(freq))
    for down, across, tile in phases.tiles(offsets):
        if plan.mode == "eager":
            torch.mul(tile.cos_(), norm, out=out[down, across])
        else:
            torch.mul(kernels.kernel(kernels.cosines)(tile.detach()), norm, out=out[down, across])

    def backward(grad: Tensor, needs: Sequence[bool]) -> Sequence[Tensor | None]:
        by_rows = torch.zeros_like(rows)
        for down, across, tile in phases.tiles(offsets):
            if plan.mode == "eager":
                tile.sin_().mul_(grad[down, across])
            else:
                tile = kernels.kernel(kernels.sines_times)(
                    tile.detach(), grad[down, across].detach()
                )
            by_rows[down].addmm_(tile, freq[across], alpha=-norm)
        return [by_rows]

    return out, backward


def _generator(
    plan: Plan, freq: Tensor, center: Tensor, radius_sq: Tensor, target: Tensor, rows: Tensor
) -> tuple[Tensor, Backward]:
    phases, count, norm = plan.phases(rows, freq), len(rows), len(freq) ** -0.5
    dots, mean, _ = phases.sweep(center, rows.new_full((count,), norm / count), dots=True)
    excess = dots.mul_(-2 * norm).add_(1 + center @ center - radius_sq).relu_()
    gap = mean - target

    def backward(grad: Tensor, needs: Sequence[bool]) -> Sequence[Tensor | None]:
        """The rows inside share one weight and the rows outside another: one sine for each."""
        by_rows, inside = torch.empty_like(rows), gap.add(mean, alpha=1 / (count - 1))
        for chosen, weight in (excess == 0, inside), (excess != 0, inside - center):
            if len(index := chosen.nonzero()[:, 0]):
                slopes = phases.of_rows(index).sweep(weight, None, slopes=True).slopes
                by_rows.index_copy_(0, index, slopes)
        return [by_rows.mul_(grad * (2 * norm / count))]

    return excess.mean() + gap @ gap - (1 - mean @ mean) / (count - 1), backward


def by_hand(function: Any, *constants: Any) -> Callable[..., Tensor]:
    return functools.partial(_ByHand.apply, functools.partial(function, *constants))


def fourier_features(
    plan: Plan, x: Tensor, freq: Tensor, scale: Tensor, normalize: bool = True
) -> Tensor:
    return by_hand(_features, plan, freq, len(freq) ** -0.5 if normalize else 1)(x * scale)


def cosine_features(plan: Plan, x: Tensor, freq: Tensor, scale: Tensor, offsets: Tensor) -> Tensor:
    return by_hand(_cosines, plan, freq, offsets)(x * scale)


def feature_dot(plan: Plan, x: Tensor, freq: Tensor, scale: Tensor, weight: Tensor) -> Tensor:
    function = _dot if weight.ndim == 1 else _product
    return by_hand(function, plan, freq)(x * scale, weight) * len(freq) ** -0.5


def feature_sum(plan: Plan, x: Tensor, freq: Tensor, scale: Tensor, values: Tensor) -> Tensor:
    return by_hand(_sum, plan, freq)(x * scale, values) * len(freq) ** -0.5


def mean_embedding(plan: Plan, x: Tensor, freq: Tensor, scale: Tensor) -> Tensor:
    return feature_sum(plan, x, freq, scale, x.new_full((len(x),), 1 / len(x)))


def ball_distance_sq(plan: Plan, x: Tensor, freq: Tensor, scale: Tensor, center: Tensor) -> Tensor:
    return (1 + center @ center).sub(feature_dot(plan, x, freq, scale, center), alpha=2)


def ball_hinge_loss(
    plan: Plan, x: Tensor, freq: Tensor, scale: Tensor, center: Tensor, radius_sq: Tensor
) -> Tensor:
    return torch.relu(ball_distance_sq(plan, x, freq, scale, center) - radius_sq).mean()


def generator_loss(
    plan: Plan,
    x: Tensor,
    freq: Tensor,
    scale: Tensor,
    center: Tensor,
    radius_sq: Tensor,
    target: Tensor,
) -> Tensor:
    return by_hand(_generator, plan, freq, center, radius_sq, target)(x * scale)


def mmd_loss(plan: Plan, x: Tensor, y: Tensor, freq: Tensor, scale: Tensor) -> Tensor:
    a, b = mean_embedding(plan, x, freq, scale), mean_embedding(plan, y, freq, scale)
    return (a - b).square().sum() - (1 - a @ a) / (len(x) - 1) - (1 - b @ b) / (len(y) - 1)


_ALL: list[Callable[..., Tensor]] = [
    fourier_features, cosine_features, feature_dot, feature_sum, mean_embedding, ball_distance_sq,
    ball_hinge_loss, generator_loss, mmd_loss,
]  # fmt: skip
OPERATIONS = {function.__name__: function for function in _ALL}


def formulas(
    operation: str, rows: int, dims: int, count: int, outputs: int = 1
) -> Iterator[tuple[Plan, Callable[..., Tensor]]]:
    """The operation under each plan that suits it."""
    # Only a sweep can fuse the projection.
    sweeps = outputs == 1 and not operation.endswith("features")
    for plan in plans(rows, dims, count):
        if sweeps or plan.mode != "fused":
            yield plan, functools.partial(OPERATIONS[operation], plan)
