"""Checks the types and devices of a call's arguments, and casts them to the working precision."""

import numbers
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from genfast._utils.fork import prepare_threads
from genfast._utils.precision import COUNTS_AS
from genfast._utils.tensors import require_storage
from genfast.frequencies import as_matrix

# The arguments for which one number may stand.
MAY_BE_NUMBERS = "scale", "radius_sq"

_FLOATS = torch.float32, torch.float64, torch.float16, torch.bfloat16


def promoted(**named: Any) -> tuple[list[Any], torch.dtype]:
    """The arguments in the working precision, and the type that the result should have.

    Frequencies that are not dense come back as a FrequencyMatrix.
    """
    matrix = as_matrix(named["freq"], may_be_batch=True)
    named["freq"] = matrix.stored
    dtype = promoted_type(named, matrix.counts_as)
    device, working = named["x"].device, working_type(dtype)
    named = {name: cast(name, value, working, device) for name, value in named.items()}
    if matrix.kind != "dense":
        is_same = named["freq"] is matrix.stored
        named["freq"] = matrix if is_same else type(matrix)(named["freq"], matrix.dims)
    return list(named.values()), dtype


def promoted_type(named: Mapping[str, Any], counts_as: Mapping[str, torch.dtype]) -> torch.dtype:
    """Checks that these are dense floating-point tensors on the device of the first, x."""
    if not torch.compiler.is_compiling():
        prepare_threads()
    dtype = device = None
    for name, value in named.items():
        if not isinstance(value, Tensor):
            if name in MAY_BE_NUMBERS and isinstance(value, numbers.Real):
                continue
            raise not_a_tensor(name, value)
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
    assert dtype is not None
    return dtype


def not_a_tensor(name: str, value: object) -> TypeError:
    expected = "a tensor or a number" if name in MAY_BE_NUMBERS else "a tensor"
    return TypeError(f"{name} must be {expected}, not {type(value).__name__}")


def working_type(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def autocast_type(dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """The type of torch's matrix product of such tensors, here and now."""
    kind = device.type
    if dtype is torch.float64 or kind == "meta" or not torch.is_autocast_enabled(kind):
        return dtype
    return torch.get_autocast_dtype(kind)


def cast(name: str, value: Any, dtype: torch.dtype, device: torch.device) -> Any:
    """A number stays one."""
    if not isinstance(value, Tensor):
        return value if isinstance(value, (float, int)) else float(value)
    if value.dtype is dtype and value.device == device:
        return value
    require_storage(name, value)
    if value.device == device:
        return value.to(dtype)
    # A sum takes a CPU number as a kernel argument. A copy would wait for the device.
    return torch.zeros((), dtype=dtype, device=device) + value.to(dtype)


def rounded(result: Tensor, dtype: torch.dtype) -> Tensor:
    return result if result.dtype == dtype else result.to(dtype)
