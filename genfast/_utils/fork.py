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
_MOST_SECONDS_WAITED = 0.5


def keep_threads_working_after_fork() -> None:
    for runtime in _gnu_runtimes():
        # A process that was forked before this import may hold a dead pool. Ending that would hang.
        if hasattr(runtime, "omp_pause_resource_all") and not _was_forked():
            # This ends the calling thread's pool alone, so other threads may be inside kernels.
            end_pool = functools.partial(runtime.omp_pause_resource_all, _SOFT_PAUSE)
            os.register_at_fork(before=end_pool)
        else:
            os.register_at_fork(after_in_child=functools.partial(_bypass_pool, runtime))
            if _was_forked() and _parent_may_have_pool(runtime):
                _bypass_pool(runtime)


def _gnu_runtimes() -> list[ctypes.CDLL]:
    """A handle also finds the symbols of the libraries that its own one needs."""
    files = (getattr(sys.modules.get(name), "__file__", None) for name in _EXTENSIONS)
    # LLVM's and Intel's runtimes offer GNU's entry points too, and look after forks themselves.
    found = {
        _address(library): library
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
    return bool(fields and int(fields[6]) & _FORKED_WITHOUT_EXEC)


def _status(task: Path) -> list[bytes]:
    """The fields that follow its name, the first of which is its state. Empty if it has ended."""
    try:
        return (task / "stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return []


def _parent_may_have_pool(runtime: ctypes.CDLL) -> bool:
    """Whether it has several threads, and had loaded this runtime, as its address shows."""
    parent, address = Path(f"/proc/{os.getppid()}"), _address(runtime)
    try:
        threads, maps = os.listdir(parent / "task"), (parent / "maps").read_bytes().splitlines()
    except OSError:
        return False
    spans = (line.split()[0].split(b"-") for line in maps if b"gomp" in line)
    return len(threads) > 1 and any(int(low, 16) <= address < int(end, 16) for low, end in spans)


def _address(runtime: ctypes.CDLL) -> int:
    return ctypes.cast(runtime.GOMP_parallel_start, ctypes.c_void_p).value or 0
