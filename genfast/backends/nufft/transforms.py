"""The sums and their gradients: by transforms within two boxes, and by direct kernels outside.

With c = (weights of the cosines) + i (weights of the sines), Φ @ weight is Re Σ c exp(-iP) / √D.
A derivative by one coordinate is the same transform, of values that are multiplied by the other
side's coordinate.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from genfast.backends import blocks
from genfast.backends.protocol import Backend, Gradients, Projection, Wanted, rank_of
from genfast.backends.reference import ReferenceBackend

from .costs import TOLERANCES, Layout
from .libraries import Grid, Library, Plan
from .points import ALL, Box, Places, by_column, divided, runs, slabs

# Their values and results are held in complex128, so this bounds the scratch memory.
_COLUMNS_AT_ONCE = 4


def transforms_for(dims: int, wanted: Wanted) -> int:
    """How many `contract` takes for each column of weights."""
    return dims * ((wanted[0] or wanted[2]) + wanted[1]) + wanted[3] + wanted[4]


class Transforms(ReferenceBackend):
    """For one projection, whose scaled rows (d × N) and frequencies (d × D) it is given."""

    def __init__(
        self, layout: Layout, rows: Tensor, freq: Tensor, library: Library, direct: Backend
    ) -> None:
        self._rows, self._freq, self._grid = rows, freq, layout.grid
        self._library, self._direct = library, direct
        (near, far), (bulk, tail) = divided(rows, layout.rows), divided(freq, layout.freq)
        outside = [(ALL, tail), (far, bulk)]
        self._outside = [(i, j) for i, j in outside if i is not None and j is not None]
        points, within, box = (rows, near, layout.rows)
        if not layout.splits_rows:
            points, within, box = (freq, bulk, layout.freq)
        if layout.slab_axis is None:
            pieces = runs(within, points.shape[1], layout.pieces)
        else:
            pieces = slabs(points, within, box, layout.slab_axis, layout.pieces)
        self._pieces = [(each, bulk) if layout.splits_rows else (near, each) for each in pieces]
        self._plans: dict[int, Plan] = {}

    def contract(
        self, p: Projection, weight: Tensor | None, row_weight: Tensor | None, wanted: Wanted
    ) -> Gradients:
        rows, freq, rank = self._rows, self._freq, rank_of(weight, row_weight)
        count, dims, norm = p.frequencies, len(rows), p.frequencies**-0.5
        halves = None if weight is None else weight.detach().unflatten(0, (2, count))
        for_rows = torch.zeros_like(rows) if wanted[0] or wanted[2] else None
        for_freq = torch.zeros_like(freq) if wanted[1] else None
        sums = p.x.new_empty(2, count, rank) if wanted[3] else None
        dots = p.x.new_empty(len(p.x), rank) if wanted[4] else None
        for first in range(0, rank, _COLUMNS_AT_ONCE):
            columns = range(first, min(rank, first + _COLUMNS_AT_ONCE))
            cs: Any = {k: _complex(halves[..., k], norm) for k in columns if halves is not None}
            us: Any = {k: row_weight[:, k].detach() for k in columns if row_weight is not None}
            on_freq, on_rows = [], []
            for k in columns:
                on_freq += [cs[k]] if wanted[4] else []
                on_freq += list(cs[k] * -1j * freq) if for_rows is not None else []
                on_rows += [us[k].to(torch.complex128)] if wanted[3] else []
                on_rows += list((us[k] * rows).to(torch.complex128)) if wanted[1] else []
            along, down = map(iter, self._transformed(on_freq, on_rows))
            for k in columns:
                if dots is not None:
                    dots[:, k] = next(along)
                if sums is not None:
                    sums[..., k] = torch.view_as_real(next(down)).mul_(norm).T
                for m in range(dims):
                    if for_rows is not None:
                        for_rows[m].addcmul_(next(along), us[k])
                    if for_freq is not None:
                        # Under a dispatch mode, a kernel's operators would ignore a lazy `conj`.
                        for_freq[m].sub_(next(down).mul_(cs[k].conj_physical()).imag)
        totals = [*_gradients(p, for_rows, for_freq, wanted), sums, dots]
        for i, j in self._outside:
            shares = self._directly(p, i, j, halves, row_weight, wanted)
            for total, place, share in zip(totals, (i, j, ALL, (ALL, j), i), shares, strict=True):
                if total is not None and share is not None:
                    total[place] += share
        return [*totals[:3], sums if sums is None else sums.flatten(0, 1), dots]

    def _transformed(self, on_freq: list[Tensor], on_rows: list[Tensor]) -> tuple[Any, Any]:
        """Re Σ c exp(-iP) for each of the first, and Σ u exp(iP) for each of the second."""
        along: list[Any] = [None] * len(on_freq)
        down: list[Any] = [None] * len(on_rows)
        pieces, threads = list(enumerate(self._pieces)), self._library.threads()
        for first in range(0, len(pieces), threads):
            tasks = []
            for n, (i, j) in (some := pieces[first : first + threads]):
                points = [] if n in self._plans else [_at(self._rows, i), _at(self._freq, j)]
                values = [_at(c, j) for c in on_freq], [_at(u, i) for u in on_rows]
                tasks.append(partial(self._run, n, points, *values))
            # The order of the sums is that of the pieces, whichever thread ends first.
            for (_, (i, j)), found in zip(some, self._library.side_by_side(tasks), strict=True):
                _add(along, [each.real for each in found[0]], i, self._rows.shape[1])
                _add(down, found[1], j, self._freq.shape[1])
            if len(pieces) > threads:
                self._plans.clear()  # Each holds a copy of its points.
        return along, down

    def _run(self, n: int, points: Any, on_freq: Any, on_rows: Any) -> Any:
        if points:
            self._plans[n] = self._library.plan(points[0], points[1], self._grid)
        plan = self._plans[n]
        return [plan.to_rows(c) for c in on_freq], [plan.to_frequencies(u) for u in on_rows]

    def _directly(
        self, whole: Projection, i: Places, j: Places, halves: Any, row_weight: Any, wanted: Wanted
    ) -> Gradients:
        p = Projection(whole.x[i], whole.freq[j], whole.scale)
        # These features are normalised for their own number of frequencies.
        gain = (p.frequencies / whole.frequencies) ** 0.5
        weight = None if halves is None else (halves[:, j] * gain).flatten(0, 1)
        row_weight = None if row_weight is None else row_weight[i]
        *grads, sums, dots = blocks.contract(self._direct, p, weight, row_weight, wanted)
        return [*grads, sums if sums is None else sums.mul_(gain).unflatten(0, (2, -1)), dots]


class OneTransform(ReferenceBackend):
    """For trials, whose points are known to be few and close together."""

    def __init__(self, library: Library) -> None:
        self._library = library

    def contract(self, p: Projection, *weights_and_wanted: Any) -> Gradients:
        whole, grid = Box(None, None, True), Grid(TOLERANCES[p.x.dtype], 2, False)
        layout = Layout(whole, whole, grid, True, 1, None, 0)
        points = by_column(p.x) * p.scale[:, None], by_column(p.freq)
        return Transforms(layout, *points, self._library, self).contract(p, *weights_and_wanted)


def _complex(halves: Tensor, norm: float) -> Tensor:
    return torch.view_as_complex(by_column(halves).mul_(norm))


def _at(values: Tensor, places: Places) -> Tensor:
    if isinstance(places, Tensor):
        return values.index_select(-1, places)
    return values if places is ALL else values[..., places]


def _add(totals: list[Any], parts: list[Tensor], places: Places, count: int) -> None:
    for n, part in enumerate(parts):
        if totals[n] is None and places is ALL:
            totals[n] = part
            continue
        totals[n] = part.new_zeros(count) if totals[n] is None else totals[n]
        if isinstance(places, Tensor):
            totals[n].index_add_(0, places, part)
        else:
            _at(totals[n], places).add_(part)


def _gradients(p: Projection, for_rows: Any, for_freq: Any, wanted: Wanted) -> Gradients:
    """For x, freq and scale. A row that is not finite has had no part in them."""
    x = (for_rows * p.scale[:, None]).T if wanted[0] else None
    scale = (for_rows * p.x.nan_to_num(0, 0, 0).T).sum(1) if wanted[2] else None
    grads = x, for_freq.T if wanted[1] else None, scale
    dense = torch.contiguous_format
    return [t if t is None else t.to(p.x.dtype, memory_format=dense, copy=True) for t in grads]
