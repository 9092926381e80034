"""Chooses tiles for the Triton kernels, and launches them.

Operands are padded and aligned, and no other argument is specialised on. Each configuration is
therefore one binary whatever the sizes, and it is the one that the tests compile.
"""

from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from genfast.backends.protocol import Planes

from . import triton_kernels as kernels
from .sweeps import Kernels, Kind, Operands, Sweep, Work

# Up to this width an owner's coordinates and gradient stay in registers.
_WIDEST_IN_REGISTERS = 32
# The interpreter's cost is by the program, not by the element.
_GATHERED_AT_ONCE = 16384 if kernels.INTERPRETED else 256
_HADAMARD_PHASES = 16384 if kernels.INTERPRETED else 2048


class Tiles(NamedTuple):
    block: int
    tile: int
    warps: int
    stages: int
    # The special-function unit's cos and sin, whose absolute error near 0 is too large for the
    # accuracy rule. It is here to measure what the polynomials cost.
    hardware_trig: bool = False


def default_tiles(kind: Kind | None, width: int, with_grads: bool) -> Tiles:
    """The largest that fit a thread's registers. `kind` is None for the features."""
    if kind is None or not kind.sums:
        return Tiles(64, 32, 4, 2)
    if width <= _WIDEST_IN_REGISTERS:
        return Tiles(64, 32 if with_grads and width > 16 else 64, 4, 2)
    return Tiles(128, 64, 8, 2)


def hadamard_tiles(kind: Kind | None, width: int, with_grads: bool) -> Tiles:
    """Whole rows of one block, of which each thread holds 16 phases."""
    rows = max(1, _HADAMARD_PHASES // width)
    warps = min(16, rows * width // (16 * 32))
    return Tiles(*((rows, width) if kind is None or kind.owns_rows else (width, rows)), warps, 1)


def sign_tiles(width: int) -> Tiles:
    """With no trig beside them, more projections fit the registers."""
    return Tiles(64, 128, 4, 2) if width <= _WIDEST_IN_REGISTERS else Tiles(128, 128, 8, 2)


class TritonKernels(Kernels):
    programs_per_processor = 8

    def __init__(self) -> None:
        self.choose_tiles = default_tiles

    def describe(self) -> str:
        how = "interpreted" if kernels.INTERPRETED else f"{_precision()} products"
        return f"{triton.__version__}, {how}"

    def width(self, dims: int) -> int:
        return -(-dims // 16) * 16

    def tile_shape(self, kind: Kind, o: Operands, with_grads: bool) -> tuple[int, int]:
        return self._tiles(kind, o, with_grads)[:2]

    def _tiles(self, kind: Kind | None, o: Operands, with_grads: bool) -> Tiles:
        return (hadamard_tiles if o.is_hadamard else self.choose_tiles)(kind, o.width, with_grads)

    def launch_features(self, o: Operands, norm: float, sines: bool, out: Tensor) -> None:
        rows, tiles = len(o.rows), self._tiles(None, o, False)
        programs = triton.cdiv(rows, tiles.block) * triton.cdiv(o.columns, tiles.tile)
        kernels.features[(programs,)](
            *(o.rows, o.freq, _offsets(o), out, rows, o.columns, o.width, norm, int(sines)),
            **_settings(tiles, o),
        )

    def launch_sweep(self, sweep: Sweep, work: Work) -> None:
        kind, o, weights, wave, sines, sums, grads = sweep
        kernels.sweep[(work.programs,)](
            *(*o.sides(kind), _offsets(o), weights, wave, sums, grads, o.width, int(sines)),
            *_sharing(work, o.rows),
            OWNS_ROWS=kind.owns_rows,
            SUMS=kind.sums,
            GRADS=grads is not None,
            **_settings(self._tiles(kind, o, grads is not None), o),
        )

    def launch_gather(self, partial: Tensor, out: Tensor, work: Work) -> None:
        kernels.gather[(triton.cdiv(out.numel(), _GATHERED_AT_ONCE),)](
            *(partial, out, out.shape[1], work.block, work.tile),
            *_sharing(work, out),
            BLOCK=_GATHERED_AT_ONCE,
        )

    def launch_signs(self, x: Tensor, planes: Planes, out: Tensor) -> None:
        (sets, count, width), rows = planes.normals.shape, x.shape[1]
        tiles = sign_tiles(width)
        programs = len(out) * triton.cdiv(rows, tiles.block) * triton.cdiv(count, tiles.tile)
        kernels.signs[(programs,)](
            *(x, *planes, out, len(x), sets, rows, count, out.stride(1), width),
            PACKED=out.dtype == torch.uint8,
            **_product_settings(tiles, width),
        )


def _precision() -> str:
    if kernels.INTERPRETED:
        return "ieee"
    # Three bfloat16 pieces hold all 24 bits of a float32, and two TF32 pieces only 22. The six
    # products that they need cost as much as tf32x3's three.
    return "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "bf16x6"


def _offsets(o: Operands) -> Tensor:
    """Read only for Hadamard frequencies without sines. None would make a second binary."""
    return o.freq if o.offsets is None else o.offsets


def _settings(tiles: Tiles, o: Operands) -> dict[str, Any]:
    hardware_trig = tiles.hardware_trig and not kernels.INTERPRETED
    settings = _product_settings(tiles, o.width) | {"HARDWARE_TRIG": hardware_trig, "ROUNDS": 0}
    if o.is_hadamard:
        rounds = o.width.bit_length() - 1
        settings |= {"DEPTH": o.width, "WIDE": False, "PRECISION": "", "ROUNDS": rounds}
    return settings


def _product_settings(tiles: Tiles, width: int) -> dict[str, Any]:
    return {
        "BLOCK": tiles.block,
        "TILE": tiles.tile,
        "DEPTH": min(width, _WIDEST_IN_REGISTERS),
        "WIDE": width > _WIDEST_IN_REGISTERS,
        "PRECISION": _precision(),
        "num_warps": tiles.warps,
        "num_stages": tiles.stages,
    }


def _sharing(work: Work, like: Tensor) -> tuple[Any, ...]:
    # An unread pointer, where None would make a second binary.
    limit = like.new_empty((), dtype=torch.int64) if work.limit is None else work.limit
    return work.owners, work.streamed, limit, work.limited_side, work.programs
