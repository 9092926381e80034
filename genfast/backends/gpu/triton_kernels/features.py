"""Writes the cosines and sines of one tile of phases, in the type of `out`."""

import triton
import triton.language as tl

from . import hadamard
from .products import may_round, packed, packed_freq, product, rounded, wide_phases
from .support import given, within
from .trig import cos_sin, may_be_large


@triton.jit(
    do_not_specialize=["offsets", "out", "rows", "columns", "x_step", "freq_step", "workers"]
)
def features(
    x: tl.tensor,
    half_x: tl.tensor,
    freq: tl.tensor,
    offsets: tl.tensor,
    statistics: tl.tensor,
    out: tl.tensor,
    rows: tl.int64,
    columns: tl.int64,
    x_step: tl.int64,
    freq_step: tl.int64,
    width: tl.tensor,
    workers: tl.tensor,
    norm: tl.tensor,
    BLOCK: tl.constexpr,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
    WIDE: tl.constexpr,
    PRECISION: tl.constexpr,
    HALF: tl.constexpr,
    HARDWARE_TRIG: tl.constexpr,
    ROUNDS: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    tiles = (columns + TILE - 1) // TILE
    blocks = (rows + BLOCK - 1) // BLOCK
    group = program // tiles // blocks
    i = program // tiles % blocks * BLOCK
    j = program % tiles * TILE
    owned = within(rows, i, BLOCK)
    present = within(columns, j, TILE)
    numbers = group * x_step + i + tl.arange(0, BLOCK)
    first = group * freq_step + j
    if WIDE:
        freq += first * width
        if HALF != "" and may_round(statistics, workers, HALF):
            phases = wide_phases(half_x, numbers, owned, freq, present, width, True, DEPTH, HALF)
        else:
            phases = wide_phases(x, numbers, owned, freq, present, width, True, DEPTH, PRECISION)
    else:
        own = packed(x, numbers, owned, DEPTH, 0, DEPTH, PRECISION)
        if ROUNDS:
            phases = hadamard.project(own[0], freq + 4 * j, present, ROUNDS)
        else:
            phases = product(own, packed_freq(freq, first, present, DEPTH, PRECISION), True)
    shifted = given(offsets)
    offsets += first + tl.arange(0, TILE)
    phases += tl.load(offsets, mask=present & shifted, other=0.0)[None, :]
    cos, sin = cos_sin(phases, may_be_large(tl.max(tl.abs(phases))), HARDWARE_TRIG)
    row = group * rows + i + tl.arange(0, BLOCK)[:, None]
    out += row * columns * tl.where(shifted, 1, 2) + (j + tl.arange(0, TILE))[None, :]
    inside = owned[:, None] & present[None, :]
    tl.store(out, rounded(cos * norm, out.dtype.element_ty), mask=inside)
    if not shifted:
        tl.store(out + columns, rounded(sin * norm, out.dtype.element_ty), mask=inside)
