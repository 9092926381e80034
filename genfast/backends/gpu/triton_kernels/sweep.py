"""A block of owners, against one tile of streamed rows after another.

A tile holds the phases of BLOCK owners against TILE streamed rows, in registers. RANK is 1, or the
most columns of weights that the sweep can take. `width` is d for WIDE rows, and DEPTH for others.

ROUNDS is 0 for a dense freq. For Hadamard frequencies it is log2 of their block, which is then both
DEPTH and a tile's count of frequencies.

`owner_groups` have blocks of their own, and a block streams the tiles of `streamed_groups`. One of
the two is 1.
"""

import triton
import triton.language as tl

from genfast.backends.gpu.kernels import MOST_SPLITS

from . import hadamard
from .matching import match
from .products import add_wide_gradient, may_round, packed, packed_freq, product, split, wide_phases
from .support import given, is_last, of_workers, within
from .trig import cos_sin, first_multiple, may_be_large, next_multiple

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


@triton.jit
def _store_sums(
    sums: tl.tensor,
    out: tl.tensor,
    at: tl.tensor,
    values: tl.tensor,
    gain: tl.tensor,
    mask: tl.tensor,
) -> None:
    if given(out):
        tl.store(out + at, (values * gain).to(tl.float32), mask=mask)
    elif given(sums):
        tl.store(sums + at, values, mask=mask)


@triton.jit
def _harmonics(
    cos: tl.tensor,
    sin: tl.tensor,
    cos_sums: tl.tensor,
    sin_sums: tl.tensor,
    wave: tl.tensor,
    columns: tl.tensor,
    column: tl.tensor,
    has_column: tl.tensor,
    has_row: tl.tensor,
    rank: tl.tensor,
    skipped: tl.tensor,
    GRADS: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """The slopes, or else the sums with this tile's added."""
    sign, curvature, cos, sin, cos_step, sin_step = first_multiple(cos, sin)
    u = tl.where(has_row, sign, 0.0)
    slopes = tl.zeros(cos.shape, tl.float32)
    for k in range(-skipped, rank):
        if GRADS:
            a, b = _halves(wave + k, columns * rank, column * rank, has_column)
            slopes += u * (b * (k + 1.0) * cos - a * (k + 1.0) * sin)
        else:
            cos_sums = _add_sums(cos_sums, u * cos, k)
            sin_sums = _add_sums(sin_sums, u * sin, k)
        cos, sin, cos_step, sin_step = next_multiple(curvature, cos, sin, cos_step, sin_step)
        u *= sign
    return slopes, cos_sums, sin_sums


@triton.jit(
    do_not_specialize=[
        *("offsets", "order", "row_weights", "weights", "wave", "out", "center", "target"),
        *("unbiased", "owner_groups", "streamed_groups", "rows", "columns", "x_step", "freq_step"),
        *("dims", "rank", "transposed", "skipped", "workers"),
    ]
)
def sweep(
    x: tl.tensor,
    half_x: tl.tensor,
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
    out: tl.tensor,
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
    owner_groups: tl.int64,
    streamed_groups: tl.int64,
    rows: tl.int64,
    columns: tl.int64,
    x_step: tl.int64,
    freq_step: tl.int64,
    dims: tl.tensor,
    width: tl.tensor,
    rank: tl.tensor,
    transposed: tl.tensor,
    skipped: tl.tensor,
    workers: tl.tensor,
    gain: tl.tensor,
    OWNS_ROWS: tl.constexpr,
    MATRIX: tl.constexpr,
    HARMONIC: tl.constexpr,
    GRADS: tl.constexpr,
    RANK: tl.constexpr,
    BLOCK: tl.constexpr,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
    WIDE: tl.constexpr,
    PRECISION: tl.constexpr,
    HALF: tl.constexpr,
    HARDWARE_TRIG: tl.constexpr,
    ROUNDS: tl.constexpr,
) -> None:
    if WIDE:
        dims = width
    counted = tl.where(given(order), tl.load(count, mask=given(order), other=0), rows.to(tl.int64))
    owners = counted if OWNS_ROWS else columns.to(tl.int64)
    streamed = columns.to(tl.int64) if OWNS_ROWS else counted
    group_blocks = tl.maximum((owners + BLOCK - 1) // BLOCK, 1)
    blocks = group_blocks * owner_groups
    # With no rows to stream, one empty tile writes the zeros.
    group_tiles = tl.maximum((streamed + TILE - 1) // TILE, 1).to(tl.int32)
    tiles = group_tiles.to(tl.int64) * streamed_groups
    splits = tl.minimum(tl.minimum(tl.num_programs(0) // blocks, tiles), _MOST_SPLITS)
    program = tl.program_id(0).to(tl.int64)
    tl.store(layout, splits, mask=program == 0)
    tl.store(layout + 1, blocks * BLOCK, mask=program == 0)
    share = program // blocks
    if (share >= splits) | (owners == 0):
        return

    large = _has_large_phases(statistics, workers)
    if HALF != "":
        coarse = may_round(statistics, workers, HALF)
    home = (program % blocks // group_blocks).to(tl.int32)
    i = program % group_blocks * BLOCK
    owned = within(owners, i, BLOCK)
    lanes = tl.arange(0, BLOCK)
    numbers = _row_numbers(order, i, owned) if OWNS_ROWS and not MATRIX else i + lanes
    if OWNS_ROWS and not WIDE:
        own = packed(x, home * x_step + numbers, owned, DEPTH, 0, DEPTH, PRECISION)
    elif not WIDE and not ROUNDS:
        own = packed_freq(freq, home * freq_step + i, owned, DEPTH, PRECISION)
    # Where the group's owners start in this program's share.
    slot = share * blocks * BLOCK + home * owners
    if GRADS:
        if (share > 0) & given(more_grads):
            grads = more_grads + (slot - blocks * BLOCK + i) * dims
        else:
            grads += (slot + i) * dims
        grad = tl.zeros((BLOCK, DEPTH), tl.float32)
        own_a, own_b = tl.zeros((BLOCK, 1), tl.float32), tl.zeros((BLOCK, 1), tl.float32)
    first_sums = tl.zeros((BLOCK, RANK), tl.float64)
    second_sums = tl.zeros((BLOCK, RANK), tl.float64)

    # Tiles are numbered through all groups. Pooled owners are the same in each.
    start = home * group_tiles + (tiles * share // splits).to(tl.int32)
    end = home * group_tiles + (tiles * (share + 1) // splits).to(tl.int32)
    # Hoisting the addresses of a wide tile's two inner loops would spill registers.
    for step in tl.range(start, end, disable_licm=WIDE):
        group = step // group_tiles
        j = (step - group * group_tiles).to(tl.int64) * TILE
        present = within(streamed, j, TILE)
        passing = j + tl.arange(0, TILE) if OWNS_ROWS or MATRIX else _row_numbers(order, j, present)
        if WIDE:
            of_x = group * x_step + (numbers if OWNS_ROWS else passing)
            at = freq + (group * freq_step + (j if OWNS_ROWS else i)) * dims
            has_x = owned if OWNS_ROWS else present
            has_freq = present if OWNS_ROWS else owned
            if HALF != "" and coarse:
                phases = wide_phases(
                    half_x, of_x, has_x, at, has_freq, dims, OWNS_ROWS, DEPTH, HALF
                )
            else:
                phases = wide_phases(
                    x, of_x, has_x, at, has_freq, dims, OWNS_ROWS, DEPTH, PRECISION
                )
        elif ROUNDS and OWNS_ROWS:
            phases = hadamard.project(own[0], freq + 4 * j, present, ROUNDS)
        elif OWNS_ROWS:
            other = packed_freq(freq, group * freq_step + j, present, DEPTH, PRECISION)
            phases = product(own, other, True)
        else:
            other = packed(x, group * x_step + passing, present, DEPTH, 0, DEPTH, PRECISION)
            if ROUNDS:
                phases = tl.trans(hadamard.project(other[0], freq + 4 * i, owned, ROUNDS))
            else:
                phases = product(own, other, True)

        # Where each phase's row and column have their weights, and whether they exist.
        if OWNS_ROWS:
            row, has_row = numbers[:, None], owned[:, None]
            column, has_column = passing[None, :], present[None, :]
        else:
            row, has_row = j + tl.arange(0, TILE)[None, :], present[None, :]
            column, has_column = numbers[:, None], owned[:, None]
        if MATRIX:
            shifts = offsets + group * freq_step + column
            phases += tl.load(shifts, mask=has_column & given(offsets), other=0.0)
        else:
            first_row, first_column = group * rows * rank, group * columns * (2 * rank)
        cos, sin = cos_sin(phases, large, HARDWARE_TRIG)

        factor = 1.0  # of an owner's slopes, which its gradient takes for free
        if MATRIX:
            sines = given(offsets) == 0
            entries = weights + (group * rows + row) * columns * tl.where(sines, 2, 1) + column
            inside = has_row & has_column
            slopes = tl.load(entries + columns, mask=inside & sines, other=0.0).to(tl.float32) * cos
            slopes -= tl.load(entries, mask=inside, other=0.0).to(tl.float32) * sin
            if not OWNS_ROWS:
                first_sums = _add_sums(first_sums, slopes, 0)
        elif HARMONIC:
            slopes, first_sums, second_sums = _harmonics(
                cos, sin, first_sums, second_sums, wave + first_column, columns, column,
                has_column, has_row, rank, skipped, GRADS,
            )  # fmt: skip
        elif RANK > 1:
            slopes = tl.zeros((BLOCK, TILE), tl.float32)
            # A whole Hadamard block of strided addresses would not fit the registers.
            stride = 1 if ROUNDS else tl.where(transposed != 0, 1, rank)
            for k in range(0, rank):
                of_rows = first_row + k * tl.where(transposed != 0, rows, 1)
                of_columns = first_column + k * tl.where(transposed != 0, 2 * columns, 1)
                if GRADS or not OWNS_ROWS:
                    u = tl.load(row_weights + of_rows + row * stride, mask=has_row, other=0.0)
                if OWNS_ROWS:
                    a, b = _halves(
                        weights + of_columns, columns * stride, column * stride, has_column
                    )
                    first_sums = _add_sums(first_sums, a * cos + b * sin, k)
                else:
                    first_sums = _add_sums(first_sums, u * cos, k)
                    second_sums = _add_sums(second_sums, u * sin, k)
                if GRADS:
                    a, b = _halves(wave + of_columns, columns * stride, column * stride, has_column)
                    slopes += u * (b * cos - a * sin)
        elif OWNS_ROWS:
            a, b = _halves(weights + first_column, columns, column, has_column)
            first_sums = _add_sums(first_sums, a * cos + b * sin, 0)
            if GRADS:
                a, b = _halves(wave + first_column, columns, column, has_column)
                slopes = b * cos - a * sin
                # Without the branch, an early load would spill a wide tile's registers.
                factor = tl.full((BLOCK, 1), 1.0, tl.float32)
                if given(row_weights):
                    factor = tl.load(row_weights + first_row + row, mask=has_row, other=0.0)
        else:
            u = tl.load(row_weights + first_row + row, mask=has_row & given(row_weights), other=1.0)
            u = tl.where(has_row, u, 0.0)
            first_sums = _add_sums(first_sums, u * cos, 0)
            second_sums = _add_sums(second_sums, u * sin, 0)
            if GRADS:
                if (step == start) | (j == 0):
                    own_a, own_b = _halves(wave + first_column, columns, column, has_column)
                slopes = u * (own_b * cos - own_a * sin)

        if GRADS and WIDE:
            # Too wide for registers.
            slopes *= factor * gain
            if HALF != "" and coarse:
                add_wide_gradient(
                    grads, slopes, step > start, half_x, of_x, has_x, at, has_freq, dims, OWNS_ROWS,
                    DEPTH, HALF,
                )  # fmt: skip
            else:
                add_wide_gradient(
                    grads, slopes, step > start, x, of_x, has_x, at, has_freq, dims, OWNS_ROWS,
                    DEPTH, PRECISION,
                )  # fmt: skip
            # The thread that stored an element need not be the one that loads it next.
            tl.debug_barrier()
        elif GRADS and ROUNDS:
            grad += hadamard.pull_back(slopes, freq + 4 * j, present, ROUNDS) * factor
        elif GRADS:
            grad += product(split(slopes, PRECISION), other, False) * factor

    if GRADS and not WIDE:
        depth = tl.arange(0, DEPTH)[None, :]
        kept = owned[:, None] & (depth < dims)
        tl.store(grads + (lanes[:, None] * dims + depth), grad * gain, mask=kept)
    HALVES: tl.constexpr = 1 if OWNS_ROWS or MATRIX else 2
    if not (OWNS_ROWS and MATRIX) and not (HARMONIC and GRADS):
        outputs = tl.arange(0, RANK)[None, :]
        places = (HALVES * slot + i + lanes[:, None]) * rank + outputs
        exists = owned[:, None] & (outputs < rank)
        _store_sums(sums, out, places, first_sums, gain, exists)
        if HALVES == 2:
            _store_sums(sums, out, places + columns * rank, second_sums, gain, exists)
    # Triton cannot join a test made as it compiles with one that has effects.
    if HALVES == 2 and RANK == 1 and not GRADS:  # noqa: SIM102
        if given(target):  # noqa: SIM102
            if is_last(tickets + program % blocks, splits):
                term = match(
                    sums, splits, 2 * blocks * BLOCK, i, center, target, waves, target_grad,
                    rows, columns, slope, unbiased, BLOCK,
                )  # fmt: skip
                tl.store(parts + program % blocks, term)
