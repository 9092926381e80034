"""Serves arrays and tables alike, as matrices of float64 cells in which NaN is empty."""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from genfast.data.arrays import evident_layout
from genfast.data.rows import Rows

Array = NDArray[Any]

_MOST_COLUMNS = 1000  # of an array, for the measures that look at each column


class MeasuredColumn(NamedTuple):
    name: Hashable
    kind: str = "number"
    show: Callable[[float], str] = "{:.4g}".format
    may_identify: bool = False  # although it is measured as data

    @property
    def is_category(self) -> bool:
        return self.kind == "category"


class LazyRows(NamedTuple):
    """Rows that are converted only when they are asked for, because there may be millions."""

    size: int
    take: Callable[[Array], Array]

    def draw(self, count: int, rng: "np.random.Generator") -> Array:
        """At most `count` rows, in a random order."""
        return self.take(rng.choice(self.size, min(count, self.size), replace=False))

    def subset(self, places: Array) -> "LazyRows":
        return LazyRows(len(places), lambda chosen: self.take(places[chosen]))


@dataclass(frozen=True)
class RowSets:
    """The three datasets, and what their cells mean."""

    samples: LazyRows
    held_out: LazyRows
    known: LazyRows  # the training rows, or else the other half of the real ones
    width: int
    columns: Sequence[MeasuredColumn]  # none for images and other wide arrays
    image_shape: tuple[int, ...] | None = None
    # Whether each rule holds for each row, of the samples and of the held-out rows.
    rules: Mapping[str, Sequence[Array]] = field(default_factory=dict)
    # Those of the rules whose text may quote an identifier.
    private_rules: Collection[str] = ()
    # For each identifier and text, the share of those two sets' values that are known values.
    copied_values: Mapping[Hashable, Sequence[float]] = field(default_factory=dict)

    @property
    def is_category(self) -> Array:
        return np.array([column.is_category for column in self.columns] or [False] * self.width)


def halves(real: LazyRows, rng: "np.random.Generator") -> list[LazyRows]:
    if real.size < 2:
        raise ValueError("real has one row; without train it needs at least two")
    return [real.subset(places) for places in np.array_split(rng.permutation(real.size), 2)]


def of_arrays(given: Mapping[str, Any], rng: "np.random.Generator") -> RowSets:
    """`given` has the samples, the real rows and perhaps the training rows, by those names."""
    sets = {name: _rows(name, data) for name, data in given.items()}
    shape = max((rows.shape for rows in sets.values()), key=len)
    width = math.prod(shape)
    for name, rows in sets.items():
        if math.prod(rows.shape) != width or (len(rows.shape) > 1 and rows.shape != shape):
            other = next(key for key in sets if sets[key].shape == shape)
            raise ValueError(
                f"the rows of {name} have shape {rows.shape or (1,)}, "
                f"but those of {other} have shape {shape or (1,)}"
            )
    # A copy is still one after it has been rounded to float32.
    dtype = min((rows.dtype for rows in sets.values()), key=lambda each: each.itemsize)
    samples, *real = (LazyRows(len(r), functools.partial(_cells, r, dtype)) for r in sets.values())
    held_out, known = real if "train" in given else halves(real[0], rng)
    is_image = evident_layout(shape) is not None
    if is_image:
        _require_one_range(sets)
    has_columns = not is_image and len(shape) <= 1 and width <= _MOST_COLUMNS
    columns = [MeasuredColumn(place) for place in range(width)] if has_columns else []
    return RowSets(samples, held_out, known, width, columns, shape if is_image else None)


def _require_one_range(sets: Mapping[str, Rows]) -> None:
    """In another range, a copy would lie far from its original. Blank images fit any range."""
    peaks = {name: max(float(c.abs().max()) for c in rows.chunks()) for name, rows in sets.items()}
    for small, large in itertools.permutations(peaks, 2):
        if 0 < peaks[small] <= 1 and peaks[large] > 127:
            raise ValueError(
                f"the pixels of {small} reach {peaks[small]:.3g}, but those of {large} reach "
                f"{peaks[large]:.3g}. Give all images in one range, such as 0 to 255"
            )


def _rows(name: str, data: Any) -> Rows:
    try:
        return Rows(data, "cpu").require_finite()
    except ValueError as error:
        raise ValueError(f"cannot use {name}: {error}") from None


def _cells(rows: Rows, dtype: torch.dtype, places: Array) -> Array:
    largest = torch.finfo(dtype).max
    cells = rows[torch.from_numpy(places)].double().clamp(-largest, largest)
    return cells.to(dtype).double().reshape(len(places), -1).numpy()
