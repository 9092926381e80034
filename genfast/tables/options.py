"""Reads the options of the command line that name a table's columns."""

from collections.abc import Collection, Iterable
from typing import Any

from .names import find_column, folded


def by_column(texts: Iterable[str], option: str, names: Collection[Any]) -> dict[Any, str]:
    """From COLUMN=VALUE. Either side may hold more equals signs, so the names decide."""
    found, known = {}, {*map(folded, names)}
    for text in texts:
        splits = [(text[:at], text[at + 1 :]) for at, char in enumerate(text) if char == "="]
        if not splits:
            raise ValueError(f"{option} takes COLUMN=VALUE for a table, not {text!r}")
        name, value = next((split for split in splits if folded(split[0]) in known), splits[0])
        if (name := find_column(names, name)) in found:
            raise ValueError(f"{option} names the column {name!r} twice")
        found[name] = value
    return found
