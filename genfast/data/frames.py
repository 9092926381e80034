"""The frames of pandas, polars and Arrow. None of these libraries is imported until it is met."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

_FRAME_CLASSES = {"pandas": "DataFrame", "polars": "DataFrame", "pyarrow": "Table"}


@dataclass(frozen=True)
class TableOptions:
    """What a user says about a table."""

    kinds: Mapping[Any, str] | None = None
    rules: Sequence[str] = ()
    ignore_rules: Sequence[str] = ()

    def __bool__(self) -> bool:
        return bool(self.kinds or self.rules or self.ignore_rules)


def library_of(data: object) -> str | None:
    """The name of the library whose table `data` is."""
    for library, name in _FRAME_CLASSES.items():
        if isinstance(data, getattr(sys.modules.get(library), name, ())):
            return library
    return None


def is_table(data: object) -> bool:
    return library_of(data) is not None


def as_pandas(data: Any) -> Any:
    """A pandas frame as it is, and any other table with Arrow-backed columns of the same types."""
    library = library_of(data)
    if library is None:
        raise TypeError(
            f"a table must be a pandas or polars DataFrame or an Arrow Table, not {type(data)}"
        )
    if library == "pandas":
        return data
    import pandas as pd

    table = data.to_arrow() if library == "polars" else data
    columns = dict(enumerate(map(pd.arrays.ArrowExtensionArray, table.columns)))
    return pd.DataFrame(columns, copy=False).set_axis(table.column_names, axis=1)
