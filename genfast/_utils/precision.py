"""Modules that stay accurate in a half-precision model."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from .tensors import Device, floating

_HALVES = torch.float16, torch.bfloat16


def widened(dtype: torch.dtype | None) -> torch.dtype | None:
    return torch.float32 if dtype in _HALVES else dtype


class PreciseModule(torch.nn.Module):
    """Keeps the tensors named in `_precise` in float32 when it is given a half-precision type.

    A phase can be in the hundreds, so a frequency rounded to 8 bits gives an unrelated cosine.
    """

    _precise: tuple[str, ...]
    _half: torch.dtype | None = None  # the type that the module was given, if it is such a one
    _is_blank = False  # whether it has left the meta device, and has not been filled since

    def _adopt_type(self, device: Device, dtype: torch.dtype | None) -> Tensor:
        """Returns an empty tensor that carries the device and the type of the precise tensors."""
        like = floating(device, dtype)
        self._half = like.dtype if like.dtype in _HALVES else None
        return like.float() if self._half else like

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        own = self._parameters | self._buffers
        kept = [t for name in self._precise if (t := own.get(name)) is not None]
        if not kept:
            return super()._apply(fn, recurse)
        self._is_blank = self._is_blank or kept[0].is_meta
        self._adopt_type("meta", fn(floating(kept[0].device, self._half or kept[0].dtype)).dtype)
        kept += [t.grad for t in kept if t.is_leaf and t.grad is not None]

        def convert(tensor: Tensor) -> Tensor:
            moved = fn(tensor)
            is_rounded = moved.dtype in _HALVES and moved.dtype != tensor.dtype
            if is_rounded and any(tensor is t for t in kept):
                return tensor.to(moved.device, torch.float32)
            return moved

        return super()._apply(convert, recurse)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        self._is_blank = False
        super()._load_from_state_dict(state, prefix, *rest)
