"""Chooses tiles for the Triton kernels, and launches them.

Kernels are not specialised on N, on D, or on which of their tensors are given. A change in those
compiles nothing, unless D is so large that freq cannot be split beforehand.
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
    MOST_RANK,
    MOST_WORKERS,
    Finish,
    HingeTerms,
    Kernels,
    Kind,
    Operands,
    Packing,
    Shares,
    Sweep,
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
    if kind is None or kind.has_matrix or rank > 1:
        return Tiles(64, 32, 4, 2)
    if width <= _WIDEST_IN_REGISTERS:
        return Tiles(64, 32 if with_grads and width > 16 else 64, 4, 2)
    return Tiles(128, 64, 8, 2)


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

    def __init__(self) -> None:
        self.choose_tiles = default_tiles

    def describe(self) -> str:
        how = "interpreted" if kernels.INTERPRETED else f"{_precision()} products"
        return f"{triton.__version__}, {how}"

    def packing(self, p: Projection, room: int) -> Packing:
        if p.freq.ndim == 1:
            return Packing(p.matrix.block)
        pieces, dtype = (3, torch.bfloat16) if _precision() == "bf16x6" else (1, torch.float32)
        columns, dims = p.freq.shape
        width = _round_up(dims, 16)
        if width <= _WIDEST_IN_REGISTERS and columns * pieces * width * dtype.itemsize <= room:
            return Packing(width, pieces, dtype, packs_freq=True)
        return Packing(_round_up(dims, _WIDEST_IN_REGISTERS), pieces, dtype)

    def variant(self, p: Projection, room: int | None) -> Variant:
        """Widths that leave some padding, or that take a wide kernel three steps."""
        if p.freq.ndim == 1:
            return Variant(p.matrix.block - 3)
        dims, tf32 = p.x.shape[-1], allows_tf32(p.x.device)
        if dims > _WIDEST_IN_REGISTERS:
            return Variant(75 if dims % 16 else 80, tf32=tf32)
        if room is None or self.packing(p, room).packs_freq:
            return Variant(_round_up(dims, 16) - 3, packs_freq=True, tf32=tf32)
        return Variant(dims, tf32=tf32)

    def tile_shape(self, kind: Kind, o: Operands, with_grads: bool, rank: int) -> tuple[int, int]:
        return self._tiles(kind, o, with_grads, rank)[:2]

    def _tiles(self, kind: Kind | None, o: Operands, with_grads: bool, rank: int) -> Tiles:
        if o.is_hadamard:
            return hadamard_tiles(kind, o.packing.width)
        width = o.packing.width if o.packing.packs_freq else o.packing.width + _WIDEST_IN_REGISTERS
        return self.choose_tiles(kind, width, with_grads, rank)

    def prepare(self, o: Operands, center: Tensor | None) -> None:
        (x, freq, scale), null = o.p, _nulls(o.rows.device).float32
        packed_freq = o.freq if o.packing.packs_freq else _null(x.device, o.packing.dtype)
        kernels.prepare[(o.workers,)](
            *(x, scale, freq, *_or(null, o.offsets, center), o.rows, packed_freq),
            *(o.statistics, o.tickets, len(x), o.columns, freq.numel(), len(o.tickets)),
            *(x.shape[1], o.packing.width),
            HADAMARD=o.is_hadamard,
            BLOCK=_BLOCK,
            DEPTH=2 * _DEPTH,
            SPAN=_SPAN,
            PRECISION=_precision_of(o),
        )

    def features(self, o: Operands, norm: float, out: Tensor) -> None:
        rows, tiles = len(o.rows), self._tiles(None, o, False, 1)
        programs = -(-rows // tiles.block) * -(-o.columns // tiles.tile)
        offsets = _or(_nulls(out.device).float32, o.offsets)
        kernels.features[(programs,)](
            o.rows, o.freq, *offsets, out, rows, o.columns, _width(o), norm, **_settings(tiles, o)
        )

    def sweep(self, o: Operands, sweep: Sweep) -> None:
        kind, programs, rank, gain, picked, row_weights, weights, wave, sums, grads, match = sweep
        (floats, doubles, longs), with_grads = _nulls(o.rows.device), grads.first is not None
        tiles = self._tiles(kind, o, with_grads, rank)
        kernels.sweep[(programs,)](
            *(o.rows, o.freq, *_or(floats, o.offsets), o.statistics, o.tickets),
            *_or(longs, picked.size, picked.order),
            *_or(floats, row_weights, weights, wave),
            *_or(doubles, sums.first),
            *_or(floats, grads.first, grads.rest),
            (grads if with_grads else sums).layout,
            *_or(floats, *match[:4]),
            *(*_or(doubles, match.parts), match.slope, match.unbiased),
            *(len(o.rows), o.columns, o.p.x.shape[1], _width(o), rank, o.workers, gain),
            OWNS_ROWS=kind.owns_rows,
            MATRIX=kind.has_matrix,
            GRADS=with_grads,
            RANK=1 if rank == 1 else MOST_RANK,
            # Left to choose, ptxas spills these to fit one more program on a processor.
            maxnreg=_most_registers(tiles) if o.is_hadamard and rank > 1 else None,
            **_settings(tiles, o),
        )

    def gather(self, sums: Shares, owners: int) -> None:
        assert sums.first is not None
        width, null = sums.first.shape[1], _nulls(sums.first.device).float64
        kernels.gather[(min(-(-owners * width // _SPAN), MOST_WORKERS),)](
            sums.first, null, sums.layout, owners, width, SPAN=_SPAN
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
            *(len(o.rows), o.columns, o.p.x.shape[1]),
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
    return o.p.x.shape[1] if _is_wide(o) else o.packing.width


def _settings(tiles: Tiles, o: Operands) -> dict[str, Any]:
    return _shape_settings(tiles) | {
        "DEPTH": _WIDEST_IN_REGISTERS if _is_wide(o) else o.packing.width,
        "WIDE": _is_wide(o),
        "PRECISION": _precision_of(o),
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
