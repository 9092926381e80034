"""Checks the arguments of genfast.functional and brings them to the form that kernels take."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from genfast._utils.precision import COUNTS_AS
from genfast._utils.tensors import require_storage
from genfast.frequencies import as_matrix
from genfast.ops.eager import MAY_BE_NUMBERS

_FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def promoted_type(
    named: dict[str, Any], counts_as: Mapping[str, torch.dtype]
) -> torch.dtype | None:
    """Checks that these are dense floating-point tensors on the device of the first, x."""
    dtype = device = None
    for name, value in named.items():
        if not isinstance(value, Tensor):
            if name in MAY_BE_NUMBERS and isinstance(value, numbers.Real):
                continue
            expected = "a tensor or a number" if name in MAY_BE_NUMBERS else "a tensor"
            raise TypeError(f"{name} must be {expected}, not {type(value).__name__}")
        if (own := value.dtype) not in _FLOATS:
            raise TypeError(f"{name} must be a floating-point tensor, not {value.dtype}")
        if value.layout != torch.strided:
            raise TypeError(f"{name} must be a dense tensor, not {value.layout}")
        if dtype is None:
            dtype, device = own, value.device
        # As in torch, a tensor without dimensions may stay on the CPU and sets no precision.
        elif value.device != device and not (value.is_cpu and value.ndim == 0):
            raise ValueError(f"{name} is on {value.device}, but x is on {device}")
        elif own != dtype and value.ndim:
            own = counts_as.get(name) or getattr(value, COUNTS_AS, own)
            dtype = torch.promote_types(dtype, own)
    return dtype


class Arguments:
    """One call's tensors. Each method returns one of them, checked, in the working precision.

    Operators check storage for their kernels. Check it first wherever torch reads a tensor instead.
    """

    def __init__(self, **named: Any) -> None:
        matrix = as_matrix(named["freq"])
        self._named, named["freq"] = named, matrix.stored
        self.frequencies, self.dims = matrix.count, matrix.dims
        dtype = promoted_type(named, matrix.counts_as)
        self.device = named["x"].device
        self.working = torch.float64 if dtype == torch.float64 else torch.float32
        self.dtype: torch.dtype = dtype or self.working

    def projection(self, name: str = "x") -> tuple[Tensor, Tensor, Tensor]:
        """Rows (N, d), the tensor that stores freq, and scale (d,)."""
        x, scale = self.get(name), self.get("scale", (self.dims,))
        if x.ndim == 0 or x.shape[-1] != self.dims:
            raise ValueError(
                f"{name} must have shape (..., {self.dims}) to match freq, not {tuple(x.shape)}"
            )
        if x.ndim != 2:
            require_storage(name, x)
            x = x.reshape(math.prod(x.shape[:-1]), self.dims)
        if scale.shape != (self.dims,):
            if scale.shape not in ((), (1,)):
                raise ValueError(
                    f"scale must be one number or have shape ({self.dims},), "
                    f"not {tuple(scale.shape)}"
                )
            scale = scale.expand(self.dims)
        return x, self.get("freq"), scale

    def shaped(self, name: str, shape: tuple[int, ...], meaning: str) -> Tensor:
        value = self.get(name)
        if value.shape != shape:
            raise ValueError(
                f"{name} must have shape {tuple(shape)}, {meaning}, not {tuple(value.shape)}"
            )
        return value

    def per_feature(self, name: str) -> Tensor:
        return self.shaped(name, (2 * self.frequencies,), "two entries for each row of freq")

    def radius_sq(self) -> Tensor:
        value = self.get("radius_sq")
        if value.numel() != 1:
            raise ValueError(f"radius_sq must be one number, not of shape {tuple(value.shape)}")
        return value.reshape(()) if value.ndim else value

    def result(self, value: Tensor) -> Tensor:
        return value if value.dtype == self.dtype else value.to(self.dtype)

    def per_row(self, value: Tensor) -> Tensor:
        """A result with a first dimension of N, in x's leading shape."""
        x, value = self._named["x"], self.result(value)
        return value if x.ndim == 2 else value.reshape(x.shape[:-1] + value.shape[1:])

    def get(self, name: str, shape: tuple[int, ...] = ()) -> Tensor:
        """A number fills a tensor of this shape."""
        value = self._named[name]
        if not isinstance(value, Tensor):
            return torch.full(shape, value, dtype=self.working, device=self.device)
        if value.dtype is self.working and value.device == self.device:
            return value
        require_storage(name, value)
        if value.device == self.device:
            return value.to(self.working)
        # A sum takes a CPU number as a kernel argument. A copy would wait for the device.
        return torch.zeros((), dtype=self.working, device=self.device) + value.to(self.working)
