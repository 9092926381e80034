"""Checks training data, and maps it to and from the standard units that the ball works in."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

# No column spans more standard units than this. Without it, a column that is almost always zero,
# such as a pixel in a corner, would dominate every distance when it is not.
_MOST_UNITS = 8


def as_rows(data: Any) -> Tensor:
    """Finite floats of shape (rows, ...). float64 stays; so do integers too wide for float32."""
    if np.ma.is_masked(data):
        raise ValueError("the data has masked values; fill them, or drop their rows")
    if not isinstance(data, Tensor):
        try:
            array = np.asarray(data)
        except ValueError as error:
            raise ValueError(f"the data is not a rectangular array: {error}") from None
        if array.dtype.kind not in "biuf":
            raise ValueError(f"the data must be real numbers, not {_describe(array.dtype)}")
        wide = np.promote_types(array.dtype, np.float32) != np.float32
        data = torch.from_numpy(np.array(array, np.float64 if wide else np.float32, order="C"))
    if data.layout != torch.strided:
        raise ValueError("the data is a sparse tensor; pass its to_dense()")
    if data.is_complex():
        raise ValueError("the data must be real numbers, not complex numbers")
    if data.ndim == 0:
        raise ValueError("the data is one number; it must have one row for each example")
    if data.numel() == 0:
        raise ValueError(f"the data is empty: its shape is {tuple(data.shape)}")
    wide = data.dtype in (torch.float64, torch.int32, torch.int64)
    rows = data.detach().to(torch.float64 if wide else torch.float32)
    spoiled = ~rows.isfinite().reshape(len(rows), -1).all(1)
    if spoiled.any():
        raise ValueError(
            f"the data has NaN or infinite values in {int(spoiled.sum())} of its {len(rows)} rows, "
            f"first in row {int(spoiled.nonzero()[0])} (counting from 0)"
        )
    return rows


def _describe(dtype: np.dtype[Any]) -> str:
    kinds = {
        "U": "text",
        "S": "text",
        "O": "Python objects",
        "c": "complex numbers",
        "V": "records",
    }
    return kinds.get(dtype.kind, str(dtype))


class _ClampWithWayBack(torch.autograd.Function):
    """A clamp that passes the gradients that lead back into range, so no output sticks outside."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, low: Tensor, high: Tensor) -> Tensor:
        clamped = rows.clamp(low, high)
        ctx.save_for_backward(rows - clamped)
        return clamped

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        (excess,) = ctx.saved_tensors
        return grad.masked_fill(grad * excess.sign() < 0, 0), None, None


class Units(torch.nn.Module):
    """Each column's mean, spread (0 if it is constant) and range, in the data's precision."""

    mean: Tensor
    spread: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        super().__init__()
        self.shape = shape
        for name in "mean", "spread", "low", "high":
            self.register_buffer(name, torch.zeros(math.prod(shape), dtype=dtype))

    def measure(self, rows: Tensor) -> None:
        columns = rows.reshape(len(rows), -1)
        self.low, self.high = low, high = columns.aminmax(dim=0)
        spread = torch.maximum(columns.std(0, correction=0), (high - low) / _MOST_UNITS)
        self.mean.copy_(torch.where(low == high, low, columns.mean(0)))
        self.spread.copy_(torch.where(low == high, 0, spread))
        if not (self.mean.isfinite().all() and self.spread.isfinite().all()):
            raise ValueError(f"the data's values are too large to standardise in {rows.dtype}")

    def require_same_shape(self, rows: Tensor) -> None:
        """Rows may be flat where the training rows were not, or the reverse."""
        shape = tuple(rows.shape[1:])
        if shape != self.shape and (
            math.prod(shape) != len(self.mean) or min(len(shape), len(self.shape)) > 1
        ):
            raise ValueError(
                f"the model was trained on rows of shape {self.shape or (1,)}, "
                f"but these have shape {shape or (1,)}"
            )

    def to_standard(self, rows: Tensor) -> Tensor:
        centered = rows.reshape(len(rows), len(self.mean)) - self.mean
        return (centered / torch.where(self.spread > 0, self.spread, 1)).float()

    def from_standard(self, standard: Tensor) -> Tensor:
        rows = standard * self.spread + self.mean
        clamp = _ClampWithWayBack.apply if self.training else torch.clamp
        rows = clamp(rows, self.low, self.high)
        return rows.reshape(len(standard), *self.shape)
