"""Shares out the kernels' work, and gives them their memory.

In a sweep, each program owns a block of x's rows or of freq's, streams a split of the other matrix
past it, and writes a share of the results. A later kernel adds the shares in a fixed order. The
programs divide the work themselves, so the number of rows may be known on the device alone.

A block of owners belongs to one group, and streams that group's rows. But the gradient of a matrix
that the groups share is one sum, so for that a block streams the rows of all groups.
"""

import contextlib
import functools
import math

import torch
from torch import Tensor

from genfast.backends.protocol import Gradients, Projection, Wanted

from .kernels import (
    MOST_SPLITS,
    MOST_WORKERS,
    Finish,
    Kernels,
    Kind,
    Matching,
    Operands,
    Picked,
    Shares,
    Sweep,
)

SCRATCH_BYTES = 64 << 20
EVERY_ROW, NO_SHARES, _NO_MATCHING = Picked(), Shares(), Matching()
# Emulators pretend to this many multiprocessors: enough to split work, and few enough to loop.
_EMULATED_PROCESSORS = 1
# No kernel's block of columns or of coordinates is smaller, and each block needs a ticket.
_LEAST_BLOCK = 16


class Sweeper:
    """The launches of one operation, on at least one row. Making it prepares the operands."""

    def __init__(
        self,
        kernels: Kernels,
        p: Projection,
        offsets: Tensor | None = None,
        center: Tensor | None = None,
        reserved: int = 0,
    ) -> None:
        """`reserved` bytes of the scratch budget are the caller's."""
        self.kernels = kernels
        self.processors = min(_processors(p.x.device), kernels.most_processors)
        (self.rows, self.dims), self.columns, new = p.x.shape[-2:], p.frequencies, p.x.new_empty
        self.groups, all_rows = math.prod(p.groups), p.x.numel() // self.dims
        self.norm, room = self.columns**-0.5, SCRATCH_BYTES - reserved
        packing = kernels.packing(p, packing_room(reserved) if kernels.may_pack_freq else 0)
        rows, freq = new(all_rows, packing.pieces, packing.width, dtype=packing.dtype), p.freq
        half_rows = new(all_rows, packing.width, dtype=packing.half) if packing.half else None
        if packing.packs_freq:
            freq = new(*freq.shape[:-1], packing.pieces, packing.width, dtype=packing.dtype)
            room -= freq.nbytes
        workers = min(2 * self.processors, MOST_WORKERS)
        statistics = new(6, workers, dtype=torch.float64)
        tickets = new(-(-max(self.columns, self.dims) // _LEAST_BLOCK), dtype=torch.int32)
        sizes, matrices = (self.groups, self.rows, self.columns), (rows, half_rows, freq)
        self.operands = Operands(
            p, offsets, *sizes, packing, *matrices, statistics, tickets, workers, room
        )
        kernels.prepare(self.operands, center)

    def blocks(self, kind: Kind) -> int:
        """The blocks of owners in a sweep of one column of weights, without a gradient."""
        block = self.kernels.tile_shape(kind, self.operands, False, 1)[0]
        return -(-(self.rows if kind.owns_rows else self.columns) // block)

    def is_shared(self, kind: Kind) -> bool:
        """Whether several groups have the same owners."""
        return self.groups > 1 and not self.operands.steps[not kind.owns_rows]

    def sweep(
        self,
        kind: Kind,
        with_grads: bool,
        *,
        weights: Tensor | None = None,
        row_weights: Tensor | None = None,
        wave: Tensor | None = None,
        rank: int = 1,
        gain: float = 1.0,
        picked: Picked = EVERY_ROW,
        matching: Matching = _NO_MATCHING,
        beside: tuple[Shares, ...] = (),
        keeps_sums: bool = False,
        out: Tensor | None = None,
        transposed: bool = False,
        skipped: int = 0,
    ) -> tuple[Shares, Shares]:
        """Any sums that it keeps, and the gradient. `out` gets the sums' totals, times the gain.

        `beside` are an earlier sweep's results, if they are still needed. A sweep of the columns
        takes half of the room at most, so that one of the rows can follow.
        """
        o, new = self.operands, self.operands.p.x.new_empty
        owners, streamed = (self.rows, self.columns)[:: 1 if kind.owns_rows else -1]
        block, tile = self.kernels.tile_shape(kind, o, with_grads, rank)
        blocks, tiles = -(-owners // block), -(-streamed // tile)
        if pooled := self.is_shared(kind) and (with_grads or kind.has_matrix):
            tiles *= self.groups
        else:
            owners, blocks = owners * self.groups, blocks * self.groups
        room = (o.room - _scratch(*beside)) // (1 if kind.owns_rows else 2)
        # The first share of a gradient needs no scratch, unless its rows are in another order.
        in_place = picked.order is None or not kind.owns_rows
        width = kind.sums * rank if keeps_sums or out is not None else 0
        sum_bytes, grad_bytes = 8 * block * width, 4 * block * self.dims * with_grads
        affordable = (room + blocks * grad_bytes * in_place) // (sum_bytes + grad_bytes)
        programs = self.processors * self.kernels.programs_per_processor
        if affordable < programs:
            programs = affordable // self.processors * self.processors or affordable
        programs = min(max(blocks, programs), blocks * min(tiles, MOST_SPLITS))
        programs -= programs % blocks * in_place

        layout, grads = new(2, dtype=torch.int64), NO_SHARES
        gathers = out is not None and programs > blocks
        slots = new(programs * block, width, dtype=torch.float64) if keeps_sums or gathers else None
        sums = Shares(slots, None, layout)
        if with_grads and in_place:
            rest = new((programs - blocks) * block, self.dims) if programs > blocks else None
            grads = Shares(new((o.p.x if kind.owns_rows else o.p.freq).shape), rest, layout)
        elif with_grads:
            grads = Shares(new(programs * block, self.dims), None, layout)
        wave = wave if with_grads else None
        given = picked, row_weights, weights, wave
        results = sums, grads, matching, None if gathers else out
        self.kernels.sweep(
            o, Sweep(kind, programs, rank, gain, *given, *results, pooled, transposed, skipped)
        )
        if gathers:
            self.kernels.gather(sums, owners, out, gain)
        return sums if keeps_sums else NO_SHARES, grads

    def gradients(
        self,
        wanted: Wanted,
        rows: Shares,
        columns: Shares,
        *,
        known: Tensor | None = None,
        row_weights: Tensor | None = None,
        picked: Picked = EVERY_ROW,
        outside: tuple[Shares, int, Tensor, float] | None = None,
    ) -> Gradients:
        """For x, freq, scale and, given the rows `outside`, the centre. Finish has the details.

        `outside` is their features' sums, the rank of those, the centre and the hinge's slope.
        """
        o, new = self.operands, self.operands.p.x.new_empty
        x_grad = scale_grad = scale_parts = None
        if wanted[0]:
            x_grad = rows.first if picked.places is None else known
            x_grad = new(o.p.x.shape) if x_grad is None else x_grad
        if wanted[2]:
            groups = max(1, o.workers // -(-self.dims // self.kernels.finish_width))
            scale_grad, scale_parts = new(self.dims), new(groups, self.dims, dtype=torch.float64)
        sums, rank, center, slope = outside or (NO_SHARES, 1, None, 0.0)
        center_grad = None if center is None else new(2 * self.columns)
        split = NO_SHARES if columns.rest is None else columns
        if wanted[0] or wanted[2] or outside or split is not NO_SHARES:
            for_rows = known, rows, row_weights, picked, x_grad, scale_grad, scale_parts
            self.kernels.finish(o, Finish(*for_rows, split, sums, center, center_grad, rank, slope))
        return [x_grad, columns.first, scale_grad, center_grad]


def packing_room(reserved: int) -> int:
    """The bytes that a packed freq may take."""
    return (SCRATCH_BYTES - reserved) // 2


def _scratch(sums: Shares = NO_SHARES, grads: Shares = NO_SHARES) -> int:
    return sum(t.nbytes for t in (sums.first, grads.rest) if t is not None)


def on_device(device: torch.device) -> contextlib.AbstractContextManager[object]:
    return torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext()


@functools.cache
def _processors(device: torch.device) -> int:
    if device.type != "cuda":
        return _EMULATED_PROCESSORS
    return torch.cuda.get_device_properties(device).multi_processor_count
