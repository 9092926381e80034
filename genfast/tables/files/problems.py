"""Collects what is wrong with a file, so that the user can mend it all at once."""

_EXAMPLES = 5


class FileProblems:
    def __init__(self) -> None:
        self._examples: dict[str, list[str]] = {}
        self._counts: dict[str, int] = {}

    def add(self, kind: str, message: str) -> None:
        """`kind` is a plural, such as "rows of the wrong length"."""
        self._counts[kind] = self._counts.get(kind, 0) + 1
        if self._counts[kind] <= _EXAMPLES:
            self._examples.setdefault(kind, []).append(message)

    def require_none(self) -> None:
        """Raises a ValueError with a line for each of the first few problems of each kind."""
        lines = []
        for kind, examples in self._examples.items():
            lines += examples
            if self._counts[kind] > _EXAMPLES:
                lines.append(f"in all there are {self._counts[kind]:,} {kind}")
        if lines:
            raise ValueError("\n".join(lines))
