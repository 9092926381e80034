"""Gives a new file the access of the one that it will replace, and at no time more."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_ACCESS_LIST = "system.posix_acl_access"


@contextlib.contextmanager
def created_like(path: Path, model: Path) -> Iterator[BinaryIO]:
    """If there is no `model`, the file gets what any new file does."""
    old = model.stat() if model.exists() else None
    mode = old.st_mode & 0o600 if old else 0o666
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        if old:
            _copy_access(model, old, file.fileno())
        yield file


def _copy_access(model: Path, old: os.stat_result, file: int) -> None:
    """Only root may change an owner, and some file systems have none of these things."""
    for owner, group in (-1, old.st_gid), (old.st_uid, -1):
        with contextlib.suppress(OSError):
            os.fchown(file, owner, group)
    mode = old.st_mode & 0o777
    has_the_group = os.fstat(file).st_gid == old.st_gid
    if not has_the_group:
        # Another group gets no more than everyone had.
        mode &= ~stat.S_IRWXG | (mode << 3)
    if sys.platform == "linux":
        # The folder may have handed down a list that the old file does not have.
        with contextlib.suppress(OSError):
            os.removexattr(file, _ACCESS_LIST)
        with contextlib.suppress(OSError):
            if has_the_group:
                os.setxattr(file, _ACCESS_LIST, os.getxattr(model, _ACCESS_LIST))
    with contextlib.suppress(OSError):
        os.fchmod(file, mode)
