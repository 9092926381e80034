"""Chooses tiles for the Triton kernels, and launches them.

Kernels are not specialised on N, on D, or on which of their tensors are given. A change in those
compiles nothing, unless D is so large that freq cannot be split beforehand. Nor are they
specialised on groups, except that groups of few rows have tiles of their own.
"""

import functools
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from genfast._utils.matmul import allows_tf32
from genfast.backends.protocol import Planes, Projection

from . import triton_kernels as kernels
from .backend import Variant
from .kernels import (
    MOST_HARMONICS,
    MOST_RANK,
    MOST_WORKERS,
    Discrepancy,
    Finish,
    HingeTerms,
    Kernels,
    Kind,
    Operands,
    Packing,
    Shares,
    Sweep,
    has_few_rows,
)

# Up to this width an owner's coordinates and gradient stay in registers.
_WIDEST_IN_REGISTERS = 32
# The interpreter's cost is by the operator, not by the element.
_HADAMARD_PHASES = 16384 if kernels.INTERPRETED else 2048
_BLOCK, _DEPTH = (128, 64) if kernels.INTERPRETED else (64, 16)
_SPAN = 1024
# Three bfloat16 pieces hold all 24 bits of a float32, and two TF32 pieces only 22. The six products
# that they need cost as much as tf32x3's three. The interpreter would take six times as long.
_FULL_PRECISION = "ieee" if kernels.INTERPRETED else "bf16x6"
# From this d, products are most of the work, and mixed precision rounds their operands.
_LEAST_HALF_DIMS = 64
_HALF_PRECISIONS = {None: "", torch.bfloat16: "bf16", torch.float16: "fp16"}


class Tiles(NamedTuple):
    block: int
    tile: int
    warps: int
    stages: int
    # The special-function unit's cos and sin, whose absolute error near 0 is too large for the
    # accuracy rule. It is here to measure what the polynomials cost.
    hardware_trig: bool = False


def default_tiles(kind: Kind | None, width: int, with_grads: bool, rank: int = 1) -> Tiles:
    """The largest that fit a thread's registers. `kind` is None for the features."""
    if kind is None or kind.has_matrix or kind.is_harmonic or rank > 1:
        return Tiles(64, 32, 4, 2)
    if width <= _WIDEST_IN_REGISTERS:
        return Tiles(64, 32 if with_grads and width > 16 else 64, 4, 2)
    return Tiles(128, 64, 8, 2)


def low_tiles(kind: Kind | None) -> Tiles:
    """With the fewest rows of x that a tensor core takes."""
    return Tiles(16, 64, 4, 2) if kind is None or kind.owns_rows else Tiles(64, 16, 4, 2)


def hadamard_tiles(kind: Kind | None, width: int) -> Tiles:
    """Whole rows of one block, of which each thread holds 16 phases."""
    rows = max(1, _HADAMARD_PHASES // width)
    warps = min(16, rows * width // (16 * 32))
    return Tiles(*((rows, width) if kind is None or kind.owns_rows else (width, rows)), warps, 1)


def sign_tiles(width: int) -> Tiles:
    """With no trig beside them, more projections fit the registers."""
    return Tiles(64, 128, 4, 2) if width <= _WIDEST_IN_REGISTERS else Tiles(128, 128, 8, 2)


class TritonKernels(Kernels):
    programs_per_processor = 8
    finish_width = _DEPTH

    def __init__(self, half: torch.dtype | None = None) -> None:
        self.half, self.choose_tiles = half, default_tiles

    def describe(self) -> str:
        how = "interpreted" if kernels.INTERPRETED else f"{_precision()} products"
        half = f", or {_HALF_PRECISIONS[self.half]} under autocast" if self.half else ""
        return f"{triton.__version__}, {how}{half}"

    def packing(self, p: Projection, room: int) -> Packing:
        if p.freq.ndim == 1:
            return Packing(p.matrix.block)
        pieces, dtype = (3, torch.bfloat16) if _precision() == "bf16x6" else (1, torch.float32)
        columns, dims = p.freq.shape[:-1].numel(), p.freq.shape[-1]
        width = _round_up(dims, 16)
        if width <= _WIDEST_IN_REGISTERS and columns * pieces * width * dtype.itemsize <= room:
            return Packing(width, pieces, dtype, packs_freq=True)
        half = self.half if dims >= _LEAST_HALF_DIMS else None
        return Packing(_round_up(dims, _WIDEST_IN_REGISTERS), pieces, dtype, half=half)

    def variant(self, p: Projection, room: int | None) -> Variant:
        """Widths that leave some padding, or that take a wide kernel three steps."""
        if p.freq.ndim == 1:
            return Variant(p.matrix.block - 3)
        dims, tf32 = p.x.shape[-1], allows_tf32(p.x.device)
        if dims > _WIDEST_IN_REGISTERS:
            half = self.half if room is not None and dims >= _LEAST_HALF_DIMS else None
            return Variant(75 if dims % 16 else 80, tf32=tf32, half=half)
        if room is None or self.packing(p, room).packs_freq:
            return Variant(_round_up(dims, 16) - 3, packs_freq=True, tf32=tf32)
        return Variant(dims, tf32=tf32)

    def tile_shape(self, kind: Kind, o: Operands, with_grads: bool, rank: int) -> tuple[int, int]:
        return self._tiles(kind, o, with_grads, rank)[:2]

    def _tiles(self, kind: Kind | None, o: Operands, with_grads: bool, rank: int) -> Tiles:
        if o.is_hadamard:
            return hadamard_tiles(kind, o.packing.width)
        if has_few_rows(o.p):
            return low_tiles(kind)
        width = o.packing.width if o.packing.packs_freq else o.packing.width + _WIDEST_IN_REGISTERS
        return self.choose_tiles(kind, width, with_grads, rank)

    def prepare(self, o: Operands, center: Tensor | None) -> None:
        (x, freq, scale), null = o.p, _nulls(o.rows.device).float32
        packed_freq = o.freq if o.packing.packs_freq else _null(x.device, o.packing.dtype)
        kernels.prepare[(o.workers,)](
            *(x, scale, freq, *_or(null, o.offsets, center), o.rows, o.half_rows, packed_freq),
            *(o.statistics, o.tickets, len(o.rows), o.all_columns, freq.numel(), len(o.tickets)),
            *(x.shape[-1], o.packing.width),
            HADAMARD=o.is_hadamard,
            BLOCK=_BLOCK,
            DEPTH=2 * _DEPTH,
            SPAN=_SPAN,
            PRECISION=_precision_of(o),
        )

    def features(self, o: Operands, norm: float, out: Tensor) -> None:
        tiles, offsets = self._tiles(None, o, False, 1), _or(_nulls(out.device).float32, o.offsets)
        programs = o.groups * -(-o.row_count // tiles.block) * -(-o.columns // tiles.tile)
        kernels.features[(programs,)](
            *(o.rows, o.half_rows, o.freq, *offsets, o.statistics, out),
            *(o.row_count, o.columns, *o.steps, _width(o), o.workers, norm),
            **_settings(tiles, o),
        )

    def sweep(self, o: Operands, sweep: Sweep) -> None:
        kind, programs, rank, gain, picked, row_weights, weights, wave, sums, grads = sweep[:10]
        (floats, doubles, longs), with_grads = _nulls(o.rows.device), grads.first is not None
        tiles, match = self._tiles(kind, o, with_grads, rank), sweep.matching
        kernels.sweep[(programs,)](
            *(o.rows, o.half_rows, o.freq, *_or(floats, o.offsets), o.statistics, o.tickets),
            *_or(longs, picked.size, picked.order),
            *_or(floats, row_weights, weights, wave),
            *_or(doubles, sums.first),
            *_or(floats, sweep.out, grads.first, grads.rest),
            sums.layout,
            *_or(floats, *match[:4]),
            *(*_or(doubles, match.parts), match.slope, match.unbiased),
            *((1, o.groups) if sweep.pooled else (o.groups, 1)),
            *(o.row_count, o.columns, *o.steps, o.p.x.shape[-1], _width(o)),
            *(rank, int(sweep.transposed), sweep.skipped, o.workers, gain),
            OWNS_ROWS=kind.owns_rows,
            MATRIX=kind.has_matrix,
            HARMONIC=kind.is_harmonic,
            GRADS=with_grads,
            RANK=MOST_HARMONICS if kind.is_harmonic else 1 if rank == 1 else MOST_RANK,
            # Left to choose, ptxas spills these to fit one more program on a processor.
            maxnreg=_most_registers(tiles) if o.is_hadamard and rank > 1 else None,
            **_settings(tiles, o),
        )

    def gather(self, sums: Shares, owners: int, out: Tensor | None, gain: float) -> None:
        assert sums.first is not None
        width, (floats, doubles, _) = sums.first.shape[1], _nulls(sums.first.device)
        kernels.gather[(min(-(-owners * width // _SPAN), MOST_WORKERS),)](
            sums.first, doubles, sums.layout, *_or(floats, out), owners, width, gain, SPAN=_SPAN
        )

    def discrepancy(self, o: Operands, terms: Discrepancy) -> None:
        tensors = _or(_nulls(o.rows.device).float32, *terms[:4])
        kernels.discrepancy[(o.groups,)](
            *tensors, terms.unbiased, o.row_count, o.columns, SPAN=_SPAN // 2
        )

    def hinge(self, o: Operands, hinge: HingeTerms) -> None:
        h, (floats, doubles, longs) = hinge, _nulls(o.rows.device)
        blocks = 0 if h.matching_parts is None else len(h.matching_parts)
        kernels.hinge[(o.workers,)](
            *(o.statistics, o.tickets, h.dots.first, doubles, h.dots.layout),
            *(*_or(floats, h.grads.first, h.grads.rest), h.radius_sq),
            *(*_or(doubles, h.matching_parts), h.outside, *_or(longs, *h.picked), h.parts),
            *(*h.terms, *_or(floats, h.radius_grad), h.weight, h.averaged, h.unbiased),
            *(blocks, len(o.rows), o.columns, o.p.x.shape[1]),
            BLOCK=256,
            SPAN=2 * _SPAN,
            num_warps=8,
        )

    def finish(self, o: Operands, finish: Finish) -> None:
        f, (floats, doubles, longs) = finish, _nulls(o.rows.device)
        kernels.finish[(o.workers,)](
            *(o.p.x, o.p.scale, o.tickets),
            *(*_or(floats, f.known, *f.rows[:2]), *_or(longs, f.rows.layout)),
            *(*_or(floats, f.row_weights), *_or(longs, f.picked.size, f.picked.places)),
            *(*_or(floats, f.x_grad, f.scale_grad), *_or(doubles, f.scale_parts)),
            *(*_or(floats, *f.columns[:2]), *_or(longs, f.columns.layout)),
            *(*_or(doubles, *f.sums[:2]), *_or(longs, f.sums.layout)),
            *(*_or(floats, f.center, f.center_grad), f.rank, f.slope),
            *(len(o.rows), o.all_columns, o.p.x.shape[-1]),
            BLOCK=_BLOCK,
            DEPTH=_DEPTH,
            SPAN=_SPAN,
            num_warps=8,
        )

    def signs(self, x: Tensor, planes: Planes, out: Tensor) -> None:
        (sets, count, dims), rows = planes.normals.shape, x.shape[1]
        tiles, is_wide = sign_tiles(dims), dims > _WIDEST_IN_REGISTERS
        depth = min(_round_up(dims, 16), _WIDEST_IN_REGISTERS)
        programs = len(out) * -(-rows // tiles.block) * -(-count // tiles.tile)
        kernels.signs[(programs,)](
            *(x, *planes, out, len(x), sets, rows, count, out.stride(1)),
            *(dims, dims if is_wide else depth),
            DEPTH=depth,
            WIDE=is_wide,
            PRECISION="ieee" if kernels.INTERPRETED else _precision(),
            **_shape_settings(tiles),
        )


def _round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def _most_registers(tiles: Tiles) -> int:
    """For a thread, of the 65,536 that a program can have."""
    return min(255, 65536 // (32 * tiles.warps))


def _precision() -> str:
    if not kernels.INTERPRETED and torch.backends.cuda.matmul.fp32_precision == "tf32":
        return "tf32"
    return _FULL_PRECISION


def _precision_of(o: Operands) -> str:
    """What the operands were packed for, even if another thread has since changed the setting."""
    if o.packing.pieces == 3:
        return "bf16x6"
    return "ieee" if o.is_hadamard or kernels.INTERPRETED else "tf32"


def _is_wide(o: Operands) -> bool:
    return not (o.packing.packs_freq or o.is_hadamard)


def _width(o: Operands) -> int:
    """Triton specialises on this, and loads four numbers at a time if 16 divides it."""
    return o.p.x.shape[-1] if _is_wide(o) else o.packing.width


def _settings(tiles: Tiles, o: Operands) -> dict[str, Any]:
    return _shape_settings(tiles) | {
        "DEPTH": _WIDEST_IN_REGISTERS if _is_wide(o) else o.packing.width,
        "WIDE": _is_wide(o),
        "PRECISION": _precision_of(o),
        "HALF": _HALF_PRECISIONS[o.packing.half],
        "HARDWARE_TRIG": tiles.hardware_trig and not kernels.INTERPRETED,
        "ROUNDS": o.packing.width.bit_length() - 1 if o.is_hadamard else 0,
    }


def _shape_settings(tiles: Tiles) -> dict[str, Any]:
    return {
        "BLOCK": tiles.block,
        "TILE": tiles.tile,
        "num_warps": tiles.warps,
        "num_stages": tiles.stages,
    }


class _Nulls(NamedTuple):
    float32: Tensor
    float64: Tensor
    int64: Tensor


@functools.cache
def _null(device: torch.device, dtype: torch.dtype) -> Tensor:
    """An empty tensor is a null pointer that has a type. None would make another binary."""
    with torch.inference_mode(False):
        return torch.empty(0, device=device, dtype=dtype)


@functools.cache
def _nulls(device: torch.device) -> _Nulls:
    return _Nulls(*(_null(device, getattr(torch, name)) for name in _Nulls._fields))


def _or(null: Tensor, *tensors: Tensor | None) -> list[Tensor]:
    return [null if t is None else t for t in tensors]
