"""One writer for a file at a time. The operating system frees the lock of a process that dies."""

import contextlib
import errno
import os
import threading
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from .atomic import naming, require_writable, target_of

_NO_LOCKS = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP
# The process, the thread and the file of each claim, which that thread may make again.
_held: set[tuple[int, int, Path]] = set()


@contextlib.contextmanager
def claimed(path: Path, name: object = None, *, take_turns: bool = False) -> Iterator[None]:
    """Keeps other writers from `path`, and is refused at once if one is at work.

    Those that `take_turns` wait for each other instead. A refusal calls the file `name`.
    """
    target = target_of(path)
    if (holder := (os.getpid(), threading.get_ident(), target)) in _held:
        yield
        return
    require_writable(path)
    # Not the name itself, which may be as long as a name can be.
    stem = f".genfast-{zlib.crc32(os.fsencode(target.name)):08x}"
    with contextlib.ExitStack() as stack:
        for folder in reversed([folder for folder in target.parents if not folder.exists()]):
            # This fails, as it should, if anyone has a file or a lock there.
            stack.callback(_quietly, folder.rmdir)
        with naming(path):
            if take_turns:
                _lock(target.with_name(f"{stem}.turn"), stack, wait=True)
            in_the_way = _lock(target.with_name(f"{stem}.lock"), stack, wait=False)
        if in_the_way:
            raise BlockingIOError(
                f"{name or path} is in use: another run is writing to it, and holds {in_the_way}; "
                "wait for that run to end, or choose another output"
            )
        stack.callback(_held.discard, holder)
        _held.add(holder)
        yield


def _quietly(remove: Callable[[], None]) -> None:
    with contextlib.suppress(OSError):
        remove()


def _lock(file: Path, stack: contextlib.ExitStack, wait: bool, tries: int = 10) -> Path | None:
    """Returns the lock's file if someone else holds it."""
    import filelock

    try:
        try:
            # Anyone who may write in the folder must be able to take over from a killed process.
            lock = filelock.FileLock(file, mode=0o666, blocking=wait, fallback_to_soft=False)
            stack.enter_context(lock)
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            # Without the system's locks, a file that names its process keeps others out.
            file.unlink(missing_ok=True)
            stack.enter_context(filelock.SoftFileLock(f"{file}.pid", blocking=wait))
            return None
    except filelock.Timeout as error:
        return Path(error.lock_file)
    except (FileNotFoundError, FileExistsError):
        # A run that failed has just removed the empty folder, which filelock will make again.
        if not tries:
            raise
        return _lock(file, stack, wait, tries - 1)
    # Removed while it is held: filelock does not take a file that has lost its name.
    stack.callback(_quietly, file.unlink)
    return None
