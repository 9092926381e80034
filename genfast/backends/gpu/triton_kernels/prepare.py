"""Scales, pads and splits the operands once, so that no loop over tiles has to."""

import triton
import triton.language as tl

from .products import coordinates, rounded, split
from .support import given, within


@triton.jit
def _pack(
    matrix: tl.tensor,
    scale: tl.tensor,
    out: tl.tensor,
    half_out: tl.tensor,
    rows: tl.tensor,
    dims: tl.tensor,
    width: tl.tensor,
    BLOCK: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Returns the largest sums of squares, and of fourth powers, among this program's rows."""
    largest = tl.zeros((BLOCK,), tl.float32)
    largest_powers = tl.zeros((BLOCK,), tl.float32)
    for i in range(tl.program_id(0).to(tl.int64) * BLOCK, rows, tl.num_programs(0) * BLOCK):
        valid = within(rows, i, BLOCK)
        lengths = tl.zeros((BLOCK,), tl.float32)
        powers = tl.zeros((BLOCK,), tl.float32)
        numbers = i + tl.arange(0, BLOCK).to(tl.int64)
        for first in range(0, width, DEPTH):
            k = first + tl.arange(0, DEPTH)
            values = coordinates(matrix + dims.to(tl.int64) * i, valid, dims, first, DEPTH)
            if scale is not None:
                values *= tl.load(scale + k, mask=k < dims, other=0.0)[None, :]
            squares = values * values
            lengths += tl.sum(squares, 1)
            powers += tl.sum(squares * squares, 1)
            inside = valid[:, None] & (k < width)[None, :]
            if half_out is not None:
                halves = rounded(values, half_out.dtype.element_ty)
                tl.store(half_out + numbers[:, None] * width + k[None, :], halves, mask=inside)
            if given(out):
                pieces = split(values, PRECISION)
                at = out + numbers[:, None] * (len(pieces) * width) + k[None, :]
                for n in tl.static_range(len(pieces)):
                    tl.store(at + n * width, pieces[n], mask=inside)
        largest = tl.where(lengths > largest, lengths, largest)
        largest_powers = tl.where(powers > largest_powers, powers, largest_powers)
    return tl.max(largest), tl.max(largest_powers)


@triton.jit
def _measure(vector: tl.tensor, size: tl.tensor, SPAN: tl.constexpr) -> tuple[tl.tensor, ...]:
    """The largest square and the sum of the squares, in this program's part of a vector."""
    largest = tl.zeros((SPAN,), tl.float64)
    total = tl.zeros((SPAN,), tl.float64)
    size = tl.where(given(vector), size, 0)
    for start in range(tl.program_id(0).to(tl.int64) * SPAN, size, tl.num_programs(0) * SPAN):
        at = start + tl.arange(0, SPAN).to(tl.int64)
        values = tl.load(vector + at, mask=at < size, other=0.0).to(tl.float64)
        largest = tl.where(values * values > largest, values * values, largest)
        total += values * values
    return tl.max(largest), tl.sum(total)


@triton.jit(
    do_not_specialize=[
        *("x", "scale", "freq", "offsets", "center"),
        *("rows", "columns", "freq_size", "dims", "ticket_count"),
    ]
)
def prepare(
    x: tl.tensor,
    scale: tl.tensor,
    freq: tl.tensor,
    offsets: tl.tensor,
    center: tl.tensor,
    packed_x: tl.tensor,
    half_x: tl.tensor,
    packed_freq: tl.tensor,
    statistics: tl.tensor,
    tickets: tl.tensor,
    rows: tl.int64,
    columns: tl.int64,
    freq_size: tl.int64,
    ticket_count: tl.int64,
    dims: tl.tensor,
    width: tl.tensor,
    HADAMARD: tl.constexpr,
    BLOCK: tl.constexpr,
    DEPTH: tl.constexpr,
    SPAN: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    worker = tl.program_id(0)
    workers = tl.num_programs(0)
    of_x = _pack(x, scale, packed_x, half_x, rows, dims, width, BLOCK, DEPTH, PRECISION)
    tl.store(statistics + worker, of_x[0])
    if HADAMARD:
        # The transforms keep lengths, so a frequency is as long as its entry in the table.
        tl.store(statistics + workers + worker, _measure(freq, freq_size, SPAN)[0])
    else:
        of_freq = _pack(
            freq, None, packed_freq, None, columns, dims, width, BLOCK, DEPTH, PRECISION
        )
        tl.store(statistics + workers + worker, of_freq[0])
        if half_x is not None:
            tl.store(statistics + 4 * workers + worker, of_x[1])
            tl.store(statistics + 5 * workers + worker, of_freq[1])
    tl.store(statistics + 2 * workers + worker, tl.sqrt(_measure(offsets, columns, SPAN)[0]))
    tl.store(statistics + 3 * workers + worker, _measure(center, 2 * columns, SPAN)[1])
    for start in range(worker.to(tl.int64) * SPAN, ticket_count, workers * SPAN):
        at = start + tl.arange(0, SPAN)
        tl.store(tickets + at, 0, mask=at < ticket_count)
