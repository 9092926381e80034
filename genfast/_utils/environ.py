"""Environment variables that are read at every call."""

import os

# os.environ.get raises and catches two exceptions for a variable that is not set, which takes as
# long as a small kernel does.
_VARIABLES: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]


def get(name: str) -> str | None:
    key = name.encode()
    return _VARIABLES[key].decode(errors="replace") if key in _VARIABLES else None
