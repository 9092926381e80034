"""Lets Ctrl-C through during long calls into torch, NumPy, SciPy or Qhull.

Python handles a signal only on the main thread, and only between such calls. They release the GIL,
so the main thread can wait for another one to make them.
"""

import contextvars
import ctypes
import threading
from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")

# A signal that the system hands to another thread does not wake this one.
_SECONDS_BETWEEN_CHECKS = 0.1


def interruptibly(work: Callable[[], _Result], *, may_be_long: bool) -> _Result:
    """work(). It must change nothing that the caller keeps: after an interrupt, it runs on in the
    background until its current call returns. Short work is spared the cost of a thread."""
    if not may_be_long or threading.current_thread() is not threading.main_thread():
        return work()
    results: list[_Result] = []
    errors: list[BaseException] = []
    done = threading.Event()

    def run() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)
        done.set()

    worker = threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True)
    try:
        worker.start()
        while not done.wait(_SECONDS_BETWEEN_CHECKS):
            pass
    except BaseException:
        if worker.ident and not done.is_set():
            stop = ctypes.pythonapi.PyThreadState_SetAsyncExc
            stop(ctypes.c_ulong(worker.ident), ctypes.py_object(SystemExit))
        raise
    # A fork that follows should find no thread of ours.
    worker.join()
    if errors:
        raise errors.pop()
    return results.pop()
