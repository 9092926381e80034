"""Progress bars, on the standard error stream."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Progress:
    is_shown: bool

    def __call__(self, items: Sequence[_Item], phase: str) -> Iterable[_Item]:
        if not self.is_shown:
            return items
        from rich.console import Console
        from rich.progress import track

        return track(items, f"{phase:<11}", console=Console(stderr=True), refresh_per_second=4)
