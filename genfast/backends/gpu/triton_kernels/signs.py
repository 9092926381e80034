"""Projects one tile of rows on planes, from the tensors as they are, and writes the sides."""

import triton
import triton.language as tl

from .products import coordinates, rounded, to_tf32
from .support import within


@triton.jit
def _product(a: tl.tensor, b: tl.tensor, PRECISION: tl.constexpr) -> tl.tensor:
    """Triton's own splitting keeps the sign of an infinite product, which ours turns into NaN."""
    if PRECISION == "tf32":
        a = to_tf32(a)
        b = to_tf32(b)
    return tl.dot(a, tl.trans(b), input_precision=PRECISION)


@triton.jit(
    do_not_specialize=["offsets", "out", "row_sets", "sets", "rows", "planes", "out_step", "dims"]
)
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
    dims: tl.tensor,
    width: tl.tensor,
    BLOCK: tl.constexpr,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
    WIDE: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    if WIDE:
        dims = width
    program = tl.program_id(0).to(tl.int64)
    blocks = (rows + BLOCK - 1) // BLOCK
    tiles = (planes + TILE - 1) // TILE
    batch = program // tiles // blocks
    i = program // tiles % blocks * BLOCK
    j = program % tiles * TILE
    owned = within(rows, i, BLOCK)
    present = within(planes, j, TILE)
    first_plane = batch % sets * planes + j
    x += (batch % row_sets * rows + i) * dims
    normals += first_plane * dims
    sides = tl.zeros((BLOCK, TILE), tl.float32)
    for k in range(0, dims if WIDE else DEPTH, DEPTH):
        own = coordinates(x, owned, dims, k, DEPTH)
        sides += _product(own, coordinates(normals, present, dims, k, DEPTH), PRECISION)
    # A plane past the end has every row below it.
    sides += tl.load(offsets + first_plane + tl.arange(0, TILE), mask=present, other=-1.0)[None, :]
    out += (batch * rows + i + tl.arange(0, BLOCK))[:, None] * out_step
    if out.dtype.element_ty == tl.uint8:
        bits = tl.where(sides >= 0, 1 << (tl.arange(0, TILE) % 8)[None, :], 0)
        packed = tl.sum(tl.reshape(bits, (BLOCK, TILE // 8, 8)), 2).to(tl.uint8)
        inside = owned[:, None] & within((planes + 7) // 8, j // 8, TILE // 8)[None, :]
        tl.store(out + j // 8 + tl.arange(0, TILE // 8)[None, :], packed, mask=inside)
    else:
        values = rounded(tl.where(sides >= 0, 1.0, -1.0), out.dtype.element_ty)
        inside = owned[:, None] & present[None, :]
        tl.store(out + j + tl.arange(0, TILE)[None, :], values, mask=inside)
