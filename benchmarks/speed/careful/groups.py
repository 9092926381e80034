"""The operations on groups, a block of whole groups at a time, with gradients for x alone."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from . import kernels
from .operations import Backward, by_hand, feature_dot
from .tiles import Plan, plans, slices

_BLOCK_ELEMENTS = 1 << 18, 1 << 19, 1 << 20, 1 << 22


def _blocks(plan: Plan, x: Tensor, freq: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Each block's groups and phases, and a buffer like those. plan.height counts groups."""
    buffers = x.new_empty(2, min(plan.height, len(x)), x.shape[1], len(freq))
    for groups in slices(len(x), plan.height):
        phases, spare = buffers[:, : len(block := x[groups])]
        torch.mm(block.flatten(0, 1), freq.T, out=phases.flatten(0, 1))
        yield groups, phases, spare


def _pull_back(slopes: Tensor, freq: Tensor, out: Tensor) -> None:
    torch.mm(slopes.flatten(0, 1), freq, out=out.flatten(0, 1))


def _sums(phases: Tensor) -> Tensor:
    return torch.cat([phases.cos().sum(1), phases.sin().sum(1)], 1)


def _compiled(function: Callable[..., Any], *tensors: Tensor) -> Any:
    return kernels.kernel(function)(*(t.detach() for t in tensors))


def _waves_and_sums(phases: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    cos, sin = phases.cos(), phases.sin()
    return torch.cat([cos.sum(1), sin.sum(1)], 1), cos, sin


def _waves(plan: Plan, phases: Tensor, spare: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each group's sums, the cosines and the sines. Unless they are kept, those are buffers."""
    if plan.mode != "eager":
        return _compiled(_waves_and_sums, phases)
    if plan.keep:
        return _waves_and_sums(phases)
    sin, cos = torch.sin(phases, out=spare), phases.cos_()
    return torch.cat([cos.sum(1), sin.sum(1)], 1), cos, sin


def _slopes_of_waves(cos: Tensor, sin: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return cos * b[:, None] - sin * a[:, None]


def _slopes(plan: Plan, cos: Tensor, sin: Tensor, weight: Tensor) -> Tensor:
    a, b = weight.chunk(2, 1)
    if plan.mode != "eager":
        return _compiled(_slopes_of_waves, cos, sin, a, b)
    return cos.mul_(b[:, None]).addcmul_(sin, a[:, None], value=-1)


def _slopes_of_phases(phases: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return _slopes_of_waves(phases.cos(), phases.sin(), a, b)


def _means(plan: Plan, freq: Tensor, x: Tensor) -> tuple[Tensor, Backward]:
    """Only a compiled plan may compute the waves again, since eager ones are too slow at that."""
    norm, out, kept = len(freq) ** -0.5 / x.shape[1], x.new_empty(len(x), 2 * len(freq)), []
    for groups, phases, spare in _blocks(plan, x, freq):
        if plan.keep:
            out[groups], cos, sin = _waves(plan, phases, spare)
            kept.append((groups, cos, sin))
        else:
            out[groups] = _compiled(_sums, phases)

    def backward(grad: Tensor, needs: Sequence[bool]) -> Sequence[Tensor | None]:
        by_x, scaled = torch.empty_like(x), freq * norm
        for groups, cos, sin in kept:
            _pull_back(_slopes(plan, cos, sin, grad[groups]), scaled, by_x[groups])
        for groups, phases, _ in () if plan.keep else _blocks(plan, x, freq):
            slopes = _compiled(_slopes_of_phases, phases, *grad[groups].chunk(2, 1))
            _pull_back(slopes, scaled, by_x[groups])
        return [by_x]

    return out.mul_(norm), backward


def _matching(plan: Plan, freq: Tensor, target: Tensor, x: Tensor) -> tuple[Tensor, Backward]:
    """One pass gives the losses and their gradients."""
    rows, losses, by_x = x.shape[1], x.new_empty(len(x)), torch.empty_like(x)
    norm = len(freq) ** -0.5 / rows
    scaled = freq * (2 * norm)
    for groups, phases, spare in _blocks(plan, x, freq):
        mean, cos, sin = _waves(plan, phases, spare)
        gap = mean.mul_(norm) - target[groups]
        losses[groups] = (gap * gap).addcmul_(mean, mean, value=1 / (rows - 1)).sum(1)
        slopes = _slopes(plan, cos, sin, gap.add_(mean, alpha=1 / (rows - 1)))
        _pull_back(slopes, scaled, by_x[groups])
    return losses.sub_(1 / (rows - 1)), lambda grad, _: [by_x.mul_(grad[:, None, None])]


def mean_embedding(plan: Plan, x: Tensor, freq: Tensor, scale: Tensor) -> Tensor:
    return by_hand(_means, plan, freq * scale)(x)


def matching_loss(plan: Plan, x: Tensor, freq: Tensor, scale: Tensor, target: Tensor) -> Tensor:
    return by_hand(_matching, plan, freq * scale, target)(x)


def feature_dots(plan: Plan, x: Tensor, freq: Tensor, scale: Tensor, weight: Tensor) -> Tensor:
    """One matrix has enough work to hide the cost of a loop over them."""
    pairs = zip(freq, weight[..., 0], strict=True)
    return torch.stack([feature_dot(plan, x, each, scale, w) for each, w in pairs])[..., None]


def group_formulas(
    operation: str, groups: int, rows: int, dims: int, count: int
) -> Iterator[tuple[Plan, Callable[..., Tensor]]]:
    if operation == "feature_dot":
        for plan in plans(rows, dims, count):
            yield plan, functools.partial(feature_dots, plan)
        return
    function: Any = mean_embedding if operation == "mean_embedding" else matching_loss
    heights = {min(groups, max(1, each // (rows * count))) for each in _BLOCK_ELEMENTS}
    for height in sorted(heights):
        has_two_passes = function is mean_embedding
        found = [Plan("eager", height, count, has_two_passes), Plan("compiled", height, count)]
        if has_two_passes:
            found.append(Plan("compiled", height, count, keep=True))
        for plan in found:
            yield plan, functools.partial(function, plan)
