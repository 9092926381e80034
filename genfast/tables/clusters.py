"""Finds where amounts lie in clusters with wide gaps between them, as places lie in towns."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter

from .columns import Cells

_WIDE_GAP = 12  # times the usual distance between values near it
# A gap between clusters is so many times as wide as the rows next to it are spread.
_LEAST_ROWS, _CLEAR_GAP = 5, 3
_LEAST_SHARE = 0.002  # of the column's range
_MOST_CLUSTERS = 256
# New rows may lie beyond a cluster's own by this share of its width.
_MARGIN = 0.15


def are_wide(lows: Cells, highs: Cells) -> NDArray[np.bool_]:
    """For each gap between sorted ranges, whether it is far wider than the ones near it."""
    return lows[1:] - highs[:-1] > _WIDE_GAP * median_filter(np.diff(lows), 9, mode="mirror")


def cuts_of(cells: Cells, most: int) -> Cells:
    """The middles of the gaps between a column's clusters, the widest first."""
    return _Gaps(cells).cuts[:most]


def variance_within(cells: Cells) -> float:
    """Of a column's values around the means of their own clusters."""
    values = np.sort(cells[~np.isnan(cells)])
    parts = np.split(values, values.searchsorted(np.sort(_Gaps(values).cuts)))
    return sum(len(part) * part.var() for part in parts) / len(values)


def boxes_of(cells: Cells) -> Cells:
    """Splits the rows at a gap in some column, and each part likewise, which shows further gaps.

    Returns each part's least and greatest values: parts × columns × 2.
    """
    pending, boxes = [cells], list[list[tuple[float, float]]]()
    while pending:
        columns = [*map(_Gaps, (part := pending.pop(0)).T)]
        # An empty cell lies on neither side of a cut.
        choices = [at for at, column in enumerate(columns) if len(column.cuts)]
        best = max(choices, key=lambda at: columns[at].widest, default=None)
        if best is None or len(pending) + len(boxes) + 2 > _MOST_CLUSTERS:
            boxes.append([column.extent for column in columns])
        else:
            cut = columns[best].cuts[0]
            pending += [part[part[:, best] < cut], part[part[:, best] > cut]]
    return np.array(boxes)


class _Gaps:
    """The gaps and the extent of some values, without the strays that lie apart from the others."""

    def __init__(self, cells: Cells) -> None:
        values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
        self.cuts, self.widest, self.extent = np.empty(0), 0.0, (-np.inf, np.inf)
        runs = np.r_[0, are_wide(values, values).cumsum()][: len(values)]
        sizes = np.bincount(runs, counts).astype(int)
        kept = np.repeat(values, counts * (sizes >= _LEAST_ROWS)[runs])
        if not len(kept):
            return
        width = kept[-1] - kept[0]
        self.extent = kept[0] - _MARGIN * width, kept[-1] + _MARGIN * width
        firsts = sizes[sizes >= _LEAST_ROWS].cumsum()[:-1]
        lefts, rights = kept[firsts - 1], kept[firsts]
        spreads = np.maximum(
            lefts - kept[firsts - _LEAST_ROWS], kept[firsts + _LEAST_ROWS - 1] - rights
        )
        gaps = rights - lefts
        is_clear = gaps > np.maximum(_CLEAR_GAP * spreads, _LEAST_SHARE * width)
        if is_clear.any():
            self.cuts = (lefts / 2 + rights / 2)[is_clear][np.argsort(-gaps[is_clear])]
            self.widest = gaps[is_clear].max() / width
