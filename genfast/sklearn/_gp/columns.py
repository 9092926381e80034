"""Turns the columns of a raw table into numbers, in the same way at every later call."""

from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import pandas as pd
from pandas.api import types
from sklearn.preprocessing import OrdinalEncoder
from sklearn.utils import check_array

from .rows import Array

Kind = Literal["numbers", "categories", "dates", "dates with a time zone", "durations"]
Table: TypeAlias = pd.DataFrame | Array

# A prediction averages over so many of a column's values in place of one that the fit never saw.
STAND_INS = 16
_ROWS_FOR_STAND_INS = 2000
# For all columns together, and at least for each. The rarest others become one category.
_MOST_CATEGORIES, _LEAST_CATEGORIES = 1000, 32
# So many different numbers, and this share of the values, make a column one of numbers.
_MANY_NUMBERS, _SHARE_OF_NUMBERS = 20, 0.9
# In days. Dates that span two of these periods also give their place within it.
_PERIODS = 1.0, 7.0, 365.2425
_OTHER_DATE = r"\d\d?[./-]\d\d?[./-]\d{4}\b|\d\d?/\d\d?/\d\d\b"
_MONDAY = pd.Timestamp("2001-01-01", tz="UTC")


def as_table(X: Any) -> Table:
    """A pandas frame, or else a matrix, which is not copied."""
    table = X.to_pandas() if hasattr(X, "to_pandas") else X
    if isinstance(table, pd.DataFrame) and table.size:
        return table
    return check_array(table, dtype=None, ensure_all_finite=False, input_name="X")


@dataclass(frozen=True)
class Columns:
    """Plain data. The numbers have the table's columns, with NaN for unknown cells."""

    names: list[Any] | None  # if the table was a frame
    kinds: list[Kind]
    codes: dict[int, dict[str, int]]  # for each column of categories
    stand_ins: Array  # STAND_INS × d, of which the first is the median
    # Further columns mark the empty cells of these, and give the dates' places in their periods.
    with_gaps: list[int]
    cycles: list[tuple[int, float]]

    @classmethod
    def of(cls, table: Table) -> tuple[Self, Array]:
        """With the table's numbers."""
        kinds: list[Kind] = ["numbers"] * table.shape[1]
        codes = {}
        if not _is_numeric(table):
            kinds = [_kind_of(cells) for _, cells in pd.DataFrame(table).items()]
            most = max(_LEAST_CATEGORIES, _MOST_CATEGORIES // max(1, kinds.count("categories")))
            places = [place for place, kind in enumerate(kinds) if kind == "categories"]
            codes = {j: _codes_of(pd.DataFrame(table).iloc[:, j], most) for j in places}
        names = table.columns.tolist() if isinstance(table, pd.DataFrame) else None
        x = cls(names, kinds, codes, np.empty(0), [], []).numbers(table)
        with_gaps = np.flatnonzero(np.isnan(x.min(0))).tolist()
        cycles = [
            (j, p) for j, kind in enumerate(kinds) if "dates" in kind for p in _periods(x[:, j])
        ]
        return cls(names, kinds, codes, _stand_ins(x, codes), with_gaps, cycles), x

    @property
    def levels(self) -> Array:
        """How many categories each completed column has. Two are no different from 0 and 1."""
        levels = np.zeros(len(self.kinds) + len(self.with_gaps) + len(self.cycles), np.int64)
        for place, codes in self.codes.items():
            levels[place] = count if (count := max(codes.values()) + 1) > 2 else 0
        return levels

    def matched(self, table: Table) -> Table:
        """A frame's columns in the order of the fit, if it has them all."""
        is_named = isinstance(table, pd.DataFrame) and self.names and set(self.names) <= set(table)
        return table[self.names] if is_named and len({*table}) == table.shape[1] else table

    def numbers(self, table: Table) -> Array:
        if set(self.kinds) != {"numbers"} or not _is_numeric(table):
            pairs = enumerate(pd.DataFrame(table).items())
            table = np.column_stack([self._column(place, cells) for place, (_, cells) in pairs])
        return check_array(table, dtype=None, ensure_all_finite="allow-nan", input_name="X")

    def _column(self, place: int, cells: pd.Series) -> Array:
        if (kind := self.kinds[place]) == "categories":
            return _labels(cells).map(self.codes[place]).to_numpy(np.float64, na_value=np.nan)
        values = _read(cells, kind)
        if len(unread := _filled(cells[np.isnan(values)]).dropna()):
            raise ValueError(
                f"the column {cells.name!r} holds {kind}, but also {unread.iloc[0]!r}. Correct or "
                "empty such cells, or give the column the type of categories in the fit"
            )
        return values

    def unknown(self, x: Array) -> Array:
        """The rows with a new category, or with an empty cell in a column that had none."""
        columns = np.setdiff1d(np.flatnonzero(np.isnan(x.min(0))), self.with_gaps)
        return np.flatnonzero(np.isnan(x[:, columns]).any(1))

    def completed(self, x: Array, stand_in: int = 0) -> Array:
        """Without NaN, and with the further columns."""
        if not (self.with_gaps or self.cycles or np.isnan(x.min())):
            return x
        values = self.stand_ins[stand_in].copy()
        values[self.with_gaps] = self.stand_ins[0, self.with_gaps]
        filled = np.where(is_empty := np.isnan(x), values, x)
        cycles = [_place_in(period, filled[:, place]) for place, period in self.cycles]
        return np.column_stack([filled, is_empty[:, self.with_gaps], *cycles])


def _is_numeric(table: Table) -> bool:
    dtypes = table.dtypes if isinstance(table, pd.DataFrame) else [table.dtype]
    return all(isinstance(dtype, np.dtype) and dtype.kind in "biufc" for dtype in dtypes)


def _filled(cells: pd.Series) -> pd.Series:
    """As Python's objects, with NaN for the empty ones. NumPy writes NaN among text as "nan"."""
    cells = cells.astype(object)
    return cells.mask(cells.isna() | cells.astype(str).str.strip().isin(["", "nan"]))


def _kind_of(cells: pd.Series) -> Kind:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return "categories"
    if types.is_numeric_dtype(cells):
        return "numbers"
    cells = _filled(cells).dropna()
    distinct = cells[~cells.astype(str).duplicated().to_numpy()]
    # Codes such as "02134" are no numbers.
    if distinct.empty or distinct.astype(str).str.fullmatch(r"0\d+").any():
        return "categories"
    kinds: tuple[Kind, ...] = "numbers", "dates", "dates with a time zone", "durations"
    for kind in kinds:
        is_read = ~np.isnan(_read(distinct, kind))
        if is_read.all() or is_read.sum() >= max(_MANY_NUMBERS, _SHARE_OF_NUMBERS * len(distinct)):
            return kind
    if len(distinct) > _MANY_NUMBERS and distinct.astype(str).str.match(_OTHER_DATE).all():
        raise ValueError(
            f"the column {cells.name!r} has dates such as {distinct.iloc[0]!r}, in which the day "
            "could be taken for the month. Convert it with pandas.to_datetime and a format"
        )
    return "categories"


def _read(cells: pd.Series, kind: Kind) -> Array:
    """NaN where a cell is of another kind. Times count in days, whatever their resolution."""
    cells = _filled(cells).infer_objects() if cells.dtype.kind == "O" else cells
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.to_timestamp()
    elif types.infer_dtype(cells) == "time":
        cells = pd.to_timedelta(cells.map(str, na_action="ignore"), errors="coerce")
    if kind == "numbers" and cells.dtype.kind not in "Mm":
        return pd.to_numeric(cells, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if "dates" in kind and cells.dtype.kind in "MOU" and _has_zone(cells) == ("zone" in kind):
        cells = pd.to_datetime(cells, errors="coerce", utc=True, format="ISO8601") - _MONDAY
    elif kind != "durations" or cells.dtype.kind != "m":
        return np.full(len(cells), np.nan)
    return (cells.dt.total_seconds() / 86_400).to_numpy(np.float64, na_value=np.nan)


def _has_zone(cells: pd.Series) -> bool:
    first = pd.to_datetime(cells.dropna()[:1], errors="coerce", format="ISO8601")
    return first.dt.tz is not None


def _labels(cells: pd.Series) -> pd.Series:
    """As text, in which 1 and 1.0 are the same. The empty cells are a category too."""
    return _filled(cells).map(_text, na_action="ignore").astype(object).fillna("")


def _text(cell: Any) -> str:
    is_whole = isinstance(cell, (float, np.floating)) and cell.is_integer()
    return str(int(cell) if is_whole else cell).strip()


def _codes_of(cells: pd.Series, most: int) -> dict[str, int]:
    encoder = OrdinalEncoder(max_categories=most).fit(_labels(cells).to_numpy(object)[:, None])
    labels = encoder.categories_[0]
    codes = encoder.transform(labels[:, None])[:, 0].astype(int)
    return dict(zip(labels.tolist(), codes.tolist(), strict=True))


def _place_in(period: float, days: Array) -> Array:
    """To the millisecond, which hides the rounding of the days."""
    return (days * 864e5).round() % (period * 864e5) / 864e5


def _periods(days: Array) -> list[float]:
    days = days[~np.isnan(days)]
    spanned = [period for period in _PERIODS if np.ptp(days) >= 2 * period] if len(days) else []
    return [period for period in spanned if np.ptp(_place_in(period, days)) > 0]


def _stand_ins(x: Array, codes: dict[int, dict[str, int]]) -> Array:
    """Quantiles of the numbers, and any categories alike, in a different order for each column."""
    some = x[:: -(-len(x) // _ROWS_FOR_STAND_INS)].astype(np.float64)
    levels = np.r_[0.5, (np.arange(STAND_INS - 1) + 0.5) / (STAND_INS - 1)][:, None]
    counts = (~np.isnan(some)).sum(0)
    found = np.take_along_axis(np.sort(some, 0), (levels * counts).astype(int), 0)
    for place, own in codes.items():
        found[:, place] = (np.arange(STAND_INS) * (max(own.values()) + 1)) // STAND_INS
    found[1:] = np.random.default_rng(0).permuted(found[1:], axis=0)
    return np.nan_to_num(found)
