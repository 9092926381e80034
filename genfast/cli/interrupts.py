"""Makes Ctrl-C end a command with one line and exit status 130."""

import contextlib
import os
import sys
from collections.abc import Iterator

import typer


@contextlib.contextmanager
def handled(hint: str = "") -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if not _is_interrupt(error):
            raise
        if os.environ.get("RANK", "0") == "0":
            print(f"genfast: interrupted{hint}", file=sys.stderr)
        raise typer.Exit(130) from None


def _is_interrupt(error: BaseException | None) -> bool:
    """A library may turn it into another error, as one that is being imported does."""
    if error is None:
        return False
    return isinstance(error, KeyboardInterrupt) or _is_interrupt(error.__context__)
