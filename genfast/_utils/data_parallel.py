"""Keeps a layer the same on all the ranks of a DistributedDataParallel, and sums over them.

The wrapper may be told to leave buffers alone, such as random frequencies. And it averages only the
gradients that follow a call of its own. Either would let the ranks differ in silence.
"""

import functools
import weakref
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook
from torch.nn.parallel import DistributedDataParallel


class _Calls:
    """A forward pre-hook, which notes that its wrapper expects a backward pass."""

    awaits_backward = False

    def __call__(self, *_: Any) -> None:
        self.awaits_backward |= torch.is_grad_enabled()


@functools.cache
def watch_wrappers() -> None:
    """From now on, a layer that is wrapped has its `_adopt_group` and `_when_wrapped` called."""

    def on_wrapping(wrapper: nn.Module, _: str, wrapped: nn.Module | None) -> None:
        if not (isinstance(wrapper, DistributedDataParallel) and wrapped is not None):
            return
        has_others = dist.get_world_size(wrapper.process_group) > 1
        for layer in wrapped.modules():
            if adopt := getattr(type(layer), "_adopt_group", None):
                adopt(layer, wrapper.process_group)
            if has_others and (notify := getattr(type(layer), "_when_wrapped", None)):
                notify(layer, wrapper)

    register_module_module_registration_hook(on_wrapping)


def require_averaging(wrapper: nn.Module, parameter: Tensor, remedy: str) -> None:
    calls = _Calls()

    def require_call(_: Tensor) -> None:
        if not calls.awaits_backward:
            raise RuntimeError(
                "this gradient would not be averaged over the ranks, because "
                f"DistributedDataParallel sees only its own `forward`; {remedy}"
            )
        calls.awaits_backward = False

    wrapper.register_forward_pre_hook(calls)
    weakref.finalize(wrapper, parameter.register_post_accumulate_grad_hook(require_call).remove)


def count_ranks(group: Any) -> int:
    """None stands for all ranks, here and below. A program that is not distributed has one."""
    return dist.get_world_size(group) if dist.is_available() and dist.is_initialized() else 1


def first_ranks(tensor: Tensor, group: Any) -> Tensor:
    """The first rank's tensor, by way of a sum, since torch.compile cannot trace a broadcast."""
    return summed_over_ranks(torch.zeros_like(tensor) if dist.get_rank(group) else tensor, group)


def summed_over_ranks(tensor: Tensor, group: Any) -> Tensor:
    """Its gradient is summed too, so the ranks' gradients average to that of their mean loss."""
    return _Sum.apply(tensor, group)


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, group: Any) -> Tensor:
        ctx.group, total = group, tensor.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _Sum.apply(grad, ctx.group), None
