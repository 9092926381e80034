"""Columns that are not learned: keys, names and free text. Samples get made-up values."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ..column import Column
from ..distinct import Cells, Distinct
from ..grid import EXACT_INTEGERS
from ..storage import Storage
from .key_spaces import Integers, Pattern


@dataclass
class Identifier(Column):
    """A cell is 0 if it is filled. Neither samples nor this object hold a real value."""

    kind = "identifier"
    is_invented = True

    # One of these two is where values come from.
    integers: Integers | None
    pattern: Pattern | None
    rows_per_value: float
    numbers_rows: bool = False

    @classmethod
    def of(cls, distinct: Distinct, numbers_rows: bool = False) -> Self:
        storage = Storage.of(distinct, most_categories=0)
        if storage.sparse_fill and (distinct.texts == storage.sparse_fill).any():
            storage.sparse_fill = None
        distinct = _filled(distinct)
        repeats = distinct.rows / len(distinct) if len(distinct) else 1.0
        letter = distinct.values.dtype.kind
        if (letter in "iu" and len(distinct)) or (
            letter == "f" and distinct.values.abs().max() < EXACT_INTEGERS
        ):
            integers = Integers.beside(distinct.values, _largest(storage.plain))
            return cls(distinct.name, storage, integers, None, repeats, numbers_rows)
        if distinct.content not in ("text", "bytes") and storage.objects != "UUID":
            storage = storage.as_type("object")
        return cls(distinct.name, storage, None, cls._pattern(distinct), repeats, numbers_rows)

    @classmethod
    def _pattern(cls, distinct: Distinct) -> Pattern:
        return Pattern.like(distinct.texts) if len(distinct) > 1 else Text._pattern(distinct)

    def cells_of(self, distinct: Distinct) -> Cells:
        return np.where(_filled(distinct).codes < 0, np.nan, 0.0)

    def decode(self, cells: Cells, rng: np.random.Generator) -> pd.Series:
        filled, storage = ~np.isnan(cells), self.storage
        rows = int(filled.sum())
        count = int(np.ceil(rows / self.rows_per_value))
        codes = np.full(len(cells), -1)
        codes[filled] = np.arange(rows) if count == rows else rng.permutation(rows) % count
        if self.pattern:
            values = storage.restored(self.pattern.draw(count, rng).tolist())
        else:
            assert self.integers
            in_order = np.arange(count, dtype=np.uint64) + np.uint64(self.integers.start)
            numbers = in_order if self.numbers_rows else self.integers.draw(count, rng)
            if count and int(numbers.max()) > _largest(storage.plain):
                storage = storage.as_type("int64")
            values = pd.Series(numbers.astype(storage.plain))
        return storage.build(values, codes).rename(self.name)

    def parse(self, value: object) -> float:
        if not np.isnan(super().parse(value)):
            raise self._refusal(value)
        return np.nan

    def show(self, cell: float) -> str:
        return "" if np.isnan(cell) else "a made-up value"

    def summary(self) -> str:
        return f"{self.kind}; samples get made-up values"


@dataclass
class Text(Identifier):
    """Names or free text, whose made-up values are numbered placeholders."""

    kind = "text"

    @classmethod
    def _pattern(cls, distinct: Distinct) -> Pattern:
        return Pattern.beside(distinct.texts, f"{distinct.name} ".lstrip(), "9" * 6)


def _filled(distinct: Distinct) -> Distinct:
    if distinct.content != "text":
        return distinct
    return distinct.only((distinct.texts != "").to_numpy(bool))


def _largest(dtype: str) -> int:
    """Up to which the dtype holds every integer."""
    return int(np.iinfo(dtype).max) if "int" in dtype else 2 ** (np.finfo(dtype).nmant + 1)
