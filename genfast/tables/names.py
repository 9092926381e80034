"""Finds columns by name, whatever the letter case and the spacing."""

from collections.abc import Collection
from typing import Any


def folded(name: object) -> str:
    return " ".join(str(name).split()).casefold()


def find_column(names: Collection[Any], wanted: object) -> Any:
    found = [wanted] if wanted in names else [n for n in names if folded(n) == folded(wanted)]
    if len(found) != 1:
        raise ValueError(f"there is no column {wanted!r} among {', '.join(map(repr, names))}")
    return found[0]
