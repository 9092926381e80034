"""Finds waits for the device, which a CUDA graph cannot replay."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

_aten = torch.ops.aten
_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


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
            source = args[1] if op is _aten.copy_.default else args[0]
            return isinstance(source, Tensor) and source.device != result.device
        if op is _aten.lift_fresh.default:
            # All that shows of torch.tensor(...), which copies from the host.
            return result.device == self._device
        if op is _aten.index.Tensor:
            # Only a mask makes the result's size depend on values.
            return any(index is not None and index.dtype == torch.bool for index in args[1])
        is_there = any(isinstance(arg, Tensor) and arg.device == self._device for arg in args)
        return is_there and not _READS_VALUES.isdisjoint(op.tags)
