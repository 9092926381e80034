"""Each kind of column, as numbers that a generator can match.

A number becomes its normal quantile, a category a one-hot vector, and an empty cell a flag.
"""

import warnings
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types
from scipy.special import ndtr, ndtri

from genfast.tables.columns.distinct import MISSING
from genfast.tables.names import folded
from genfast.tables.schema import RowNumberWarning

Floats = NDArray[np.floating[Any]]
Name = str | int | float

_MOST_KNOTS, _MOST_CATEGORIES, _MOST_DECIMALS = 4096, 200, 12
# Fewer different values than this are never taken for identifiers.
_LEAST_IDENTIFIERS = 20
# Flags are blurred by this much in training, so that a generator need not hit exactly 0 and 1.
_FLAG_NOISE = 0.1
# What a category that training never met scores as, in each of its column's flags.
_UNSEEN = -3.0
_CALIBRATION_ROUNDS, _MOST_CALIBRATED = 4, 1 << 29
# Two categories never share a sample if they share no row, and that is less likely by chance.
_BY_CHANCE, _BARRED = 1e-4, 1e3
_QUANTILES = np.linspace(-4.5, 4.5, 181)


@dataclass
class Numbers:
    """`shares[i]` of the cells are at most `values[i]`."""

    name: Name
    dtype: str
    values: list[float]
    shares: list[float]
    # Samples take only `values`, unless they are `between` them and rounded to `decimals`.
    between: bool
    decimals: int | None
    # The places of values that many cells share. Samples take them exactly, even if `between`.
    repeated: list[int]
    gap_share: float
    # The generator's outputs at fixed quantiles, and the flag beyond which a cell is empty.
    levels: list[float] = field(default_factory=_QUANTILES.tolist)
    gap_level: float = 0.5

    @classmethod
    def of(cls, name: Name, column: pd.Series) -> Self:
        cells = np.sort(column.dropna().to_numpy())
        if not np.isfinite(cells.astype(float)).all():
            raise ValueError(f"the column {name!r} holds infinity; empty those cells")
        values, counts = np.unique(cells, return_counts=True)
        steps = np.diff(values.astype(float))
        is_whole = types.is_integer_dtype(column)
        if is_whole and len(values) == len(column) > _LEAST_IDENTIFIERS and np.median(steps) == 1:
            warnings.warn(str(_not_data(name, "numbers its rows")), RowNumberWarning, 7)
        between = len(values) > min(_MOST_KNOTS, max(_LEAST_IDENTIFIERS, 0.9 * len(cells)))
        kept = np.unique(np.linspace(0, len(values) - 1, _MOST_KNOTS).round().astype(int))
        is_common = counts > max(1, len(cells) / _MOST_KNOTS)
        if len(values) > _MOST_KNOTS:
            # A value that many cells share stays a step, with nothing smeared up to it.
            common = np.flatnonzero(is_common)
            kept = np.unique(np.concatenate([kept, common, np.maximum(common - 1, 0)]))
        places = (d for d in range(_MOST_DECIMALS + 1) if (values.round(d) == values).all())
        shares = counts.cumsum()[kept] / len(cells)
        found = values[kept].tolist(), shares.tolist(), between, next(places, None)
        repeated = np.flatnonzero(is_common[kept]).tolist()
        return cls(name, str(column.dtype), *found, repeated, 1 - len(cells) / len(column))

    @property
    def has_gaps(self) -> bool:
        return self.gap_share > 0

    @property
    def width(self) -> int:
        return 1 + self.has_gaps

    def encode(self, column: pd.Series, rng: np.random.Generator | None) -> Floats:
        try:
            cells = column.to_numpy(float, na_value=np.nan)
        except (ValueError, TypeError) as error:
            raise ValueError(f"the column {self.name!r} must hold numbers: {error}") from None
        gaps, values = np.isnan(cells), np.array(self.values, float)
        edges = np.array([0, *self.shares])
        if rng:
            # In training, equal cells spread over their share, so that quantiles have no clumps.
            within = rng.random(len(cells))
            place = values.searchsorted(cells).clip(max=len(values) - 1)
            share = edges[place] + within * np.diff(edges)[place]
        else:
            within = np.full(len(cells), 0.5)
            share = np.interp(cells, values, (edges[1:] + edges[:-1]) / 2)
        quantiles = ndtri(np.where(gaps, within, share).clip(1e-6, 1 - 1e-6))
        # Beyond the range, scores must go on growing.
        excess = np.nan_to_num(cells - cells.clip(values[0], values[-1]))
        quantiles += 8 * (excess / (np.ptp(values) or abs(values[0]) or 1)).clip(-1e6, 1e6)
        if self.has_gaps:
            return np.column_stack([quantiles, _blurred(gaps, rng)])
        if gaps.any():
            raise ValueError(
                f"the column {self.name!r} is empty in row {column.index[gaps][0]}, "
                "but never was in the training data"
            )
        return quantiles[:, None]

    def calibrate(self, block: Floats) -> None:
        """Learns the generator's quantiles, so that samples get the column's own shares."""
        if self.has_gaps:
            self.gap_level = float(np.quantile(block[:, 1], 1 - self.gap_share))
            block = block[block[:, 1] <= self.gap_level]
        self.levels = np.quantile(block[:, 0], ndtr(_QUANTILES)).tolist()

    def decode(self, block: Floats) -> pd.Series:
        share = ndtr(np.interp(block[:, 0], self.levels, _QUANTILES))
        place = np.searchsorted(self.shares[:-1], share)
        cells = np.array(self.values)[place]
        if self.between:
            smooth = self.rounded(np.interp(share, self.shares, self.values))
            cells = np.where(np.isin(place, self.repeated), cells, smooth)
        column = pd.Series(cells).astype(self.dtype)
        return column.mask(block[:, 1] > self.gap_level) if self.has_gaps else column

    def rounded(self, cells: Floats) -> NDArray[Any]:
        """To the column's decimal places, and within its range."""
        values = np.array(self.values)
        cells = cells.clip(values[0], values[-1])
        cells = cells if self.decimals is None else cells.round(self.decimals)
        return cells.astype(values.dtype).clip(values[0], values[-1])


@dataclass
class Categories:
    name: Name
    dtype: str
    values: list[Any]  # None stands for an empty cell
    # For pandas's categorical type: all of its categories, and whether they are ordered.
    declared: list[Any] | None
    ordered: bool
    shares: list[float]
    # Added to the flags before the greatest is chosen.
    bias: list[float]
    # An earlier column's name, one of its values, and this one's values that never go with it.
    # Values are given by their places.
    barred: list[tuple[Name, int, list[int]]] = field(default_factory=list)

    @classmethod
    def of(cls, name: Name, column: pd.Series) -> Self:
        is_declared = isinstance(column.dtype, pd.CategoricalDtype)
        declared = column.cat.categories.tolist() if is_declared else None
        for value in declared or column.dropna().tolist():
            if not isinstance(value, str | int | float):
                raise _not_data(name, f"holds {type(value).__name__} values, not numbers or text")
        values = pd.Series(column.dropna().unique().tolist(), dtype=object).tolist()
        if len(values) > min(_MOST_CATEGORIES, max(_LEAST_IDENTIFIERS, column.count() / 2)):
            raise _not_data(name, f"has {len(values)} different texts: identifiers or free text")
        values = [*sorted(values, key=str), *([None] if column.hasnans else [])]
        shares = np.bincount(_places(values, column)) / len(column)
        kind = declared, is_declared and column.cat.ordered
        return cls(name, str(column.dtype), values, *kind, shares.tolist(), [0.0] * len(values))

    @property
    def width(self) -> int:
        return len(self.values) if len(self.values) > 2 else 1

    def encode(self, column: pd.Series, rng: np.random.Generator | None) -> Floats:
        chosen = self.places(column)
        if (chosen < 0).mean() > 0.5:
            warnings.warn(
                f"most of the column {self.name!r} is new to the model, and so counts as outside: "
                f"{column[chosen < 0].iloc[0]!r}, for one",
                stacklevel=7,
            )
        flags = chosen[:, None] == np.arange(len(self.values))[-self.width :]
        return np.where(chosen[:, None] < 0, _UNSEEN, _blurred(flags, rng))

    def places(self, column: pd.Series) -> NDArray[np.int64]:
        return _places(self.values, column)

    def learn_barred(self, earlier: "Categories", frame: pd.DataFrame) -> None:
        counts = np.zeros((len(earlier.values), len(self.values)))
        np.add.at(counts, (earlier.places(frame[earlier.name]), self.places(frame[self.name])), 1)
        missed = ((counts > 0) @ np.array(self.shares)) ** counts.sum(1)
        self.barred += [
            (earlier.name, int(place), np.flatnonzero(counts[place] == 0).tolist())
            for place in np.flatnonzero(missed < _BY_CHANCE)
        ]

    def choose(
        self, block: Floats, earlier: dict[Name, NDArray[np.int64]], calibrate: bool
    ) -> NDArray[np.int64]:
        """Each row's place in `values`, given those of the earlier columns."""
        flags = np.hstack([1 - block, block]) if len(self.values) == 2 else block.copy()
        for name, theirs, ours in self.barred:
            flags[np.ix_(earlier[name] == theirs, ours)] -= _BARRED
        if calibrate and len(self.values) > 1:
            self._calibrate(flags[: _MOST_CALIBRATED // len(self.values) ** 2].T.copy())
        return (flags + self.bias).argmax(axis=1)

    def _calibrate(self, flags: Floats) -> None:
        """Moves each category's bias in turn to where it wins its own share of the rows."""
        for place in [*range(len(self.values))] * _CALIBRATION_ROUNDS:
            lead = np.delete(flags, place, 0).max(0) - flags[place]
            wanted = self.bias[place] + np.quantile(lead, self.shares[place])
            # No share is worth a barred pair.
            bias = float(np.clip(wanted, -_BARRED / 100, _BARRED / 100))
            flags[place] += bias - self.bias[place]
            self.bias[place] = bias

    def decode(self, chosen: NDArray[np.int64]) -> pd.Series:
        cells = pd.Series(np.array(self.values, object)[chosen], dtype=object)
        if self.declared is None:
            # Before pandas 3, the type "str" spells None out.
            typed = cells.astype(self.dtype)
            return typed.mask(cells.isna()) if self.dtype == "str" else typed
        return cells.astype(pd.CategoricalDtype(self.declared, self.ordered))


def _places(values: list[Any], column: pd.Series) -> NDArray[np.int64]:
    """Each cell's index in `values`, or -1. A value read from a file may differ in type or case."""
    exact = {value: place for place, value in enumerate(values)}
    by_text = dict.fromkeys(MISSING, exact.get(None, -1))
    by_text |= {_as_text(value): place for value, place in exact.items()}
    cells = column.astype(object).where(column.notna(), None).tolist()
    found = {cell: exact.get(cell, by_text.get(_as_text(cell), -1)) for cell in set(cells)}
    return np.array([found[cell] for cell in cells])


def _as_text(value: object) -> str:
    return folded("NA" if value is None else value).removesuffix(".0")


def _blurred(flags: NDArray[np.bool_], rng: np.random.Generator | None) -> Floats:
    return flags + (rng.uniform(-_FLAG_NOISE, _FLAG_NOISE, flags.shape) if rng else 0.0)


def _not_data(name: Name, reason: str) -> ValueError:
    return ValueError(
        f"the column {name!r} {reason}. Leave it out with --drop {str(name)!r}, or in Python with "
        f"frame.drop(columns={name!r})"
    )
