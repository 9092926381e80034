"""A block of owners, against one tile of streamed rows after another.

A tile holds the phases of BLOCK owners against TILE streamed rows, in registers. RANK is 1, or the
most columns of weights that the sweep can take. `width` is d for WIDE rows, and DEPTH for others.

ROUNDS is 0 for a dense freq. For Hadamard frequencies it is log2 of their block, which is then both
DEPTH and a tile's count of frequencies.
"""

import triton
import triton.language as tl

from genfast.backends.gpu.kernels import MOST_SPLITS

from . import hadamard
from .matching import match
from .products import coordinates, packed, packed_freq, padded, product, split, wide_phases
from .support import given, is_last, of_workers, within
from .trig import cos_sin, may_be_large

_MOST_SPLITS = tl.constexpr(MOST_SPLITS)


@triton.jit
def _row_numbers(order: tl.tensor, first: tl.tensor, valid: tl.tensor) -> tl.tensor:
    places = first + tl.arange(0, valid.shape[0])
    picked = given(order)
    return tl.where(picked, tl.load(order + places, mask=valid & picked, other=0), places)


@triton.jit
def _has_large_phases(statistics: tl.tensor, workers: tl.tensor) -> tl.tensor:
    """By the Cauchy-Schwarz inequality, which spares each tile a search for its largest phase."""
    row = tl.max(of_workers(statistics, workers))
    frequency = tl.max(of_workers(statistics + workers, workers))
    offset = tl.max(of_workers(statistics + 2 * workers, workers))
    return may_be_large(tl.sqrt(row * frequency) + offset)


@triton.jit
def _halves(
    vector: tl.tensor, columns: tl.tensor, at: tl.tensor, valid: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    a = tl.load(vector + at, mask=valid, other=0.0)
    return a, tl.load(vector + columns + at, mask=valid, other=0.0)


@triton.jit
def _add_sums(totals: tl.tensor, terms: tl.tensor, k: tl.tensor) -> tl.tensor:
    """Adds the sum of each row of `terms` to column k."""
    sums = tl.sum(terms, 1).to(tl.float64)
    return totals + tl.where(tl.arange(0, totals.shape[1])[None, :] == k, sums[:, None], 0.0)


@triton.jit(
    do_not_specialize=[
        *("offsets", "order", "row_weights", "weights", "wave", "center", "target"),
        *("rows", "columns", "dims", "rank", "workers", "unbiased"),
    ]
)
def sweep(
    x: tl.tensor,
    freq: tl.tensor,
    offsets: tl.tensor,
    statistics: tl.tensor,
    tickets: tl.tensor,
    count: tl.tensor,
    order: tl.tensor,
    row_weights: tl.tensor,
    weights: tl.tensor,
    wave: tl.tensor,
    sums: tl.tensor,
    grads: tl.tensor,
    more_grads: tl.tensor,
    layout: tl.tensor,
    center: tl.tensor,
    target: tl.tensor,
    waves: tl.tensor,
    target_grad: tl.tensor,
    parts: tl.tensor,
    slope: tl.tensor,
    unbiased: tl.tensor,
    rows: tl.int64,
    columns: tl.int64,
    dims: tl.tensor,
    width: tl.tensor,
    rank: tl.tensor,
    workers: tl.tensor,
    gain: tl.tensor,
    OWNS_ROWS: tl.constexpr,
    MATRIX: tl.constexpr,
    GRADS: tl.constexpr,
    RANK: tl.constexpr,
    BLOCK: tl.constexpr,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
    WIDE: tl.constexpr,
    PRECISION: tl.constexpr,
    HARDWARE_TRIG: tl.constexpr,
    ROUNDS: tl.constexpr,
) -> None:
    if WIDE:
        dims = width
    counted = tl.where(given(order), tl.load(count, mask=given(order), other=0), rows.to(tl.int64))
    owners = counted if OWNS_ROWS else columns.to(tl.int64)
    streamed = columns.to(tl.int64) if OWNS_ROWS else counted
    blocks = tl.maximum((owners + BLOCK - 1) // BLOCK, 1)
    # With no rows to stream, one empty tile writes the zeros.
    tiles = tl.maximum((streamed + TILE - 1) // TILE, 1)
    splits = tl.minimum(tl.minimum(tl.num_programs(0) // blocks, tiles), _MOST_SPLITS)
    program = tl.program_id(0).to(tl.int64)
    tl.store(layout, splits, mask=program == 0)
    tl.store(layout + 1, blocks * BLOCK, mask=program == 0)
    share = program // blocks
    if (share >= splits) | (owners == 0):
        return

    large = _has_large_phases(statistics, workers)
    i = program % blocks * BLOCK
    owned = within(owners, i, BLOCK)
    lanes = tl.arange(0, BLOCK)
    numbers = _row_numbers(order, i, owned) if OWNS_ROWS and not MATRIX else i + lanes
    if OWNS_ROWS and not WIDE:
        own = packed(x, numbers, owned, DEPTH, 0, DEPTH)
    elif not WIDE and not ROUNDS:
        own = packed_freq(freq, i, owned, DEPTH)
    if GRADS:
        if (share > 0) & given(more_grads):
            grads = more_grads + (program - blocks) * BLOCK * dims
        else:
            grads += program * BLOCK * dims
        grad = tl.zeros((BLOCK, DEPTH), tl.float32)
        if RANK == 1 and not OWNS_ROWS and not MATRIX:
            own_a, own_b = _halves(wave, columns, numbers[:, None], owned[:, None])
    first_sums = tl.zeros((BLOCK, RANK), tl.float64)
    second_sums = tl.zeros((BLOCK, RANK), tl.float64)

    start = tiles * share // splits
    steps = (tiles * (share + 1) // splits - start).to(tl.int32)
    # Hoisting the addresses of a wide tile's two inner loops would spill registers.
    for step in tl.range(0, steps, disable_licm=WIDE):
        j = (start + step) * TILE
        present = within(streamed, j, TILE)
        passing = j + tl.arange(0, TILE) if OWNS_ROWS or MATRIX else _row_numbers(order, j, present)
        if WIDE and OWNS_ROWS:
            at = freq + j * dims
            phases = wide_phases(x, numbers, owned, at, present, dims, True, DEPTH, PRECISION)
        elif WIDE:
            at = freq + i * dims
            phases = wide_phases(x, passing, present, at, owned, dims, False, DEPTH, PRECISION)
        elif ROUNDS and OWNS_ROWS:
            phases = hadamard.project(own[0], freq + 4 * j, present, ROUNDS)
        elif ROUNDS:
            other = packed(x, passing, present, DEPTH, 0, DEPTH)
            phases = tl.trans(hadamard.project(other[0], freq + 4 * i, owned, ROUNDS))
        else:
            if OWNS_ROWS:
                other = packed_freq(freq, j, present, DEPTH)
            else:
                other = packed(x, passing, present, DEPTH, 0, DEPTH)
            phases = product(own, other, True)

        # Where each phase's row and column have their weights, and whether they exist.
        if OWNS_ROWS:
            row, has_row = numbers[:, None], owned[:, None]
            column, has_column = passing[None, :], present[None, :]
        else:
            row, has_row = j + tl.arange(0, TILE)[None, :], present[None, :]
            column, has_column = numbers[:, None], owned[:, None]
        if MATRIX:
            phases += tl.load(offsets + column, mask=has_column & given(offsets), other=0.0)
        cos, sin = cos_sin(phases, large, HARDWARE_TRIG)

        if MATRIX:
            sines = given(offsets) == 0
            entries = weights + row * columns * tl.where(sines, 2, 1) + column
            inside = has_row & has_column
            slopes = tl.load(entries + columns, mask=inside & sines, other=0.0).to(tl.float32) * cos
            slopes -= tl.load(entries, mask=inside, other=0.0).to(tl.float32) * sin
            if not OWNS_ROWS:
                first_sums = _add_sums(first_sums, slopes, 0)
        elif RANK > 1:
            slopes = tl.zeros((BLOCK, TILE), tl.float32)
            for k in range(0, rank):
                if GRADS or not OWNS_ROWS:
                    u = tl.load(row_weights + k * rows + row, mask=has_row, other=0.0)
                if OWNS_ROWS:
                    a, b = _halves(weights + 2 * k * columns, columns, column, has_column)
                    first_sums = _add_sums(first_sums, a * cos + b * sin, k)
                else:
                    first_sums = _add_sums(first_sums, u * cos, k)
                    second_sums = _add_sums(second_sums, u * sin, k)
                if GRADS:
                    a, b = _halves(wave + 2 * k * columns, columns, column, has_column)
                    slopes += u * (b * cos - a * sin)
        elif OWNS_ROWS:
            a, b = _halves(weights, columns, column, has_column)
            first_sums = _add_sums(first_sums, a * cos + b * sin, 0)
            if GRADS:
                a, b = _halves(wave, columns, column, has_column)
                slopes = b * cos - a * sin
        else:
            u = tl.load(row_weights + row, mask=has_row & given(row_weights), other=1.0)
            u = tl.where(has_row, u, 0.0)
            first_sums = _add_sums(first_sums, u * cos, 0)
            second_sums = _add_sums(second_sums, u * sin, 0)
            if GRADS:
                slopes = u * (own_b * cos - own_a * sin)

        if GRADS and WIDE:
            # Too wide for registers: the gradient adds up in memory that only this program has.
            pieces = split(slopes * gain, PRECISION)
            # Pipelining this loop as well would spill registers.
            for first in tl.range(0, dims, DEPTH, num_stages=1):
                if OWNS_ROWS:
                    part = split(coordinates(at, present, dims, first, DEPTH), PRECISION)
                else:
                    part = packed(x, passing, present, padded(dims, DEPTH), first, DEPTH)
                depth = first + tl.arange(0, DEPTH)[None, :]
                slots = grads + (lanes[:, None] * dims + depth)
                kept = owned[:, None] & (depth < dims)
                so_far = tl.load(slots, mask=kept & (step > 0), other=0.0)
                tl.store(slots, so_far + product(pieces, part, False), mask=kept)
            # The thread that stored an element need not be the one that loads it next.
            tl.debug_barrier()
        elif GRADS and ROUNDS:
            grad += hadamard.pull_back(slopes, freq + 4 * j, present, ROUNDS)
        elif GRADS:
            grad += product(split(slopes, PRECISION), other, False)

    if GRADS and not WIDE:
        depth = tl.arange(0, DEPTH)[None, :]
        kept = owned[:, None] & (depth < dims)
        tl.store(grads + (lanes[:, None] * dims + depth), grad * gain, mask=kept)
    HALVES: tl.constexpr = 1 if OWNS_ROWS or MATRIX else 2
    if not (OWNS_ROWS and MATRIX):
        outputs = tl.arange(0, RANK)[None, :]
        totals = sums + (program * BLOCK + lanes[:, None]) * (HALVES * rank) + outputs
        tl.store(totals, first_sums, mask=outputs < rank)
        if HALVES == 2:
            tl.store(totals + rank, second_sums, mask=outputs < rank)
    # Triton cannot join a test made as it compiles with one that has effects.
    if HALVES == 2 and RANK == 1 and not GRADS:  # noqa: SIM102
        if given(target):  # noqa: SIM102
            if is_last(tickets + program % blocks, splits):
                term = match(
                    sums, splits, 2 * blocks * BLOCK, i, center, target, waves, target_grad,
                    rows, columns, slope, unbiased, BLOCK,
                )  # fmt: skip
                tl.store(parts + program % blocks, term)
