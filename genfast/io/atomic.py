"""Writing a file so that a reader sees the old one or the new one, whole."""

import contextlib
import functools
import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

Opener = Callable[[Path], contextlib.AbstractContextManager[BinaryIO]]


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes `path`'s place, and its permissions, if the block ends without an error."""
    with replacing_together() as opened, opened(path) as file:
        yield file


@contextlib.contextmanager
def replacing_together() -> Iterator[Opener]:
    """Like `replacing`, for several files. None takes its place until all are written."""
    targets: dict[Path, Path] = {}

    @contextlib.contextmanager
    def opened(path: Path) -> Iterator[BinaryIO]:
        target = target_of(path)
        partial = target.with_name(f".{uuid.uuid4().hex}.partial")
        targets[partial] = target
        with naming(path):
            target.parent.mkdir(parents=True, exist_ok=True)
            # Nobody else may open the new file until it has the old one's access.
            mode = 0o600 if (replaces := target.exists()) else 0o666
            with open(partial, "xb", opener=functools.partial(os.open, mode=mode)) as file:
                if replaces:
                    _copy_access(target, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())

    try:
        yield opened
        for partial, target in list(targets.items()):
            with naming(target):
                partial.replace(target)
            del targets[partial]
    finally:
        for partial in targets:
            with contextlib.suppress(OSError):
                partial.unlink()


def _copy_access(old: Path, new: Path) -> None:
    """The new file stays its owner's alone if it cannot have the old one's group."""
    before = old.stat()
    with contextlib.suppress(OSError):
        if new.stat().st_gid != before.st_gid:
            os.chown(new, -1, before.st_gid)
        if sys.platform == "linux":
            # The folder may have handed down an access list that the old file does not have.
            with contextlib.suppress(OSError):
                os.removexattr(new, "system.posix_acl_access")
        shutil.copystat(old, new)
        # That copied the times too, and an old partial file counts as abandoned.
        os.utime(new)
        # Only root may do this.
        os.chown(new, before.st_uid, -1)


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """An error names the user's file, and not a hidden one beside it."""
    try:
        yield
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error


def target_of(path: Path) -> Path:
    """The file that writing to `path` replaces: a link stays, and leads to the new file."""
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    if (path.exists() or target.is_symlink()) and not path.is_file():
        raise OSError(f"cannot write {path}: it is not an ordinary file")
    return target


def remove_partial_files(folder: Path, before: float) -> None:
    """Those that a killed process left behind. One written since that time may be in use."""
    for partial in folder.glob(f".{'[0-9a-f]' * 32}.partial"):
        with contextlib.suppress(FileNotFoundError):
            if partial.stat().st_mtime < before:
                partial.unlink()


def require_writable(path: Path) -> None:
    """Fails before long work, where `replacing` would fail after it."""
    folder = _nearest_folder(path)
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except NotADirectoryError:
        raise NotADirectoryError(f"cannot write {path}: {folder} is not a folder") from None
    except OSError as error:
        # Another writer may have just removed an empty folder that it made.
        if isinstance(error, FileNotFoundError) and not os.path.ismount(folder):
            return require_writable(folder.with_name(f".{uuid.uuid4().hex}"))
        raise OSError(f"cannot write in {folder}: {error.strerror}") from None


def _nearest_folder(path: Path) -> Path:
    return next(parent for parent in target_of(path).parents if parent.exists())
