"""Plain PyTorch, a tile at a time, on any device.

Its forward results are differentiable to any order, so it also supplies the second and
forward-mode derivatives of every other back end.
"""

import contextlib
import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from . import hadamard
from .composed import ComposedLosses
from .protocol import Gradients, Planes, Projection, Wanted

# About eight temporaries of this size are alive at once.
_TILE_ELEMENTS = 1 << 20
_LEAST_PLANES = 2048


def without_autocast(device: torch.device) -> contextlib.AbstractContextManager[object]:
    if device.type != "meta" and torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return contextlib.nullcontext()


def _tiles(p: Projection) -> Iterator[tuple[slice, slice, Tensor]]:
    """The rows, columns and phases of each tile."""
    for rows, columns in p.tiles(_TILE_ELEMENTS):
        x, freq, scale = p.part(rows, columns)
        phases = hadamard.project(x * scale, freq) if p.hadamard_block else (x * scale) @ freq.T
        yield rows, columns, phases


def _sines(columns: slice, p: Projection) -> slice:
    return slice(columns.start + p.frequencies, columns.stop + p.frequencies)


class _Total:
    """A tensor summed from parts. It is made from its first part, to be batched alike in vmap."""

    def __init__(self, *shape: int) -> None:
        self.shape = shape
        self.value: Tensor | None = None

    def add(self, where: slice | tuple[slice, slice], part: Tensor) -> None:
        if self.value is None:
            self.value = part.new_zeros(self.shape)
        self.value[where].add_(part)


class _ProjectionGradients:
    """Sums G = ∂P @ freq and ∂freq over tiles."""

    def __init__(self, p: Projection, wanted: Wanted) -> None:
        self.p, self.wanted = p, wanted
        self.scaled_rows, self.freq = _Total(*p.x.shape), _Total(*p.freq.shape)

    def add(self, rows: slice, columns: slice, slopes: Tensor) -> None:
        x, freq, scale = self.p.part(rows, columns)
        if self.p.hadamard_block:
            self.scaled_rows.add(rows, hadamard.pull_back(slopes, freq, x.shape[1]))
        elif self.wanted[0] or self.wanted[2]:
            self.scaled_rows.add(rows, slopes @ freq)
        if self.wanted[1]:
            self.freq.add(columns, slopes.T @ (x * scale))

    def finish(self) -> Gradients:
        g = self.scaled_rows.value
        return [
            g * self.p.scale if g is not None and self.wanted[0] else None,
            self.freq.value,
            (g * self.p.x).sum(0) if g is not None and self.wanted[2] else None,
        ]


class ReferenceBackend(ComposedLosses):
    def refusal(
        self, device: torch.device, dtype: torch.dtype, dims: int, is_hadamard: bool = False
    ) -> str | None:
        return None

    def describe(self) -> str:
        return "reference (plain PyTorch)"

    def features(self, p: Projection, offsets: Tensor | None, norm: float) -> Tensor:
        width = p.frequencies * (2 if offsets is None else 1)
        out = _Total(p.x.shape[0], width)
        with without_autocast(p.x.device):
            for rows, columns, phases in _tiles(p):
                if offsets is None:
                    out.add((rows, columns), phases.cos() * norm)
                    out.add((rows, _sines(columns, p)), phases.sin() * norm)
                else:
                    out.add((rows, columns), (phases + offsets[columns]).cos() * norm)
        assert out.value is not None
        return out.value

    def features_backward(
        self, p: Projection, offsets: Tensor | None, norm: float, grad: Tensor, wanted: Wanted
    ) -> Gradients:
        grads, grad_offsets = _ProjectionGradients(p, wanted), _Total(p.frequencies)
        with without_autocast(p.x.device):
            for rows, columns, phases in _tiles(p):
                on_cos = grad[rows, columns]
                if offsets is None:
                    on_sin = grad[rows, _sines(columns, p)]
                    slopes = (phases.cos() * on_sin - phases.sin() * on_cos) * norm
                else:
                    slopes = (phases + offsets[columns]).sin() * on_cos * -norm
                grads.add(rows, columns, slopes)
                if wanted[3]:
                    grad_offsets.add(columns, slopes.sum(0))
        return [*grads.finish(), grad_offsets.value]

    def contract(
        self, p: Projection, weight: Tensor | None, row_weight: Tensor | None, wanted: Wanted
    ) -> Gradients:
        rank = weight.shape[1] if weight is not None else row_weight.shape[1]  # type: ignore[union-attr]
        norm = p.frequencies**-0.5
        grads = _ProjectionGradients(p, wanted)
        column_sums, row_sums = _Total(2 * p.frequencies, rank), _Total(p.x.shape[0], rank)
        with without_autocast(p.x.device):
            for rows, columns, phases in _tiles(p):
                cos, sin, sines = phases.cos(), phases.sin(), _sines(columns, p)
                if weight is not None and wanted[4]:
                    dots = _product(cos, weight[columns]) + _product(sin, weight[sines])
                    row_sums.add(rows, dots * norm)
                if row_weight is not None and wanted[3]:
                    column_sums.add(columns, _product(cos.T, row_weight[rows]) * norm)
                    column_sums.add(sines, _product(sin.T, row_weight[rows]) * norm)
                if weight is not None and row_weight is not None and any(wanted[:3]):
                    u = row_weight[rows] * norm
                    slopes = cos * (u @ weight[sines].T) - sin * (u @ weight[columns].T)
                    grads.add(rows, columns, slopes)
        return [*grads.finish(), column_sums.value, row_sums.value]

    def signs(self, x: Tensor, planes: Planes, out: Tensor) -> None:
        sets, count, _ = planes.normals.shape
        # Whole bytes of planes at a time.
        width = min(count, max(_LEAST_PLANES, _TILE_ELEMENTS // x.shape[1] // 8 * 8))
        height = _TILE_ELEMENTS // width
        corners = range(len(out)), range(0, x.shape[1], height), range(0, count, width)
        with without_autocast(x.device):
            for b, i, j in itertools.product(*corners):
                normals, offsets = (t[b % sets, j : j + width] for t in planes)
                above = x[b % len(x), i : i + height] @ normals.T + offsets >= 0
                if out.dtype == torch.uint8:
                    out[b, i : i + height, j // 8 : (j + width + 7) // 8] = _packed(above)
                else:
                    out[b, i : i + height, j : j + width] = 2 * above.to(out.dtype) - 1


def _packed(flags: Tensor) -> Tensor:
    bits = torch.nn.functional.pad(flags.to(torch.uint8), (0, -flags.shape[1] % 8))
    places = torch.arange(8, dtype=torch.uint8, device=flags.device)
    return (bits.unflatten(1, (-1, 8)) << places).sum(2, dtype=torch.uint8)


def _product(a: Tensor, b: Tensor) -> Tensor:
    """a @ b. For one column, torch's pairwise sum loses fewer digits than a BLAS's running one."""
    return (a * b.T).sum(1, keepdim=True) if b.shape[1] == 1 else a @ b
