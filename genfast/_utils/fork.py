"""Keeps GNU OpenMP usable in a forked child.

Each thread that starts parallel work owns a pool of workers. A child inherits the forking thread's
record of its pool but not the workers, and would wait for them for ever.
"""

import ctypes
import functools
import os
import sys
import threading
import time
from pathlib import Path

_EXTENSIONS = "torch._C", "genfast._C"
_SOFT_PAUSE = 1  # omp_pause_soft, which keeps the settings
_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC, among the flags in /proc/self/stat
_FLAGS, _THREADS = 6, 17  # their places in what `_status` gives
_MOST_SECONDS_WAITED, _MOST_SECONDS_DELAYED = 0.5, 30
_IMPORTED_IN = os.getpid()


class _Thread(threading.local):
    is_prepared = False


_thread = _Thread()


class _ForkDelay:
    """A context for native code that takes a lock, which a child would find taken for ever."""

    def __init__(self) -> None:
        self._inside, self._changed = 0, threading.Condition()
        release = self._changed.release
        os.register_at_fork(before=self._wait, after_in_parent=release, after_in_child=release)

    def _wait(self) -> None:
        self._changed.acquire()
        self._changed.wait_for(lambda: not self._inside, _MOST_SECONDS_DELAYED)

    def __enter__(self) -> None:
        with self._changed:
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._inside -= 1
            self._changed.notify_all()


# Made at the first use, since importing genfast changes nothing in the process.
delaying_forks = functools.cache(_ForkDelay)


def prepare_threads() -> None:
    """Call it before work that may be parallel. From then on, this process is safe to fork."""
    if _thread.is_prepared:
        return
    _thread.is_prepared = True
    for runtime in _watch_forks():
        # The thread that forked is a child's main one, and any other has a pool of its own.
        if threading.current_thread() is threading.main_thread():
            _bypass_pool(runtime)


@functools.cache
def _watch_forks() -> list[ctypes.CDLL]:
    """Returns the runtimes that may hold a dead pool, from a fork that came before this call."""
    runtimes = _gnu_runtimes()
    is_late = os.getpid() != _IMPORTED_IN or (_was_forked() and _parent_has_threads())
    for runtime in runtimes:
        # Ending a dead pool would hang.
        if hasattr(runtime, "omp_pause_resource_all") and not (is_late or _was_forked()):
            # This ends the calling thread's pool alone, so other threads may be inside kernels.
            end_pool = functools.partial(runtime.omp_pause_resource_all, _SOFT_PAUSE)
            os.register_at_fork(before=end_pool)
        else:
            os.register_at_fork(after_in_child=functools.partial(_bypass_pool, runtime))
    return runtimes if is_late else []


def _gnu_runtimes() -> list[ctypes.CDLL]:
    """A handle also finds the symbols of the libraries that its own one needs."""
    files = (getattr(sys.modules.get(name), "__file__", None) for name in _EXTENSIONS)
    # LLVM's and Intel's runtimes offer GNU's entry points too, and look after forks themselves.
    found = {
        ctypes.cast(library.GOMP_parallel_start, ctypes.c_void_p).value: library
        for library in map(ctypes.CDLL, filter(None, files))
        if hasattr(library, "GOMP_parallel_start") and not hasattr(library, "__kmpc_fork_call")
    }
    return list(found.values())


def _bypass_pool(runtime: ctypes.CDLL) -> None:
    """Enters a region of one thread for good. Regions within it start workers of their own each
    time, which is slower than a pool but keeps the number of threads, and so the results."""
    runtime.GOMP_parallel_start(None, None, 1)
    os.register_at_fork(before=_let_workers_end)


def _let_workers_end() -> None:
    """Nothing joins such workers, and one that is ending holds a lock of MKL's."""
    pythons = {str(thread.native_id) for thread in threading.enumerate()} | {str(os.getpid())}
    deadline = time.monotonic() + _MOST_SECONDS_WAITED
    while time.monotonic() < deadline:
        others = (task for task in Path("/proc/self/task").glob("*") if task.name not in pythons)
        if not any(_status(task)[:1] in ([b"R"], [b"D"]) for task in others):
            return
        time.sleep(0.001)


def _was_forked() -> bool:
    fields = _status(Path("/proc/self"))
    return bool(fields and int(fields[_FLAGS]) & _FORKED_WITHOUT_EXEC)


def _status(task: Path) -> list[bytes]:
    """The fields that follow its name, the first of which is its state. Empty if it has ended."""
    try:
        return (task / "stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return []


def _parent_has_threads() -> bool:
    """One that has a single thread, as a fork server does, had no pool to pass on."""
    fields = _status(Path(f"/proc/{os.getppid()}"))
    return not fields or int(fields[_THREADS]) > 1
