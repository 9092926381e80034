"""Sweeps over the matrix of phases, a tile at a time, in buffers that stay in cache."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from . import kernels

_TILE_ELEMENTS = 1 << 18, 1 << 19, 1 << 20, 1 << 22
_NARROW_TILE = 1024
_MOST_NARROW_DIMS = 8
_LEAST_DIMS_TO_KEEP = 24
_MOST_PHASES_TO_KEEP = 1 << 25


@dataclass(frozen=True)
class Plan:
    """How to do the work. "fused" compiles the projection too, in place of a matrix product."""

    mode: Literal["eager", "compiled", "fused"]
    height: int
    width: int
    keep: bool = False  # all the phases for the backward pass, which then does not project again

    def __str__(self) -> str:
        return f"{self.mode}, tiles of {self.height} × {self.width}{', kept' * self.keep}"

    def phases(self, rows: Tensor, freq: Tensor, kept: Tensor | None = None) -> "Phases":
        return Phases(rows, freq, self, kept)


def plans(rows: int, dims: int, count: int) -> list[Plan]:
    """Those worth a trial for this many rows, columns and frequencies."""
    widths = count, -(-count // max(1, round(count / _NARROW_TILE)))
    found = []
    for elements, width in itertools.product(_TILE_ELEMENTS, widths):
        height = min(rows, 1 << max(5, (elements // width).bit_length() - 1))
        for mode in "eager", "compiled":
            # Each block of rows reads all the frequencies, so it must be tall if they are wide.
            if height >= min(rows, dims // 2):
                found.append(Plan(mode, height, width))
            if width == count and dims >= _LEAST_DIMS_TO_KEEP:
                found += [Plan(mode, height, width, True)] * (rows * count <= _MOST_PHASES_TO_KEEP)
        if width == count and dims <= _MOST_NARROW_DIMS:
            found += [Plan("fused", height, width), Plan("fused", rows, width)]
    return list(dict.fromkeys(found))


class Request(NamedTuple):
    shift: Tensor
    amplitude: Tensor
    values: Tensor | None
    dots: bool
    slopes: bool


class Swept(NamedTuple):
    dots: Tensor  # N: [cos P | sin P] @ weight
    sums: Tensor  # 2D: values @ [cos P | sin P]
    slopes: Tensor  # N × d: each dot's derivative by its row


class Phases:
    """P = rows @ freq.T."""

    def __init__(self, rows: Tensor, freq: Tensor, plan: Plan, kept: Tensor | None = None) -> None:
        self.rows, self.plan = rows, plan
        self.freq = self.laid_out(freq)
        self.kept = rows @ freq.T if plan.keep and kept is None else kept
        size = min(plan.height, len(rows)) * plan.width
        buffers = rows.new_empty(size), rows.new_empty(size)
        self.buffer = functools.cache(lambda n, h, w: buffers[n][: h * w].view(h, w))

    def laid_out(self, matrix: Tensor) -> Tensor:
        """BLAS multiplies matrices of few columns up to three times faster in column order."""
        return matrix.T.contiguous().T if self.rows.shape[1] <= _MOST_NARROW_DIMS else matrix

    def of_rows(self, index: Tensor) -> "Phases":
        if len(index) == len(self.rows):
            return self
        kept = None if self.kept is None else self.kept.index_select(0, index)
        return self.plan.phases(self.rows.index_select(0, index), self.freq, kept)

    def tiles(self, shift: Tensor | None = None) -> Iterator[tuple[slice, slice, Tensor]]:
        """Each tile of P + shift, with its rows and columns. It may be the kept matrix's own."""
        rows, freq = self.rows, self.freq
        if shift is not None and self.kept is None:
            # As one more column of the product, the shift costs no pass of its own.
            rows = torch.nn.functional.pad(rows, (0, 1), value=1.0)
            freq = self.laid_out(torch.cat([freq, shift[:, None]], 1))
        blocks = [(down, rows[down]) for down in slices(len(rows), self.plan.height)]
        for across in slices(len(freq), self.plan.width):
            columns = freq[across].T
            for down, block in blocks:
                out = self.buffer(0, block.shape[0], columns.shape[1])
                if self.kept is None:
                    yield down, across, torch.mm(block, columns, out=out)
                elif shift is None:
                    yield down, across, self.kept[down, across]
                else:
                    yield down, across, torch.add(self.kept[down, across], shift[across], out=out)

    def waves(self) -> Iterator[tuple[slice, slice, Tensor, Tensor]]:
        """The cosines and sines of each tile, which the caller may overwrite."""
        for down, across, tile in self.tiles():
            if self.plan.mode == "eager":
                sin = torch.sin(tile, out=self.buffer(1, *tile.shape))
                yield down, across, torch.cos(tile, out=self.buffer(0, *tile.shape)), sin
            else:
                cos, sin = kernels.kernel(kernels.waves)(tile.detach())
                yield down, across, cos, sin

    def sweep(
        self, weight: Tensor | None, values: Tensor | None, dots: bool = False, slopes: bool = False
    ) -> Swept:
        """Sums come with `values`. a·cos p + b·sin p = A·cos(p + shift) saves half the trig."""
        (height, dims), count, zeros = self.rows.shape, len(self.freq), self.rows.new_zeros
        a, b = zeros(2, count) if weight is None else weight.reshape(2, count)
        shift, amplitude = b.atan2(a).neg_(), a.hypot(b)
        found = Swept(
            zeros(height * dots), zeros(2, count), self.laid_out(zeros(height * slopes, dims))
        )
        self.accumulate(found, Request(shift, amplitude, values, dots, slopes))
        if values is not None and weight is not None:
            (cos, sin), (c, s) = found.sums, (shift.cos(), shift.sin())
            found = found._replace(sums=torch.cat([cos * c + sin * s, sin * c - cos * s]))
        return Swept(found.dots, found.sums.view(-1), found.slopes.neg_())

    def accumulate(self, found: Swept, request: Request) -> None:
        """Add the shifted waves' reductions to `found`: the slopes with the opposite sign."""
        (self._eagerly if self.plan.mode == "eager" else self._compiled)(found, request)

    def _eagerly(self, found: Swept, request: Request) -> None:
        shift, amplitude, values, dots, slopes = request
        # The amplitudes multiply whichever is smaller, the frequencies or the sines.
        folded = slopes and self.rows.shape[1] < len(self.rows)
        freq = self.freq * amplitude[:, None] if folded else self.freq
        needs_cos, needs_sin = dots or values is not None, slopes or values is not None
        for down, across, tile in self.tiles(shift):
            if needs_sin:
                sin = torch.sin(tile, out=self.buffer(1, *tile.shape) if needs_cos else tile)
            if needs_cos:
                cos = tile.cos_()
            if dots:
                found.dots[down].addmv_(cos, amplitude[across])
            if values is not None:
                found.sums[0, across].addmv_(cos.T, values[down])
                found.sums[1, across].addmv_(sin.T, values[down])
            if slopes:
                sin = sin if folded else sin.mul_(amplitude[across])
                found.slopes[down].addmm_(sin, freq[across])

    def _compiled(self, found: Swept, request: Request) -> None:
        shift, amplitude, values, dots, slopes = request
        reduce, is_fused = kernels.kernel(kernels.reductions), self.plan.mode == "fused"
        # Detached, a slice is a tensor like any other to the compiler, and is compiled once.
        for down, across, tile in self._factors() if is_fused else self.tiles():
            along, sums, by_row = reduce(
                tile.detach() if isinstance(tile, Tensor) else tile,
                shift[across].detach(),
                amplitude[across].detach(),
                None if values is None else values[down].detach(),
                dots,
                slopes,
            )
            if dots:
                found.dots[down].add_(along)
            if values is not None:
                found.sums[:, across].add_(sums)
            if slopes and is_fused:
                found.slopes[down].add_(by_row)
            elif slopes:
                found.slopes[down].addmm_(by_row, self.freq[across])

    def _factors(self) -> Iterator[tuple[slice, slice, kernels.Factors]]:
        columns = self.freq.T.contiguous().detach()
        for down in slices(len(self.rows), self.plan.height):
            yield down, slice(None), (self.rows[down].detach(), columns)


def slices(length: int, step: int) -> list[slice]:
    return [slice(first, first + step) for first in range(0, length, step)]
