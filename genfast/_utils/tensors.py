"""Making and checking tensors, and controlling their precision and their random numbers."""

import contextlib
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from .checks import require_seed
from .fork import prepare_threads

Device = torch.device | str | None

_NO_DISPATCH = Tensor.__torch_dispatch__


def without_autocast(device: torch.device) -> contextlib.AbstractContextManager[object]:
    if device.type != "meta" and torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return contextlib.nullcontext()


def require_storage(name: str, tensor: Tensor) -> None:
    """Storage can be shrunk or freed under a tensor. Many of torch's own operators then crash."""
    if type(tensor).__torch_dispatch__ is not _NO_DISPATCH or torch.compiler.is_compiling():
        return
    if not torch._C._has_storage(tensor):
        if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            require_storage(name, torch._C._functorch.get_unwrapped(tensor))
        return
    if not (tensor.is_cpu or tensor.is_cuda):
        return
    if needed := lacks_storage(tensor):
        held = tensor.untyped_storage().nbytes()
        raise RuntimeError(
            f"the storage of {name} was freed or shrunk: it has {held} bytes, and needs {needed}"
        )


def lacks_storage(tensor: Tensor) -> int:
    """The bytes that a plain tensor needs, if its storage has fewer. Otherwise 0."""
    if not (count := tensor.numel()):
        return 0
    if not tensor.is_contiguous():
        steps = tensor.stride()
        count = 1 + sum(map(operator.mul, tensor.shape, steps)) - sum(steps)
    needed = int(tensor.storage_offset() + count) * tensor.itemsize
    return needed if tensor.untyped_storage().nbytes() < needed else 0


def seeded_generator(seed: int | None) -> torch.Generator | None:
    """None, for no seed, stands for torch's global generator."""
    require_seed(seed)
    prepare_threads()
    return None if seed is None else torch.Generator("cpu").manual_seed(int(seed))


@contextlib.contextmanager
def seeded_weights(seed: int) -> Iterator[None]:
    """Layers made within start from this seed, and leave torch's global generator as it was."""
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        torch.default_generator.manual_seed(seed)
        yield


def standard_normal(rows: int, columns: int, rng: torch.Generator | None) -> Tensor:
    """Drawn in float32 on the CPU, so that a seed gives the same layer everywhere."""
    return torch.randn(rows, columns, generator=rng, dtype=torch.float32, device="cpu")


def floating(device: Device, dtype: torch.dtype | None) -> Tensor:
    """An empty tensor that carries a layer's device and type."""
    prepare_threads()
    if dtype is not None and not dtype.is_floating_point:
        raise TypeError(f"dtype must be a floating-point type, not {dtype}")
    return torch.empty(0, device=device, dtype=dtype)


def copied(values: Tensor | ArrayLike, device: Device, dtype: torch.dtype | None) -> Tensor:
    """A contiguous floating-point copy, which by default keeps the device and a floating type."""
    floating("cpu", dtype)
    if not isinstance(values, Tensor):
        # torch takes no array with negative strides.
        values = values.copy() if isinstance(values, np.ndarray) else values
        values = torch.tensor(values, dtype=dtype)
    require_storage("the given tensor", values)
    dtype = dtype or (values.dtype if values.is_floating_point() else torch.get_default_dtype())
    return values.detach().to(device, dtype, copy=True).contiguous()


def viewed(array: NDArray[Any], dtype: Any = None) -> Tensor:
    """The array's own memory where torch can take it: not read-only, nor with negative strides."""
    prepare_threads()
    return torch.from_numpy(np.require(array, dtype, requirements=["C", "A", "W"]))


def positive(name: str, values: float | Sequence[float] | Tensor) -> Tensor:
    try:
        tensor = torch.as_tensor(values, dtype=torch.float64, device="cpu").detach().clone()
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be one or more numbers, not {values!r}") from None
    if not (tensor.isfinite() & (tensor > 0)).all():
        raise ValueError(f"{name} must be positive and finite")
    return tensor
