"""Matrix products in their operands' own precision, whatever torch has been told to allow."""

import contextlib
import os
import threading
from collections import Counter
from collections.abc import Iterator

import torch

_LIBRARIES = {"cpu": "mkldnn", "cuda": "cuda"}
_EXACT = "none", "ieee"
_get, _set = torch._C._get_fp32_precision_getter, torch._C._set_fp32_precision_setter

# The setting belongs to the process, so the last thread to leave puts it back.
_lock = threading.RLock()
_users: Counter[str] = Counter()
_allowed: dict[str, str] = {}
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def full_precision(device: torch.device) -> contextlib.AbstractContextManager[None]:
    """No TF32 or bfloat16 within. Autocast leaves in-place products alone, so use those."""
    if device.type not in _LIBRARIES or is_exact(device.type):
        return contextlib.nullcontext()
    return _overridden(_LIBRARIES[device.type])


def is_exact(device_type: str) -> bool:
    """Whether the user allows no lower precision on a "cpu" or a "cuda" device."""
    library = _LIBRARIES[device_type]
    with _lock:
        return not _users.get(library) and _get(library, "matmul") in _EXACT


@contextlib.contextmanager
def _overridden(library: str) -> Iterator[None]:
    with _lock:
        _users[library] += 1
        if _users[library] == 1:
            _allowed[library] = _get(library, "matmul")
            _set(library, "matmul", "ieee")
    try:
        yield
    finally:
        with _lock:
            if _users[library] == 1:
                # A setting that came from a wider one goes on following it.
                _set(library, "matmul", "none")
                if _get(library, "matmul") != _allowed[library]:
                    _set(library, "matmul", _allowed[library])
            _users[library] -= 1
