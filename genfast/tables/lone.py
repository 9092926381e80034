"""Keeps a lone value, which only one row or one person has, out of the model.

An amount is known to the model only as a value that several rows share, or as a range with several
rows in it. No range starts or ends at a lone value.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genfast.data.frames import as_pandas

from .columns import Cells, Codes, Column, Distinct, Flags
from .columns.identifiers.meanings import topic_of

_ROWS_OF_A_RANGE, _ROWS_AMONG_REPEATED = 3, 5
_FEW_OTHERS = 0.1  # of the rows that do not have the commonest value
# More copies than this are a common combination of values, and not one record entered again.
_MOST_COPIES = 10
# So is this share of a table in which most rows have copies.
_COMMON_SHARE = 0.05
_COPIES_OF_A_CATALOGUE = 0.2  # as a share of its rows
_LEAST_PEOPLE, _VALUES_OF_A_GROUP = 6, 1.25


class Counted(NamedTuple):
    """What in a table is more than a repeat."""

    records: Codes  # a number for each row, which the copies of one record share
    cells: Flags

    @classmethod
    def of(cls, columns: Sequence[Column], cells: Cells, table: Any = None) -> Self:
        records = _records(columns, cells)
        return cls(records, _counted_cells(columns, cells, _are_first(records), table))

    def rows(self, places: Codes | slice = slice(None)) -> Flags:
        """For the rows at these places, whether no earlier one of them is the same record."""
        return _are_first(self.records[places])


def _are_first(records: Codes) -> Flags:
    return ~pd.Index(records).duplicated()


def _records(columns: Sequence[Column], cells: Cells) -> Codes:
    hashes = pd.util.hash_pandas_object(pd.DataFrame(cells, copy=False), index=False)
    rows, different = pd.factorize(hashes)
    most_copies: float = _MOST_COPIES
    if 2 * len(different) <= len(cells):
        most_copies = min(most_copies, _COMMON_SHARE * len(cells))
    is_record = np.bincount(rows)[rows] <= most_copies
    copies = np.mean(is_record & ~_are_first(rows))
    # Where a category fixes all other columns, as a product does, its rows are rightly the same.
    is_catalogue = copies > _COPIES_OF_A_CATALOGUE and any(
        not column.is_ordered and len(pd.unique(own)) == len(different)
        for column, own in zip(columns, cells.T, strict=True)
    )
    return np.where(is_record & (not is_catalogue), rows, len(different) + np.arange(len(rows)))


def _counted_cells(columns: Sequence[Column], cells: Cells, by_row: Flags, table: Any) -> Flags:
    """Those of the counted rows, but for the repeats of a value that one person alone has.

    A person is a value of an identifier that repeats in `table`.
    """
    counted = np.tile(by_row, (len(columns), 1)).T
    for place, key in enumerate(() if table is None else columns):
        if not key.is_invented or topic_of(key.name) in ("thing", "key of a thing", "note"):
            continue
        people = Distinct.of(as_pandas(table).iloc[:, place], key.name).without_markers()
        if not _LEAST_PEOPLE <= len(people) < people.rows:
            continue
        who = np.where(people.codes < 0, ~np.arange(len(cells)), people.codes)
        remaining = counted.copy("F")
        for column, own, out in zip(columns, cells.T, remaining.T, strict=True):
            _, firsts, values, rows = np.unique(
                own, return_index=True, return_inverse=True, return_counts=True
            )
            is_shared = np.bincount(values, who != who[firsts][values]) > 0
            if not column.is_ordered:
                # Such a key groups things, as a seller does who has several products.
                if np.sum(~is_shared & (rows > 1)) > _VALUES_OF_A_GROUP * len(people):
                    break
                # A large category, such as a seller's region, says little about that person.
                is_shared |= rows > _COMMON_SHARE * len(cells)
            out &= is_shared[values] | (firsts[values] == np.arange(len(cells)))
        else:
            counted = remaining
    return counted


def lone_cells(cells: NDArray[np.number], counted: Flags) -> Flags:
    """The cells whose value no other counted cell has. `counted` is for rows or for cells."""
    values = (pd.factorize(own, use_na_sentinel=False)[0] for own in cells.T)
    pairs = zip(values, np.broadcast_to(counted.T, cells.T.shape), strict=True)
    return np.column_stack([(np.bincount(own, flags) == 1)[own] for own, flags in pairs])


class Ranges(NamedTuple):
    lows: Cells
    highs: Cells

    @classmethod
    def of(cls, values: Cells, rows: Codes, starts: Codes, breaks: Codes, exact: Flags) -> Self:
        """Joins the pieces that begin at `starts` until each has enough `rows`.

        Nothing is joined across one of the `breaks`, so values that have too few rows between two
        of them are left out, unless they may be `exact`. Both index the sorted `values`.
        """
        is_break = np.isin(np.arange(len(values) + 1), [0, *breaks, len(values)])
        before = np.r_[0, rows.cumsum()]
        edges = [0]
        for edge in np.union1d(starts, np.flatnonzero(is_break))[1:].tolist():
            is_full = before[edge] - before[edges[-1]] >= _ROWS_OF_A_RANGE
            if is_break[edge] and not is_full and not is_break[edges[-1]]:
                edges[-1] = edge
            elif is_break[edge] or is_full:
                edges.append(edge)
        firsts, ends = np.array(edges[:-1], int), np.array(edges[1:], int)
        # A column that otherwise repeats its values keeps to them, unless many lone ones adjoin.
        is_repeating = rows[~exact].sum() < _FEW_OTHERS * (rows.sum() - rows.max(initial=0))
        least = _ROWS_AMONG_REPEATED if is_repeating else _ROWS_OF_A_RANGE
        runs = is_break[:-1].cumsum()
        is_kept = (np.bincount(runs, rows)[runs[firsts]] >= least) | exact[firsts]
        firsts, lasts = firsts[is_kept], ends[is_kept] - 1
        # Neighbours meet halfway. At a break, a range stops halfway before a lone value.
        halfway = values[:-1] / 2 + values[1:] / 2
        below, above = np.r_[np.nan, halfway], np.r_[halfway, np.nan]
        lows = np.where(is_break[:-1], np.where(rows > 1, values, above), below)
        highs = np.where(is_break[1:], np.where(rows > 1, values, below), above)
        return cls(lows[firsts], highs[lasts])

    def nearest(self, values: Cells) -> Codes:
        return np.searchsorted(self.lows[1:] / 2 + self.highs[:-1] / 2, values)
