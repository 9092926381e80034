"""Making the tensors that layers and estimators hold."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

Device = torch.device | str | None


def standard_normal(rows: int, columns: int, rng: torch.Generator | None) -> Tensor:
    """Drawn in float32 on the CPU, so that a seed gives the same layer everywhere."""
    return torch.randn(rows, columns, generator=rng, dtype=torch.float32, device="cpu")


def floating(device: Device, dtype: torch.dtype | None) -> Tensor:
    """An empty tensor that carries a layer's device and type."""
    if dtype is not None and not dtype.is_floating_point:
        raise TypeError(f"dtype must be a floating-point type, not {dtype}")
    return torch.empty(0, device=device, dtype=dtype)


def copied(values: Tensor | ArrayLike, device: Device, dtype: torch.dtype | None) -> Tensor:
    """A contiguous floating-point copy, which by default keeps the device and a floating type."""
    floating("cpu", dtype)
    if not isinstance(values, Tensor):
        # torch takes no array with negative strides.
        values = torch.tensor(
            values.copy() if isinstance(values, np.ndarray) else values, dtype=dtype
        )
    dtype = dtype or (values.dtype if values.is_floating_point() else torch.get_default_dtype())
    return values.detach().to(device, dtype, copy=True).contiguous()


def viewed(array: NDArray[Any], dtype: Any = None) -> Tensor:
    """The array's own memory where torch can take it: not read-only, nor with negative strides."""
    return torch.from_numpy(np.require(array, dtype, requirements=["C", "A", "W"]))


def positive(name: str, values: float | Sequence[float] | Tensor) -> Tensor:
    try:
        tensor = torch.as_tensor(values, dtype=torch.float64, device="cpu").detach().clone()
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be one or more numbers, not {values!r}") from None
    if not (tensor.isfinite() & (tensor > 0)).all():
        raise ValueError(f"{name} must be positive and finite")
    return tensor
