"""Finds what a CUDA graph cannot replay: waits for the device, and Python code that may vary."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

_aten = torch.ops.aten
_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"


class HostWatch(TorchDispatchMode):
    """Lists the operators within it that make the host wait for a device."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device
        self.waits: list[str] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if self._waits(op, args, result):
            self.waits.append(str(op))
        return result

    def _waits(self, op: Any, args: Any, result: Any) -> bool:
        if op in (_aten._to_copy.default, _aten.copy_.default):
            source = args[op is _aten.copy_.default]
            return isinstance(source, Tensor) and source.device != result.device
        if op is _aten.lift_fresh.default:
            # All that shows of torch.tensor(...), which copies from the host.
            return result.device == self._device
        if op is _aten.index.Tensor:
            # Only a mask makes the result's size depend on values.
            return any(index is not None and index.dtype == torch.bool for index in args[1])
        is_there = any(isinstance(arg, Tensor) and arg.device == self._device for arg in args)
        return is_there and not _READS_VALUES.isdisjoint(op.tags)


def has_own_code(network: torch.nn.Module) -> bool:
    """Whether it is more than torch's layers and ours: a class, a function or a hook."""
    return any(
        not type(module).__module__.startswith(("torch.nn.modules.", "genfast."))
        or any(map(callable, vars(module).values()))
        or any(getattr(module, hooks) for hooks in _HOOKS)
        for module in network.modules()
    ) or any(parameter._backward_hooks for parameter in network.parameters())
