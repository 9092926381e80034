"""Environment variables that are read at every call."""

import os

# os.environ.get raises and catches two exceptions for a variable that is not set, which takes as
# long as a small kernel does.
_VARIABLES: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]


def variable(name: bytes) -> str | None:
    return _VARIABLES[name].decode(errors="replace") if name in _VARIABLES else None
