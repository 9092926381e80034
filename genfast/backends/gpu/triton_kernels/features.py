"""Writes the cosines and sines of one tile of phases, in the type of `out`."""

import triton
import triton.language as tl

from . import hadamard
from .products import packed, packed_freq, product, rounded, wide_phases
from .support import given, within
from .trig import cos_sin, may_be_large


@triton.jit(do_not_specialize=["offsets", "out", "rows", "columns"])
def features(
    x: tl.tensor,
    freq: tl.tensor,
    offsets: tl.tensor,
    out: tl.tensor,
    rows: tl.int64,
    columns: tl.int64,
    width: tl.tensor,
    norm: tl.tensor,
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
    owned = within(rows, i, BLOCK)
    present = within(columns, j, TILE)
    numbers = i + tl.arange(0, BLOCK)
    passing = j + tl.arange(0, TILE)
    if WIDE:
        freq += j * width
        phases = wide_phases(x, numbers, owned, freq, present, width, True, DEPTH, PRECISION)
    else:
        own = packed(x, numbers, owned, DEPTH, 0, DEPTH)
        if ROUNDS:
            phases = hadamard.project(own[0], freq + 4 * j, present, ROUNDS)
        else:
            phases = product(own, packed_freq(freq, j, present, DEPTH), True)
    shifted = given(offsets)
    phases += tl.load(offsets + passing, mask=present & shifted, other=0.0)[None, :]
    cos, sin = cos_sin(phases, may_be_large(tl.max(tl.abs(phases))), HARDWARE_TRIG)
    out += numbers[:, None] * columns * tl.where(shifted, 1, 2) + passing[None, :]
    inside = owned[:, None] & present[None, :]
    tl.store(out, rounded(cos * norm, out.dtype.element_ty), mask=inside)
    if not shifted:
        tl.store(out + columns, rounded(sin * norm, out.dtype.element_ty), mask=inside)
