"""Modules that stay accurate in a half-precision model."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from .data_parallel import watch_wrappers
from .pickling import VersionedPickle
from .sharding import ShardableModule, is_sharded
from .tensors import Device, floating

HALVES = torch.float16, torch.bfloat16
COUNTS_AS = "_genfast_counts_as"


def widened(dtype: torch.dtype | None) -> torch.dtype | None:
    return torch.float32 if dtype in HALVES else dtype


class PreciseModule(VersionedPickle, ShardableModule):
    """Keeps the tensors named in `_precise` in float32 when it is given a half-precision type.

    A phase can be in the hundreds, so a frequency rounded to 8 bits gives an unrelated cosine.
    When those tensors leave the meta device they hold NaN, and not values that could pass for real.
    """

    _precise: tuple[str, ...]
    _half: torch.dtype | None = None  # the type that the module was given, if it is such a one

    def _adopt_type(self, device: Device, dtype: torch.dtype | None) -> Tensor:
        """Returns an empty tensor that carries the device and the type of the precise tensors."""
        watch_wrappers()
        like = floating(device, dtype)
        self._half = like.dtype if like.dtype in HALVES else None
        return like.float() if self._half else like

    def _precise_tensors(self) -> list[Tensor]:
        own = self._parameters | self._buffers
        return [t for name in self._precise if (t := own.get(name)) is not None]

    def _refuse_rounding(self) -> None:
        """For parameters that were cast without `to`, as a mixed-precision policy casts them."""
        for name, parameter in self._parameters.items():
            if parameter is not None and parameter.dtype in HALVES and name in self._precise:
                raise RuntimeError(
                    f"{name} has been rounded to half precision, which would spoil the result; "
                    "leave this layer out of the mixed-precision policy, by sharding it in a call "
                    "of its own with MixedPrecisionPolicy(output_dtype=...)"
                )

    def _label_tensors(self) -> None:
        """So that a function which is given one still returns the module's type."""
        for tensor in self._precise_tensors():
            vars(tensor).pop(COUNTS_AS, None)
            if self._half:
                setattr(tensor, COUNTS_AS, self._half)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        if not (kept := self._precise_tensors()):
            return super()._apply(fn, recurse)
        was_meta = kept[0].is_meta
        self._adopt_type("meta", fn(floating(kept[0].device, self._half or kept[0].dtype)).dtype)
        kept += [t.grad for t in kept if t.is_leaf and t.grad is not None]

        def convert(tensor: Tensor) -> Tensor:
            moved = fn(tensor)
            if not any(tensor is t for t in kept):
                return moved
            if moved.dtype in HALVES and moved.dtype != tensor.dtype:
                return tensor.to(moved.device, torch.float32)
            return moved.fill_(torch.nan) if was_meta and not moved.is_meta else moved

        super()._apply(convert, recurse)
        self._label_tensors()
        return self

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        super()._load_from_state_dict(state, prefix, *rest)
        # With assign=True the state brings its own type.
        if any(t.dtype != torch.float32 for t in self._precise_tensors()):
            self._half = None
        self._label_tensors()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        watch_wrappers()
        self._label_tensors()


def is_blank(tensor: Any) -> bool:
    """Whether a precise tensor has not been filled since it left the meta device."""
    values = tensor.to_local() if is_sharded(tensor) else tensor
    return not values.is_meta and bool(values.detach().reshape(-1)[:1].isnan().any())
