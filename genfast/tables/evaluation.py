"""Reads the tables of an evaluation with one schema, and checks their rules and identifiers."""

import functools
import warnings
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from genfast.data.frames import as_pandas
from genfast.evaluation.lines import listed
from genfast.evaluation.row_sets import Array, LazyRows, MeasuredColumn, RowSets, halves

from .columns import Column, Distinct, Name
from .names import find_column
from .rules import Lookup, Rule, find_rules, parse_rule
from .schema import Schema, identifiers_in

# Of a larger table, random rows give the schema and the rules, and are checked.
_MOST_CELLS, _MOST_CHECKED_CELLS = 1 << 24, 1 << 22
_FLOAT32 = "float32", "Float32", "float[pyarrow]"


def row_sets(
    given: Mapping[str, Any],
    schema: Schema | None,
    kinds: Mapping[Any, str] | None,
    rules: Iterable[str | Rule] | None,
    rng: np.random.Generator,
) -> RowSets:
    """`given` has the samples, the real rows and perhaps the training rows, by those names."""
    frames = _matched({name: as_pandas(data) for name, data in given.items()})
    source = _some(frames.get("train", frames["real"]), _MOST_CELLS, rng)
    # A model may have learned identifiers as data, so its kinds do not settle which there are.
    private = identifiers_in(source) if schema or kinds else []
    if schema is None:
        with warnings.catch_warnings(action="ignore"):  # they concern training
            schema, _ = Schema.of(source, kinds)
    samples, *real = (
        LazyRows(len(frame), functools.partial(_cells, schema, name, frame))
        for name, frame in frames.items()
    )
    held_out, known = real if "train" in frames else halves(real[0], rng)
    kept = [place for place, column in enumerate(schema.columns) if not column.is_invented]
    checked = [c for c in schema.columns if c.is_invented or c.name in private]
    copied = _copied_values(frames, checked)
    if not kept:
        leaked = [name for name, (share, _) in copied.items() if share]
        leak = f", and the samples hold real values of {listed(leaked)}" if leaked else ""
        raise ValueError(
            f"all columns are identifiers or free text{leak}. There is nothing else to measure, "
            "unless you give the kinds of those that are data"
        )
    is_single = np.array([_has_float32(frames, schema.columns[place].name) for place in kept])
    measured = (schema.columns[place] for place in kept)
    parsed = _parsed(rules, schema, known.draw(_MOST_CELLS // len(schema.columns), rng))
    cells = [s.draw(_MOST_CHECKED_CELLS // len(schema.columns), rng) for s in (samples, held_out)]
    # A lookup's text has only the names of columns, but other rules may quote values.
    learned = {place for place in kept if schema.columns[place].name in private}
    quoting = [rule for rule in parsed if rule.places & learned and not isinstance(rule, Lookup)]
    return RowSets(
        _measured(samples, kept, is_single),
        _measured(held_out, kept, is_single),
        _measured(known, kept, is_single),
        width=len(kept),
        columns=[MeasuredColumn(c.name, c.kind, c.show, c.name in private) for c in measured],
        rules={str(rule): [rule.holds(rows) for rows in cells] for rule in parsed},
        private_rules=[*map(str, quoting)],
        copied_values=copied,
    )


def with_columns_of(samples: Any, real: pd.DataFrame) -> pd.DataFrame:
    """Just the samples' columns, under the samples' spelling of their names."""
    names = as_pandas(samples).columns
    return real[[find_column([*real.columns], name) for name in names]].set_axis(names, axis=1)


def _matched(frames: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    names = frames["real"].columns
    for name, frame in frames.items():
        if 0 in frame.shape:
            raise ValueError(f"{name} is empty: its shape is {frame.shape}")
        if frame.columns.has_duplicates:
            twice = frame.columns[frame.columns.duplicated()].unique()
            raise ValueError(f"{name} has several columns with one name: {listed(twice)}")
        extra = frame.columns.difference(names, sort=False)
        missing = names.difference(frame.columns, sort=False)
        if len(extra) or len(missing):
            sides = (name, extra), ("real", missing)
            found = (f"only {side} has {listed(only)}" for side, only in sides if len(only))
            raise ValueError(
                f"{name} and real must have the same columns, but {' and '.join(found)}"
            )
    return frames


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


def _measured(dataset: LazyRows, columns: list[int], is_single: Array) -> LazyRows:
    """Just these columns. A copy is still one after some of them were rounded to float32."""

    def take(places: Array) -> Array:
        cells = dataset.take(places)[:, columns]
        cells[:, is_single] = cells[:, is_single].astype(np.float32)
        return cells

    return LazyRows(dataset.size, take)


def _parsed(rules: Iterable[str | Rule] | None, schema: Schema, source: Array) -> list[Rule]:
    if rules is None:
        return [*find_rules(schema, source)]
    texts = [rules] if isinstance(rules, str) else rules
    try:
        return [parse_rule(r, schema, source) if isinstance(r, str) else r for r in texts]
    except ValueError as error:
        if not any(column.is_invented for column in schema.columns):
            raise
        raise ValueError(f"{error}. With a model's rules, also give kinds=model.kinds") from None


def _copied_values(
    frames: dict[str, pd.DataFrame], columns: Iterable[Column]
) -> dict[Hashable, list[float]]:
    """Without training rows, the real ones are split in halves to give the held-out share."""
    samples, real = frames["samples"], frames["real"]
    if "train" in frames:
        pairs = [(samples, frames["train"]), (real, frames["train"])]
    else:
        pairs = [(samples, real), (real.iloc[::2], real.iloc[1::2])]
        # Made-up row numbers go on from the training rows', as held-out ones may.
        columns = [column for column in columns if not getattr(column, "numbers_rows", False)]
    return {c.name: [_share_among(*pair, c.name) for pair in pairs] for c in columns}


def _share_among(frame: pd.DataFrame, known: pd.DataFrame, name: Name) -> float:
    # As texts, because one table may have read as numbers what another keeps as text.
    ours, theirs = (Distinct.of(each[name], name).without_markers() for each in (frame, known))
    is_known = ours.texts.str.lower().isin(theirs.texts.str.lower()).to_numpy(bool)
    return int(ours.counts[is_known].sum()) / max(1, ours.rows)
