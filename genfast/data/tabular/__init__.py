"""Tables. Most modules here import pandas, so they load only when there is a table.

A table becomes cells (schema, kinds), in which rules are found, and then bins (layout, variables).
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any


class RowNumberWarning(UserWarning):
    """A column counts the rows."""


@dataclass(frozen=True)
class TableOptions:
    """What a user says about a table. `announce` is told how it was read, before training."""

    kinds: Mapping[Any, str] | None = None
    rules: Sequence[str] = ()
    ignore_rules: Sequence[str] = ()
    announce: Callable[[str], None] | None = None

    def __bool__(self) -> bool:
        return bool(self.kinds or self.rules or self.ignore_rules)
