"""Measures the machine: what it is, how fast it multiplies matrices, and a call's peak memory."""

import ctypes
import gc
import re
import timeit
from collections.abc import Callable
from pathlib import Path

import torch

_STATUS = Path("/proc/self/status")


def product_rate() -> float:
    """FLOP/s of a large float32 matrix product, in the faster of torch's and NumPy's libraries."""
    size = 2048
    matrix = torch.randn(size, size)
    array = matrix.numpy()
    products: list[Callable[[], object]] = [lambda: matrix @ matrix, lambda: array @ array.copy()]
    return 2 * size**3 / min(min(timeit.repeat(f, number=1, repeat=3)) for f in products)


def peak_bytes(call: Callable[[], list[torch.Tensor]]) -> int | None:
    """The peak resident memory that `call` adds, less what it returns. Linux with glibc only."""
    if not _STATUS.exists():
        return None
    gc.collect()
    # Otherwise the call would reuse, unseen, memory that earlier ones freed.
    ctypes.CDLL(None).malloc_trim(0)
    _STATUS.with_name("clear_refs").write_text("5")
    before = _status("VmRSS")
    returned = call()
    return max(0, _status("VmHWM") - before - sum(t.nbytes for t in returned))


def _status(key: str) -> int:
    return 1024 * int(re.findall(rf"{key}:\s*(\d+)", _STATUS.read_text())[0])
