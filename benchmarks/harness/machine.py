"""Measures the machine: what it is, and a call's peak memory."""

import ctypes
import gc
import platform
import re
from collections.abc import Callable
from pathlib import Path

import torch

_STATUS = Path("/proc/self/status")


def processor() -> str:
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    return names[0] if names else platform.processor() or "unknown processor"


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
