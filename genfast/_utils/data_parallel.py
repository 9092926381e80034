"""Keeps a layer the same on all the ranks of a DistributedDataParallel.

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
    """From now on, a layer that is wrapped has its `_when_wrapped` called."""

    def on_wrapping(wrapper: nn.Module, _: str, wrapped: nn.Module | None) -> None:
        if not (isinstance(wrapper, DistributedDataParallel) and wrapped is not None):
            return
        for layer in wrapped.modules() if dist.get_world_size(wrapper.process_group) > 1 else ():
            if notify := getattr(type(layer), "_when_wrapped", None):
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
