"""A column's distribution, cut into the bins that the generator chooses among.

Within a bin, values are drawn as the column itself has them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter
from scipy.special import ndtri

from .clusters import are_wide, cuts_of
from .columns import Cells, Codes, Flags
from .lone import Ranges
from .smoothing import smoothed_counts

# If more cells than this have a value of their own, new rows would have new values.
_MOST_UNIQUE, _LEAST_VALUES_FOR_NEW = 0.25, 20
# Bins are equally full, mixed with equally wide in normal scores, which resolves the tails.
_EQUALLY_FULL = 0.6
_MOST_GAPS, _RANGES_OF_A_BIN, _VALUES_OF_A_BIN, _BINS_OF_A_CLUSTER = 16, 8, 32, 8
_BUMPS, _LEAST_PEAK, _MOST_PEAKS, _FARTHEST_SCORE = 8, 30, 48, 4


@dataclass
class Bins:
    """Ranges from `lows` to `highs`, with their shares of the rows. A bin is a run of ranges.

    The empty cell, if the column has it, is one more bin at the end.
    """

    is_ordered: bool
    lows: list[float]
    highs: list[float] | None  # None if each range is one value
    shares: list[float]
    starts: list[int]  # each bin's first range
    peaks: list[int]  # the bins of one common value, which may behave unlike its neighbours
    empty_share: float
    gaps: Sequence[int] = ()  # the bins that follow a gap between clusters
    # For each of the table's clusters its first and last bin, unless all have about all bins.
    clusters: Sequence[Sequence[int]] = ()

    @classmethod
    def of(
        cls, cells: Cells, is_ordered: bool, most_bins: int = 128, counted: Flags | None = None
    ) -> Self:
        """`counted` leaves out the repeats of what only one row or one person has."""
        values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
        if not is_ordered:
            return cls._unordered(values, values, counts, len(cells))
        different = cells if counted is None else cells[counted]
        lows, highs = ranges = ranges_of(different, most_bins)
        is_repeating = repeats_values(counts, _VALUES_OF_A_BIN * most_bins)
        smoothed = smoothed_counts(values, counts) if is_repeating else counts
        weights = np.bincount(ranges.nearest(values), smoothed)[: len(lows)].astype(float)
        if len(lows) < 3:
            return cls._unordered(lows, highs, weights, len(cells))
        after_cuts = np.setdiff1d(lows.searchsorted(cuts_of(different, most_bins)), [0, len(lows)])
        most_bins = max(most_bins, _BINS_OF_A_CLUSTER * len(after_cuts))
        return cls._ordered(lows, highs, weights, cells, most_bins, after_cuts)

    @classmethod
    def _unordered(cls, lows: Cells, highs: Cells, weights: NDArray[np.number], rows: int) -> Self:
        """A bin for each range."""
        ends = lows.tolist(), None if (lows == highs).all() else highs.tolist()
        empty_share = (rows - round(weights.sum())) / rows
        return cls(False, *ends, (weights / rows).tolist(), [*range(len(lows))], [], empty_share)

    @classmethod
    def _ordered(
        cls, lows: Cells, highs: Cells, weights: Cells, cells: Cells, most: int, after_cuts: Codes
    ) -> Self:
        is_empty = np.isnan(cells)
        starts_at = _run_starts(weights, most, weights > (~is_empty).sum() / most)
        starts_at = np.unique(np.r_[starts_at, _after_gaps(lows, highs), after_cuts])
        sizes = np.add.reduceat(weights, starts_at)
        is_one_value = lows[starts_at] == highs[np.r_[starts_at[1:], len(lows)] - 1]
        stands_out = (sizes > 2 * median_filter(sizes, 5, mode="mirror")) | (
            sizes > 4 * _LEAST_PEAK
        )
        peaks = np.flatnonzero(is_one_value & stands_out & (sizes >= _LEAST_PEAK))
        peaks = np.sort(peaks[np.argsort(-sizes[peaks], kind="stable")[:_MOST_PEAKS]])
        ends = lows.tolist(), None if (lows == highs).all() else highs.tolist()
        shares, empty_share = (weights / len(cells)).tolist(), float(is_empty.mean())
        gaps = starts_at.searchsorted(after_cuts).tolist()
        return cls(True, *ends, shares, starts_at.tolist(), peaks.tolist(), empty_share, gaps)

    def __len__(self) -> int:
        return len(self.starts) + (self.empty_share > 0)

    @cached_property
    def bin_shares(self) -> Cells:
        filled = np.add.reduceat(self.shares, self.starts) if self.starts else np.empty(0)
        return np.r_[filled, self.empty_share][: len(self)]

    @cached_property
    def ends(self) -> tuple[Cells, Cells]:
        """Of the ranges."""
        return np.array(self.lows), np.array(self.highs or self.lows)

    def encode(self, cells: Cells) -> Codes:
        """Each cell's nearest bin."""
        (lows, highs), starts = self.ends, np.array(self.starts[1:], int)
        codes = np.searchsorted(lows[starts] / 2 + highs[starts - 1] / 2, cells)
        return np.where(np.isnan(cells), len(self) - 1, codes)

    def between(self, least: Cells, greatest: Cells) -> Codes:
        """For each pair of values, the first and the last bin that reach between them."""
        lows, highs = self.ends
        ranges = np.c_[highs.searchsorted(least), lows.searchsorted(greatest, "right") - 1]
        return np.digitize(ranges, self.starts) - 1

    def outlyingness(self, cells: Cells) -> Cells:
        """0 for what training has seen, and 1 or more for what is clearly beyond it."""
        if not self.lows:
            return 1.0 * ~np.isnan(cells)
        low, high = self.lows[0], (self.highs or self.lows)[-1]
        excess = np.abs(cells - cells.clip(low, high)) / ((high - low) or abs(low) or 1)
        is_amount = self.is_ordered or self.highs
        found = 2 * excess.clip(max=1e6) if is_amount else ~np.isin(cells, self.lows)
        return np.where(np.isnan(cells), self.empty_share == 0, found).astype(float)

    def decode(self, codes: Codes, rng: np.random.Generator) -> Cells:
        if not self.lows:
            return np.full(len(codes), np.nan)
        (lows, highs), edges = self.ends, np.r_[0, np.cumsum(self.shares)]
        filled, bounds = codes.clip(max=len(self.starts) - 1), np.r_[self.starts, len(lows)]
        first, end = bounds[filled], bounds[filled + 1]
        share = edges[first] + rng.random(len(codes)) * (edges[end] - edges[first])
        chosen = (edges.searchsorted(share, "right") - 1).clip(first, end - 1)
        cells = lows[chosen] + rng.random(len(codes)) * (highs - lows)[chosen]
        return np.where(codes == filled, cells, np.nan)

    def features(self) -> Cells:
        """For each bin of an ordered column: its normal score, its standardised value, smooth bumps
        along the column, and a flag for each peak, each cluster and the empty cell."""
        count = len(self.starts)
        shares = self.bin_shares[:count] / self.bin_shares[:count].sum()
        middles, lows, highs = shares.cumsum() - shares / 2, *self.ends
        centres = (lows / 2 + highs / 2 - lows[0] / 2) / (highs[-1] / 2 - lows[0] / 2)
        means = np.add.reduceat(centres * self.shares, self.starts) / self.bin_shares[:count]

        def standardized(values: Cells) -> Cells:
            values = values - shares @ values
            return values / np.sqrt(shares @ values**2)

        scores = standardized(ndtri(middles)).clip(-_FARTHEST_SCORE, _FARTHEST_SCORE)
        along = np.linspace(0, 1, count) + middles
        along = (along - along[0]) / np.ptp(along) * (min(_BUMPS, count) - 1)
        bumps = np.exp(-((along[:, None] - np.arange(min(_BUMPS, count))) ** 2))
        smooth = np.c_[scores / 2, 1.5 * np.arcsinh(standardized(means) / 3), bumps]
        smooth = np.vstack([smooth - shares @ smooth, np.zeros_like(smooth[0])])[: len(self)]
        flags = np.eye(len(self))[:, [*self.peaks, *range(count, len(self))]]
        if self.gaps:
            cluster = np.searchsorted([*self.gaps, count], np.arange(len(self)), "right")
            flags = np.c_[flags, cluster[:, None] == np.arange(len(self.gaps) + 1)]
        return np.c_[smooth, flags - self.bin_shares @ flags]


def repeats_values(counts: Codes, most: int) -> bool:
    """Whether samples should take only values that the column has, of which these are counts."""
    is_varied = len(counts) > _LEAST_VALUES_FOR_NEW
    return len(counts) <= most and not (
        is_varied and (counts == 1).sum() > _MOST_UNIQUE * counts.sum()
    )


def ranges_of(cells: Cells, most_bins: int = 128) -> Ranges:
    """Where an amount's samples may lie. Common values stay exact, and no range spans a gap."""
    values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    most = _RANGES_OF_A_BIN * most_bins
    if repeats_values(counts, _VALUES_OF_A_BIN * most_bins):
        is_common, starts = counts > 1, np.arange(len(values))
    else:
        is_common = counts > max(2, counts.sum() / most)
        starts = _run_starts(counts, most, is_common)
    common = np.flatnonzero(is_common)
    gaps = np.r_[_after_gaps(values, values), values.searchsorted(cuts_of(cells, most_bins))]
    return Ranges.of(values, counts, starts, np.r_[common, common + 1, gaps], is_common)


def _after_gaps(lows: Cells, highs: Cells) -> Codes:
    """The ranges that follow the widest gaps, if those are far wider than the ones near them."""
    widest = np.argsort(lows[1:] - highs[:-1], kind="stable")[-_MOST_GAPS:]
    return 1 + widest[are_wide(lows, highs)[widest]]


def _run_starts(counts: NDArray[np.number], most: int, is_alone: Flags) -> Codes:
    """Groups neighbours into about `most` runs."""
    if len(counts) <= most:
        return np.arange(len(counts))
    middles = (counts.cumsum() - counts / 2) / counts.sum()
    scores = ndtri(middles)
    along = _EQUALLY_FULL * middles + (1 - _EQUALLY_FULL) * (scores - scores[0]) / np.ptp(scores)
    is_new = (np.diff(np.floor(along * most)) > 0) | is_alone[1:] | is_alone[:-1]
    return np.flatnonzero(np.r_[True, is_new])
