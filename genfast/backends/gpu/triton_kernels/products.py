"""Matrix products on tensor cores, to the precision of float32.

An operand is a tuple of pieces that add up to it: three in bfloat16 if PRECISION is "bf16x6", and
otherwise one. A product takes DEPTH coordinates at a time. Rows that are not WIDE have exactly that
many, and their freq is packed like them. Wide rows are padded to a multiple of DEPTH, and their
freq is read where it is.

In mixed precision HALF is "bf16" or "fp16". Wide rows then have a copy in that type, and a kernel
takes HALF as its precision if `may_round` allows.
"""

import triton
import triton.language as tl

from .support import INTERPRETED, of_workers

# The interpreter neither rounds to bfloat16 nor multiplies it correctly.
_INTERPRETED = tl.constexpr(INTERPRETED)
# Rounding to bfloat16 moves a phase by about 1/600 of its terms' root sum of squares. The bound on
# that is two or three times the usual one, so this keeps typical phases below about 64.
_LARGEST_ROUNDED = tl.constexpr(160.0)


@triton.jit
def may_round(statistics: tl.tensor, workers: tl.tensor, HALF: tl.constexpr) -> tl.tensor:
    """The product of a row's and a frequency's 4-norms bounds their terms' root sum of squares."""
    row = tl.sqrt(tl.sqrt(tl.max(of_workers(statistics + 4 * workers, workers)).to(tl.float32)))
    freq = tl.sqrt(tl.sqrt(tl.max(of_workers(statistics + 5 * workers, workers)).to(tl.float32)))
    suits = row * freq <= _LARGEST_ROUNDED
    if HALF == "fp16":
        # Beyond these, coordinates would overflow or lose their digits.
        suits &= (tl.maximum(row, freq) < 2.0**15) & (tl.minimum(row, freq) > 2.0**-10)
    return suits


@triton.jit
def rounded(values: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    if _INTERPRETED and dtype == tl.bfloat16:
        bits = values.to(tl.int32, bitcast=True)
        bits = tl.where(values == values, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16, 0x7FC0)
        result = bits.to(tl.int16).to(tl.bfloat16, bitcast=True)
    else:
        result = values.to(dtype)
    return result


@triton.jit
def to_tf32(values: tl.tensor) -> tl.tensor:
    """Tensor cores would truncate, which shrinks every phase."""
    return tl.inline_asm_elementwise(
        "cvt.rna.tf32.f32 $0, $1;", "=r,r", [values], tl.float32, True, 1
    )


@triton.jit
def split(values: tl.tensor, PRECISION: tl.constexpr) -> tl.tuple:
    if PRECISION == "bf16x6":
        high = rounded(values, tl.bfloat16)
        rest = values - high.to(tl.float32)
        middle = rounded(rest, tl.bfloat16)
        pieces = (high, middle, rounded(rest - middle.to(tl.float32), tl.bfloat16))
    elif PRECISION == "tf32":
        pieces = (to_tf32(values),)  # type: ignore[assignment]
    elif PRECISION == "bf16":
        pieces = (rounded(values, tl.bfloat16),)  # type: ignore[assignment]
    elif PRECISION == "fp16":
        pieces = (values.to(tl.float16),)  # type: ignore[assignment]
    else:
        pieces = (values,)  # type: ignore[assignment]
    return pieces


@triton.jit
def _add_product(a: tl.tensor, b: tl.tensor, total: tl.tensor, TURNED: tl.constexpr) -> tl.tensor:
    if _INTERPRETED:
        a = a.to(tl.float32)
        b = b.to(tl.float32)
    if TURNED:
        b = tl.trans(b)
    return tl.dot(a, b, total, input_precision="tf32")


@triton.jit
def product(a: tl.tuple, b: tl.tuple, TURNED: tl.constexpr) -> tl.tensor:
    """a @ b, or a @ b.T if TURNED. Products below 2⁻²⁴ of the largest are left out."""
    total = tl.zeros((a[0].shape[0], b[0].shape[0] if TURNED else b[0].shape[1]), tl.float32)
    if len(a) == 3:
        # The smallest come first, because tensor cores truncate as they add.
        total = _add_product(a[1], b[1], total, TURNED)
        total = _add_product(a[2], b[0], total, TURNED)
        total = _add_product(a[0], b[2], total, TURNED)
        total = _add_product(a[1], b[0], total, TURNED)
        total = _add_product(a[0], b[1], total, TURNED)
    return _add_product(a[0], b[0], total, TURNED)


@triton.jit
def packed(
    matrix: tl.tensor,
    rows: tl.tensor,
    valid: tl.tensor,
    width: tl.tensor,
    first: tl.tensor,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tuple:
    """DEPTH coordinates of these rows of a packed matrix; zeros for those that are not valid."""
    PIECES: tl.constexpr = 3 if PRECISION == "bf16x6" else 1
    at = matrix + rows[:, None] * (PIECES * width) + (first + tl.arange(0, DEPTH))[None, :]
    pieces = (tl.load(at, mask=valid[:, None], other=0.0),)
    if PIECES == 3:
        middle = tl.load(at + width, mask=valid[:, None], other=0.0)
        low = tl.load(at + 2 * width, mask=valid[:, None], other=0.0)
        pieces = (pieces[0], middle, low)  # type: ignore[assignment]
    return pieces


@triton.jit
def coordinates(
    matrix: tl.tensor, valid: tl.tensor, dims: tl.tensor, first: tl.tensor, DEPTH: tl.constexpr
) -> tl.tensor:
    """DEPTH coordinates, in float32, of the plain rows that start at `matrix`."""
    k = first + tl.arange(0, DEPTH)[None, :]
    at = matrix + (tl.arange(0, valid.shape[0])[:, None] * dims + k)
    return tl.load(at, mask=valid[:, None] & (k < dims), other=0.0).to(tl.float32)


@triton.jit
def packed_freq(
    freq: tl.tensor,
    first: tl.tensor,
    valid: tl.tensor,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tuple:
    """Offsets within a tile stay in 32 bits."""
    PIECES: tl.constexpr = 3 if PRECISION == "bf16x6" else 1
    lanes = tl.arange(0, valid.shape[0])
    return packed(freq + first * (PIECES * DEPTH), lanes, valid, DEPTH, 0, DEPTH, PRECISION)


@triton.jit
def padded(dims: tl.tensor, DEPTH: tl.constexpr) -> tl.tensor:
    return (dims + DEPTH - 1) // DEPTH * DEPTH


@triton.jit
def wide_phases(
    matrix: tl.tensor,
    rows: tl.tensor,
    valid_rows: tl.tensor,
    freq: tl.tensor,
    valid_freq: tl.tensor,
    dims: tl.tensor,
    BY_ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """Rows against the frequencies that start at `freq`, or the transpose of that."""
    if BY_ROWS:
        phases = tl.zeros((rows.shape[0], valid_freq.shape[0]), tl.float32)
    else:
        phases = tl.zeros((valid_freq.shape[0], rows.shape[0]), tl.float32)
    for k in range(0, dims, DEPTH):
        x = packed(matrix, rows, valid_rows, padded(dims, DEPTH), k, DEPTH, PRECISION)
        f = split(coordinates(freq, valid_freq, dims, k, DEPTH), PRECISION)
        phases += product(x, f, True) if BY_ROWS else product(f, x, True)
    return phases


@triton.jit
def add_wide_gradient(
    grads: tl.tensor,
    slopes: tl.tensor,
    has_begun: tl.tensor,
    matrix: tl.tensor,
    rows: tl.tensor,
    valid_rows: tl.tensor,
    freq: tl.tensor,
    valid_freq: tl.tensor,
    dims: tl.tensor,
    BY_ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Pulls back the slopes of `wide_phases`, into memory that only this program has."""
    if PRECISION == "fp16":
        # Slopes have any size, and float16 has a short range.
        sizes = tl.maximum(tl.max(tl.abs(slopes), 1), 1e-30)[:, None]
        slopes *= 1.0 / sizes
    pieces = split(slopes, PRECISION)
    owned = valid_rows if BY_ROWS else valid_freq
    # Pipelining this loop as well would spill registers.
    for first in tl.range(0, dims, DEPTH, num_stages=1):
        if BY_ROWS:
            part = split(coordinates(freq, valid_freq, dims, first, DEPTH), PRECISION)
        else:
            part = packed(matrix, rows, valid_rows, padded(dims, DEPTH), first, DEPTH, PRECISION)
        depth = first + tl.arange(0, DEPTH)[None, :]
        slots = grads + (tl.arange(0, slopes.shape[0])[:, None] * dims + depth)
        kept = owned[:, None] & (depth < dims)
        so_far = tl.load(slots, mask=kept & has_begun, other=0.0)
        term = product(pieces, part, False)
        if PRECISION == "fp16":
            term *= sizes
        tl.store(slots, so_far + term, mask=kept)
