"""The `genfast` command. Internal, apart from its arguments."""

import sys
import warnings
from typing import Any

from .commands import app


def main() -> None:
    warnings.showwarning = _show_warning
    # Python only warns of this, since a frame of numbers has always been taken as it is.
    warnings.filterwarnings("error", "the column .* numbers its rows")
    try:
        app(prog_name="genfast")
    except (ValueError, OSError, RuntimeError, FloatingPointError, MemoryError, Warning) as error:
        sys.exit(f"genfast: error: {' '.join(str(error).split()) or type(error).__name__}")


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"genfast: warning: {message}", file=sys.stderr)
