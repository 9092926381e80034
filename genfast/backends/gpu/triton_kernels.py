"""The Triton kernels. sweeps.py says what they compute.

A tile holds the phases of BLOCK owners against TILE streamed rows, in registers. Its products take
DEPTH coordinates at a time; operands that are not WIDE have exactly that many. Pointers advance in
64 bits, so that offsets within a tile can stay in 32.

ROUNDS is 0 for a dense freq. For Hadamard frequencies it is log2 of their block, which is then both
DEPTH and a tile's count of frequencies.
"""

import triton
import triton.language as tl

from . import triton_hadamard as hadamard
from .sweeps import MOST_SPLITS
from .triton_trig import cos_sin

INTERPRETED: bool = triton.knobs.runtime.interpret

_MOST_SPLITS = tl.constexpr(MOST_SPLITS)
_SHARING = ["owners", "streamed", "limit", "limited_side", "programs"]


@triton.jit
def _share(
    owners: tl.tensor,
    streamed: tl.tensor,
    limit: tl.tensor,
    limited_side: tl.tensor,
    programs: tl.tensor,
    block: tl.tensor,
    tile: tl.tensor,
) -> tuple[tl.tensor, ...]:
    """The owners and streamed rows that count, their blocks and tiles, and a block's shares."""
    count = tl.load(limit, mask=limited_side != 0, other=0)
    owners = tl.where(limited_side == 1, count, owners.to(tl.int64))
    streamed = tl.where(limited_side == 2, count, streamed.to(tl.int64))
    blocks = tl.maximum((owners + block - 1) // block, 1)
    tiles = (streamed + tile - 1) // tile
    splits = tl.minimum(tl.minimum(programs // blocks, tiles), _MOST_SPLITS)
    return owners, streamed, blocks, tiles, splits


@triton.jit
def _rounded_to_tf32(values: tl.tensor) -> tl.tensor:
    return tl.inline_asm_elementwise(
        "cvt.rna.tf32.f32 $0, $1;", "=r,r", [values], tl.float32, True, 1
    )


@triton.jit
def _dot(a: tl.tensor, b: tl.tensor, PRECISION: tl.constexpr) -> tl.tensor:
    if PRECISION == "tf32":
        # Tensor cores would truncate, which shrinks every phase.
        a = _rounded_to_tf32(a)
        b = _rounded_to_tf32(b)
    return tl.dot(a, b, input_precision=PRECISION)


@triton.jit
def _coordinates(
    matrix: tl.tensor,
    valid: tl.tensor,
    width: tl.tensor,
    first: tl.tensor,
    DEPTH: tl.constexpr,
    WIDE: tl.constexpr,
) -> tl.tensor:
    """DEPTH coordinates of the rows that start at `matrix`; zeros for those that are not valid."""
    rows = tl.arange(0, valid.shape[0])[:, None]
    k = first + tl.arange(0, DEPTH)[None, :]
    if WIDE:
        values = tl.load(matrix + (rows * width + k), mask=valid[:, None] & (k < width), other=0.0)
    else:
        values = tl.load(matrix + (rows * DEPTH + k), mask=valid[:, None], other=0.0)
    return values


@triton.jit
def _phases(
    owner: tl.tensor,
    owned: tl.tensor,
    stream: tl.tensor,
    present: tl.tensor,
    width: tl.tensor,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    phases = tl.zeros((owned.shape[0], present.shape[0]), tl.float32)
    for k in range(0, width, DEPTH):
        own = _coordinates(owner, owned, width, k, DEPTH, True)
        other = _coordinates(stream, present, width, k, DEPTH, True)
        phases += _dot(own, tl.trans(other), PRECISION)
    return phases


@triton.jit
def _tile(
    owner: tl.tensor,
    owned: tl.tensor,
    stream: tl.tensor,
    present: tl.tensor,
    width: tl.tensor,
    DEPTH: tl.constexpr,
    WIDE: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """The products of a program that has only one tile."""
    if WIDE:
        products = _phases(owner, owned, stream, present, width, DEPTH, PRECISION)
    else:
        own = _coordinates(owner, owned, width, 0, DEPTH, WIDE)
        other = _coordinates(stream, present, width, 0, DEPTH, WIDE)
        products = _dot(own, tl.trans(other), PRECISION)
    return products


@triton.jit
def _valid(count: tl.tensor, first: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    return tl.arange(0, SIZE) < tl.minimum(count - first, SIZE).to(tl.int32)


@triton.jit(do_not_specialize=["offsets", "out", "rows", "columns", "sines"])
def features(
    x: tl.tensor,
    freq: tl.tensor,
    offsets: tl.tensor,
    out: tl.tensor,
    rows: tl.int64,
    columns: tl.int64,
    width: tl.tensor,
    norm: tl.tensor,
    sines: tl.tensor,
    BLOCK: tl.constexpr,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
    WIDE: tl.constexpr,
    PRECISION: tl.constexpr,
    HARDWARE_TRIG: tl.constexpr,
    ROUNDS: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    tiles = (columns + TILE - 1) // TILE
    i = program // tiles * BLOCK
    j = program % tiles * TILE
    owned = _valid(rows, i, BLOCK)
    present = _valid(columns, j, TILE)
    x += i * width
    if ROUNDS:
        own = _coordinates(x, owned, width, 0, DEPTH, WIDE)
        phases = hadamard.project(own, freq + 4 * j, offsets + j, present, sines == 0, ROUNDS)
    else:
        phases = _tile(x, owned, freq + j * width, present, width, DEPTH, WIDE, PRECISION)
    cos, sin = cos_sin(phases, HARDWARE_TRIG)
    out += (i + tl.arange(0, BLOCK))[:, None] * columns * (1 + sines)
    out += (j + tl.arange(0, TILE))[None, :]
    inside = owned[:, None] & present[None, :]
    tl.store(out, cos * norm, mask=inside)
    tl.store(out + columns, sin * norm, mask=inside & (sines != 0))


@triton.jit(do_not_specialize=["offsets", "out", "row_sets", "sets", "rows", "planes", "out_step"])
def signs(
    x: tl.tensor,
    normals: tl.tensor,
    offsets: tl.tensor,
    out: tl.tensor,
    row_sets: tl.int64,
    sets: tl.int64,
    rows: tl.int64,
    planes: tl.int64,
    out_step: tl.int64,
    width: tl.tensor,
    PACKED: tl.constexpr,
    BLOCK: tl.constexpr,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
    WIDE: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    blocks = (rows + BLOCK - 1) // BLOCK
    tiles = (planes + TILE - 1) // TILE
    batch = program // tiles // blocks
    i = program // tiles % blocks * BLOCK
    j = program % tiles * TILE
    owned = _valid(rows, i, BLOCK)
    present = _valid(planes, j, TILE)
    first_plane = batch % sets * planes + j
    x += (batch % row_sets * rows + i) * width
    sides = _tile(x, owned, normals + first_plane * width, present, width, DEPTH, WIDE, PRECISION)
    # A plane past the end has every row below it.
    sides += tl.load(offsets + first_plane + tl.arange(0, TILE), mask=present, other=-1.0)[None, :]
    out += (batch * rows + i + tl.arange(0, BLOCK))[:, None] * out_step
    if PACKED:
        bits = tl.where(sides >= 0, 1 << (tl.arange(0, TILE) % 8)[None, :], 0)
        packed = tl.sum(tl.reshape(bits, (BLOCK, TILE // 8, 8)), 2).to(tl.uint8)
        inside = owned[:, None] & _valid((planes + 7) // 8, j // 8, TILE // 8)[None, :]
        tl.store(out + j // 8 + tl.arange(0, TILE // 8)[None, :], packed, mask=inside)
    else:
        inside = owned[:, None] & present[None, :]
        tl.store(
            out + j + tl.arange(0, TILE)[None, :], tl.where(sides >= 0, 1.0, -1.0), mask=inside
        )


@triton.jit(do_not_specialize=["offsets", "weights", "wave", "sines", *_SHARING])
def sweep(
    owner: tl.tensor,
    stream: tl.tensor,
    offsets: tl.tensor,
    weights: tl.tensor,
    wave: tl.tensor,
    sums: tl.tensor,
    grads: tl.tensor,
    width: tl.tensor,
    sines: tl.tensor,
    owners: tl.int64,
    streamed: tl.int64,
    limit: tl.tensor,
    limited_side: tl.tensor,
    programs: tl.tensor,
    OWNS_ROWS: tl.constexpr,
    SUMS: tl.constexpr,
    GRADS: tl.constexpr,
    BLOCK: tl.constexpr,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
    WIDE: tl.constexpr,
    PRECISION: tl.constexpr,
    HARDWARE_TRIG: tl.constexpr,
    ROUNDS: tl.constexpr,
) -> None:
    owners, streamed, blocks, tiles, splits = _share(
        owners, streamed, limit, limited_side, programs, BLOCK, TILE
    )
    program = tl.program_id(0).to(tl.int64)
    split = program // blocks
    if (split >= splits) | (owners == 0):
        return
    columns = streamed if OWNS_ROWS else owners
    i = program % blocks * BLOCK
    owned = _valid(owners, i, BLOCK)
    lanes = tl.arange(0, BLOCK)
    OWNS_TABLE: tl.constexpr = ROUNDS > 0 and not OWNS_ROWS
    GRAD_WIDTH: tl.constexpr = 1 if OWNS_TABLE else DEPTH
    owner += i * (4 if OWNS_TABLE else width)
    if not WIDE and not OWNS_TABLE:
        own = _coordinates(owner, owned, width, 0, DEPTH, WIDE)
    if GRADS:
        grads += program * BLOCK * (1 if OWNS_TABLE else width)
        grad = tl.zeros((BLOCK, GRAD_WIDTH), tl.float32)
        if SUMS == 2:
            own_a = tl.load(wave + i + lanes, mask=owned, other=0.0)[:, None]
            own_b = tl.load(wave + columns + i + lanes, mask=owned, other=0.0)[:, None]
    first_sum = tl.zeros((BLOCK,), tl.float64)
    second_sum = tl.zeros((BLOCK,), tl.float64)

    start = tiles * split // splits
    for step in range(0, (tiles * (split + 1) // splits - start).to(tl.int32)):
        j = (start + step) * TILE
        present = _valid(streamed, j, TILE)
        passing = j + tl.arange(0, TILE)
        shifted = (sines == 0) & (SUMS == 0)
        if OWNS_TABLE:
            other = _coordinates(stream + j * width, present, width, 0, DEPTH, WIDE)
            phases = tl.trans(hadamard.project(other, owner, offsets + i, owned, shifted, ROUNDS))
        elif ROUNDS:
            phases = hadamard.project(own, stream + 4 * j, offsets + j, present, shifted, ROUNDS)
        elif WIDE:
            phases = _phases(owner, owned, stream + j * width, present, width, DEPTH, PRECISION)
        else:
            other = _coordinates(stream + j * width, present, width, 0, DEPTH, WIDE)
            phases = _dot(own, tl.trans(other), PRECISION)
        cos, sin = cos_sin(phases, HARDWARE_TRIG)

        if SUMS == 1:
            a = tl.load(weights + passing, mask=present, other=0.0)[None, :]
            b = tl.load(weights + columns + passing, mask=present, other=0.0)[None, :]
            first_sum += tl.sum(a * cos + b * sin, 1).to(tl.float64)
            if GRADS:
                a = tl.load(wave + passing, mask=present, other=0.0)[None, :]
                b = tl.load(wave + columns + passing, mask=present, other=0.0)[None, :]
                slopes = b * cos - a * sin
        elif SUMS == 2:
            u = tl.load(weights + passing, mask=present, other=0.0)[None, :]
            first_sum += tl.sum(u * cos, 1).to(tl.float64)
            second_sum += tl.sum(u * sin, 1).to(tl.float64)
            if GRADS:
                slopes = u * (own_b * cos - own_a * sin)
        else:
            if OWNS_ROWS:
                at = weights + (i + lanes)[:, None] * columns * (1 + sines) + passing[None, :]
            else:
                at = weights + passing[None, :] * columns * (1 + sines) + (i + lanes)[:, None]
            inside = owned[:, None] & present[None, :]
            slopes = tl.load(at + columns, mask=inside & (sines != 0), other=0.0) * cos
            slopes -= tl.load(at, mask=inside, other=0.0) * sin

        if GRADS and WIDE:
            # Too wide for registers: the gradient adds up in this program's own slots.
            for k in range(0, width, DEPTH):
                depth = k + tl.arange(0, DEPTH)[None, :]
                slots = grads + (lanes[:, None] * width + depth)
                so_far = tl.load(slots, mask=(depth < width) & (step > 0), other=0.0)
                part = _coordinates(stream + j * width, present, width, k, DEPTH, WIDE)
                so_far += _dot(slopes, part, PRECISION)
                tl.store(slots, so_far, mask=depth < width)
            # The thread that stored an element need not be the one that loads it next.
            tl.debug_barrier()
        elif GRADS and OWNS_TABLE:
            grad += tl.sum(slopes, 1, keep_dims=True)
        elif GRADS and ROUNDS:
            grad += hadamard.pull_back(slopes, stream + 4 * j, present, ROUNDS)
        elif GRADS:
            grad += _dot(slopes, other, PRECISION)

    if SUMS > 0:
        tl.store(sums + (program * BLOCK + lanes) * SUMS, first_sum)
    if SUMS == 2:
        tl.store(sums + (program * BLOCK + lanes) * SUMS + 1, second_sum)
    if GRADS and not WIDE:
        tl.store(grads + (lanes[:, None] * GRAD_WIDTH + tl.arange(0, GRAD_WIDTH)[None, :]), grad)


@triton.jit(do_not_specialize=["width", "block", "tile", *_SHARING])
def gather(
    partial: tl.tensor,
    out: tl.tensor,
    width: tl.tensor,
    block: tl.tensor,
    tile: tl.tensor,
    owners: tl.int64,
    streamed: tl.int64,
    limit: tl.tensor,
    limited_side: tl.tensor,
    programs: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    counted, _, blocks, _, splits = _share(
        owners, streamed, limit, limited_side, programs, block, tile
    )
    elements = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float64)
    for split in tl.range(0, splits.to(tl.int32), loop_unroll_factor=4):
        at = partial + blocks * block * width * split + elements
        total += tl.load(at, mask=elements < counted * width, other=0.0).to(tl.float64)
    tl.store(out + elements, total, mask=elements < owners.to(tl.int64) * width)
