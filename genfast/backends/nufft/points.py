"""The rows or the frequencies as a transform takes them, and the boxes that could hold them."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

Places = slice | Tensor
ALL = slice(None)

# A sample has this share of the points. Each box leaves out so many of it, at each end of a column.
_SAMPLED_SHARE, _LEAST_SAMPLED, _TRIMMED = 1 / 16, 256, (0, 1, 4, 16, 64)
_SMALL_SAMPLE = 64


class Boxes(NamedTuple):
    """The first holds all points. `left_out` estimates the share that lies outside each."""

    low: Any  # boxes × d
    high: Any
    left_out: Any


class Box(NamedTuple):
    low: Any  # d
    high: Any
    is_whole: bool


def by_column(matrix: Tensor) -> Tensor:
    """A transposed copy in float64."""
    return matrix.mT.to(torch.float64, memory_format=torch.contiguous_format, copy=True)


def whole_box(points: Tensor) -> Boxes:
    """It has NaN if any point has."""
    return Boxes(points.amin(1).numpy(force=True)[None], points.amax(1).numpy(force=True)[None], 0)


def sorted_sample(matrix: Tensor) -> Any:
    """A few of its rows, with each column sorted."""
    return np.sort(matrix[:: len(matrix) // _SMALL_SAMPLE | 1].numpy(force=True), 0)


def typical_sizes(ordered: Any) -> Any:
    """What about a tenth of each column's values exceed."""
    return np.maximum(-ordered[len(ordered) // 20], ordered[-1 - len(ordered) // 20])


def nested_boxes(points: Tensor, whole: Boxes) -> Boxes:
    count = max(_LEAST_SAMPLED, int(_SAMPLED_SHARE * points.shape[1]))
    # By the golden ratio, so that no period in the points can hide a part of them.
    places = (np.arange(count) * (5**0.5 - 1) / 2 % 1 * points.shape[1]).astype(int)
    sample = points.index_select(1, torch.from_numpy(places).to(points.device)).numpy(force=True)
    ordered, trimmed = np.sort(sample), np.array(_TRIMMED)
    last = (~np.isnan(sample)).sum(1).min() - 1  # NaN is sorted last.
    low, high = ordered[:, trimmed].T, ordered[:, last - trimmed].T
    is_within = ((low[..., None] <= sample) & (sample <= high[..., None])).all(1)
    # Some points lie beyond the sample's own extremes.
    left_out = 1 - is_within.mean(1) + 2 * len(points) / count
    return Boxes(np.vstack([whole.low, low]), np.vstack([whole.high, high]), np.append(0, left_out))


def divided(points: Tensor, box: Box) -> tuple[Places, Tensor | None]:
    """Those within the box, and any others. NaN is not within."""
    if box.is_whole:
        return ALL, None
    low, high = (points.new_tensor(each)[:, None] for each in (box.low, box.high))
    is_within = (points.clamp(low, high) == points).all(0)
    others = (~is_within).nonzero()[:, 0]
    return is_within.nonzero()[:, 0], others if len(others) else None


def runs(within: Places, total: int, count: int) -> list[Places]:
    """So many pieces of equal length."""
    if isinstance(within, Tensor):
        return list(within.chunk(count))
    step = -(-total // count)
    return [slice(first, first + step) for first in range(0, total, step)] if count > 1 else [ALL]


def slabs(points: Tensor, within: Places, box: Box, axis: int, count: int) -> list[Places]:
    """So many pieces of equal width, less the empty ones. Each needs a smaller grid."""
    places = torch.arange(points.shape[1], device=points.device)[within]
    edges = points.new_tensor(np.linspace(box.low[axis], box.high[axis], count + 1)[1:-1])
    numbers = torch.bucketize(points[axis, within], edges, out_int32=True)
    return [piece for n in range(count) if len(piece := places[numbers == n])]
