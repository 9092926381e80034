"""Removes temporary files when a block ends, or when the process must end within the block."""

import contextlib
import os
from collections.abc import Callable, Iterator

_pending: dict[object, Callable[[], object]] = {}
# A forked child must not remove its parent's files.
os.register_at_fork(after_in_child=_pending.clear)


@contextlib.contextmanager
def afterwards(remove: Callable[[], object]) -> Iterator[None]:
    """Calls `remove` once, and ignores its failure."""
    _pending[key := object()] = remove
    try:
        yield
    finally:
        _run(key)


def now() -> None:
    """For a process that is about to end without leaving its blocks."""
    for key in reversed(list(_pending)):
        _run(key)


def _run(key: object) -> None:
    if remove := _pending.pop(key, None):
        with contextlib.suppress(OSError):
            remove()
