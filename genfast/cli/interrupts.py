"""Makes Ctrl-C end a command promptly and quietly, whatever it is doing.

Python raises KeyboardInterrupt only between native calls, and libraries may swallow it or turn it
into another error. So a thread ends the process if the command has not stopped by itself.
"""

import atexit
import contextlib
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator

import typer

from genfast.io import cleanup

_STATUS, _SECONDS_TO_STOP = 130, 1.0
_SHOW_CURSOR = "\x1b[?25h\n"  # a progress bar hides it


@contextlib.contextmanager
def handled(advice: str = "") -> Iterator[None]:
    is_leader = os.environ.get("RANK", "0") == "0"
    message, pressed = f"genfast: interrupted{advice}\n" * is_leader, threading.Event()
    try:
        with _watching(message, pressed):
            yield
    except BaseException as error:
        if not (pressed.is_set() or isinstance(error, KeyboardInterrupt)):
            raise
        sys.stderr.write(message)
        raise typer.Exit(_STATUS) from None


@contextlib.contextmanager
def _watching(message: str, pressed: threading.Event) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    (listener, bell), ended, report = socket.socketpair(), threading.Event(), sys.unraisablehook

    def interrupt(*_: object) -> None:
        # A second press must not break off the cleaning up.
        if not pressed.is_set():
            pressed.set()
            raise KeyboardInterrupt

    def watch() -> None:
        with listener:
            while numbers := listener.recv(64):
                if signal.SIGINT in numbers and not ended.wait(_SECONDS_TO_STOP):
                    cleanup.now()
                    with contextlib.suppress(OSError):
                        os.write(2, (_SHOW_CURSOR * os.isatty(2) + message).encode())
                    os._exit(_STATUS)

    bell.setblocking(False)
    threading.Thread(target=watch, daemon=True).start()
    earlier_bell = signal.set_wakeup_fd(bell.fileno())
    try:
        sys.unraisablehook = lambda error: None if pressed.is_set() else report(error)
        signal.signal(signal.SIGINT, interrupt)
        yield
    finally:
        ended.set()
        signal.set_wakeup_fd(earlier_bell)
        bell.close()
        sys.unraisablehook = report
        # Shutting down takes a moment, in which Python would print a traceback.
        atexit.register(signal.signal, signal.SIGINT, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
