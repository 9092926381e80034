"""The limit on memory: no one array may be larger than the machine's memory.

The allocator cannot be left to enforce that. In a container, or where Linux overcommits, it grants
such a request, and the process is killed once the pages are written.
"""

import contextlib
import os
import re
import resource
from collections.abc import Iterator
from pathlib import Path

import torch

# Smaller requests are not worth reading the limits for.
_ALWAYS_FITS = 1 << 28
_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


class TooLargeError(MemoryError, RuntimeError):
    """Of both the types that NumPy's and torch's allocators raise."""


def require_memory(size: int, what: str, device: torch.device | None = None) -> None:
    """`size` is in bytes. A GPU's allocator refuses clearly by itself."""
    if size <= _ALWAYS_FITS or (device is not None and device.type != "cpu"):
        return
    if size > (limit := memory_limit()):
        raise TooLargeError(
            f"{what} would take {size / 2**30:,.1f} GiB of memory, and the limit on this "
            f"machine is {limit / 2**30:,.1f} GiB"
        )


@contextlib.contextmanager
def explaining_allocation_errors(hint: str) -> Iterator[None]:
    """For arrays that are each within the limit, and together are not."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # On the CPU, torch raises a plain RuntimeError.
        is_allocation = isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error)
        if not is_allocation or isinstance(error, TooLargeError):
            raise
        raise TooLargeError(f"the fit ran out of memory; {hint} ({error})") from error


def memory_limit() -> int:
    """In bytes: memory and swap, unless the container or the process is allowed less."""
    swap = 1024 * sum(_numbers_in("/proc/meminfo", r"SwapTotal: +(\d+)"))
    allowed = [size for file in _CONTAINER_LIMITS for size in _numbers_in(file, r"\d+")]
    memory = min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *allowed]) + swap
    own = resource.getrlimit(resource.RLIMIT_AS)[0]
    return memory if own == resource.RLIM_INFINITY else min(memory, own)


def _numbers_in(file: str, pattern: str) -> list[int]:
    path = Path(file)
    return [int(n) for n in re.findall(pattern, path.read_text())] if path.exists() else []
