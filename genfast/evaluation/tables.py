"""Reads the three tables with one schema, and checks what only tables have: rules and texts."""

import functools
import warnings
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from genfast.data.tabular.frames import as_pandas
from genfast.data.tabular.kinds import Distinct, Name
from genfast.data.tabular.rules import Rule, find_rules, parse_rule
from genfast.data.tabular.schema import Schema

from .datasets import Array, Column, Dataset, Inputs, halves

# Of a larger table, random rows give the schema and the rules, and are checked.
_MOST_CELLS, _MOST_CHECKED_CELLS = 1 << 24, 1 << 22
_NAMED_IN_AN_ERROR = 10
_FLOAT32 = "float32", "Float32", "float[pyarrow]"


def of_tables(
    given: Mapping[str, Any],
    schema: Schema | None,
    rules: Iterable[str | Rule] | None,
    rng: np.random.Generator,
) -> Inputs:
    """`given` has the samples, the real rows and perhaps the training rows, by those names."""
    frames = _matched({name: as_pandas(data) for name, data in given.items()})
    if schema is None:
        source = _some(frames.get("train", frames["real"]), _MOST_CELLS, rng)
        with warnings.catch_warnings(action="ignore"):  # they are advice for training
            schema, _ = Schema.of(source)
    samples, *real = (
        Dataset(len(frame), functools.partial(_cells, schema, name, frame))
        for name, frame in frames.items()
    )
    held_out, known = real if "train" in frames else halves(real[0], rng)
    kept = [place for place, column in enumerate(schema.columns) if not column.is_invented]
    if not kept:
        raise ValueError("all columns are identifiers or free text, so there is nothing to measure")
    invented = [column.name for column in schema.columns if column.is_invented]
    is_single = np.array([_has_float32(frames, schema.columns[place].name) for place in kept])
    return Inputs(
        _measured(samples, kept, is_single),
        _measured(held_out, kept, is_single),
        _measured(known, kept, is_single),
        width=len(kept),
        columns=[Column(c.name, c.kind, c.show) for c in schema.columns if not c.is_invented],
        rules=_checked(rules, schema, [samples, held_out], known, rng),
        copied_values=_copied_values(frames, invented) if "train" in frames else {},
    )


def _matched(frames: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    names = frames["real"].columns
    for name, frame in frames.items():
        if 0 in frame.shape:
            raise ValueError(f"{name} is empty: its shape is {frame.shape}")
        if frame.columns.has_duplicates:
            twice = frame.columns[frame.columns.duplicated()].unique()
            raise ValueError(f"{name} has several columns with one name: {_listed(twice)}")
        extra = frame.columns.difference(names, sort=False)
        missing = names.difference(frame.columns, sort=False)
        if len(extra) or len(missing):
            sides = (name, extra), ("real", missing)
            found = (f"only {side} has {_listed(only)}" for side, only in sides if len(only))
            raise ValueError(
                f"{name} and real must have the same columns, but {' and '.join(found)}"
            )
    return frames


def _listed(names: pd.Index) -> str:
    more = len(names) - _NAMED_IN_AN_ERROR
    return ", ".join(map(repr, names[:_NAMED_IN_AN_ERROR])) + f" and {more} more" * (more > 0)


def _some(frame: pd.DataFrame, most_cells: int, rng: np.random.Generator) -> pd.DataFrame:
    """They keep their order, which may show what a column is."""
    if frame.size <= most_cells:
        return frame
    return frame.iloc[np.sort(rng.choice(len(frame), most_cells // frame.shape[1], replace=False))]


def _cells(schema: Schema, name: str, frame: pd.DataFrame, places: Array) -> Array:
    try:
        return schema.encode(frame.iloc[places])
    except ValueError as error:
        raise ValueError(f"cannot use {name}: {error}") from None


def _has_float32(frames: dict[str, pd.DataFrame], name: Hashable) -> bool:
    return any(str(frame[name].dtype) in _FLOAT32 for frame in frames.values())


def _measured(dataset: Dataset, columns: list[int], is_single: Array) -> Dataset:
    """Just these columns. A copy is still one after some of them were rounded to float32."""

    def take(places: Array) -> Array:
        cells = dataset.take(places)[:, columns]
        cells[:, is_single] = cells[:, is_single].astype(np.float32)
        return cells

    return Dataset(dataset.size, take)


def _checked(
    rules: Iterable[str | Rule] | None,
    schema: Schema,
    sets: list[Dataset],
    known: Dataset,
    rng: np.random.Generator,
) -> dict[str, list[Array]]:
    source = known.draw(_MOST_CELLS // len(schema.columns), rng)
    if rules is None:
        rules = find_rules(schema, source)
    texts = [rules] if isinstance(rules, str) else rules
    parsed = [parse_rule(rule, schema, source) if isinstance(rule, str) else rule for rule in texts]
    cells = [each.draw(_MOST_CHECKED_CELLS // len(schema.columns), rng) for each in sets]
    return {str(rule): [rule.holds(rows) for rows in cells] for rule in parsed}


def _copied_values(
    frames: dict[str, pd.DataFrame], names: Iterable[Name]
) -> dict[Hashable, list[float]]:
    shares: dict[Hashable, list[float]] = {}
    for name in names:
        # As texts, because one table may have read as numbers what another keeps as text.
        *sets, train = (Distinct.of(f[name], name).without_markers() for f in frames.values())
        counts = [each.counts[each.texts.isin(train.texts).to_numpy(bool)].sum() for each in sets]
        shares[name] = [int(n) / max(1, each.rows) for n, each in zip(counts, sets, strict=True)]
    return shares
