"""What keeps a column from being read, and the options that help."""

import shlex


class ColumnError(ValueError):
    """The message follows the column's name. Each of `kinds` would solve it."""

    def __init__(self, message: str, *kinds: str) -> None:
        super().__init__(message)
        self.kinds = kinds


def options(name: object, *kinds: str) -> str:
    """How to give a column one of these kinds, or to leave it out."""
    flags = [f"--kind {_quoted(f'{name}={kind}')}" for kind in kinds] + [f"--drop {_quoted(name)}"]
    calls = [f"fit(..., kinds={ {name: kind} })" for kind in kinds[:1]]
    calls.append(f"frame.drop(columns={name!r})")
    return f"Options: {' or '.join(flags)}; in Python, {' or '.join(calls)}"


def _quoted(word: object) -> str:
    quoted = shlex.quote(str(word))
    return quoted if quoted.startswith("'") else f"'{quoted}'"
