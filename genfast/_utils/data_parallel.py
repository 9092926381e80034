"""Notices a backward pass that DistributedDataParallel does not average.

The wrapper averages only the gradients that follow a call of its own. Any other method of the
wrapped module would let the ranks drift apart in silence.
"""

import functools
import weakref
from typing import Any

import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook
from torch.nn.parallel import DistributedDataParallel


class _Calls:
    """A forward pre-hook, which notes that its wrapper has been called."""

    awaits_backward = False

    def __call__(self, *_: Any) -> None:
        self.awaits_backward = True


@functools.cache
def watch_wrappers(layer_class: type[nn.Module], parameter: str, remedy: str) -> None:
    """From now on, that parameter of a wrapped layer refuses a gradient that is not averaged."""

    def on_wrapping(wrapper: nn.Module, _: str, wrapped: nn.Module | None) -> None:
        if not (isinstance(wrapper, DistributedDataParallel) and wrapped is not None):
            return
        for layer in wrapped.modules() if dist.get_world_size(wrapper.process_group) > 1 else ():
            if isinstance(layer, layer_class) and layer.get_parameter(parameter).requires_grad:
                _watch(wrapper, layer.get_parameter(parameter), remedy)

    register_module_module_registration_hook(on_wrapping)


def _watch(wrapper: nn.Module, parameter: Tensor, remedy: str) -> None:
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
