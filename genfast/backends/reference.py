"""Plain PyTorch, a tile at a time, on any device.

torch can differentiate its forward results, so it also supplies every back end's derivatives in
forward mode.
"""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from genfast._utils.tensors import without_autocast

from .loss import Loss
from .protocol import Backend, Gradients, Planes, Projection, Wanted, rank_of, stacked

# About eight temporaries of this size are alive at once.
_TILE_ELEMENTS = 1 << 20
_LEAST_PLANES = 2048


def _tiles(p: Projection) -> Iterator[tuple[slice, slice, Tensor]]:
    """The rows, columns and phases of each tile."""
    for rows, columns in p.tiles(_TILE_ELEMENTS):
        yield rows, columns, p.matrix[columns].project(p.x[..., rows, :] * p.scale)


def _sines(columns: slice, p: Projection) -> slice:
    return slice(columns.start + p.frequencies, columns.stop + p.frequencies)


class _Total:
    """A tensor summed from parts. It is made from its first part, to be batched alike in vmap."""

    def __init__(self, *shape: int) -> None:
        self.shape = shape
        self.value: Tensor | None = None

    def add(self, rows: slice, part: Tensor, columns: slice = slice(None)) -> None:
        """The part's groups are added up if the total has none."""
        if self.value is None:
            self.value = part.new_zeros(self.shape)
        self.value[..., rows, columns].add_(part.sum(0) if part.ndim > len(self.shape) else part)


class _ProjectionGradients:
    """Sums G = ∂P @ freq and ∂freq over tiles."""

    def __init__(self, p: Projection, wanted: Wanted) -> None:
        self.p, self.wanted = p, wanted
        self.scaled_rows, self.freq = _Total(*p.x.shape), _Total(*p.freq.shape)

    def add(self, rows: slice, columns: slice, slopes: Tensor) -> None:
        if self.wanted[0] or self.wanted[2]:
            self.scaled_rows.add(rows, self.p.matrix[columns].pull_back(slopes))
        if self.wanted[1]:
            scaled = self.p.x[..., rows, :] * self.p.scale
            if self.p.freq.ndim == 2:
                slopes, scaled = slopes.flatten(0, -2), scaled.flatten(0, -2)
            self.freq.add(columns, slopes.mT @ scaled)

    def finish(self) -> Gradients:
        return self.p.gradients(self.scaled_rows.value, self.freq.value, self.wanted)


class ReferenceBackend(Backend):
    def refusal(self, device: torch.device, dtype: torch.dtype, dims: int, kind: str) -> str | None:
        return None

    def describe(self) -> str:
        return "reference (plain PyTorch)"

    def features(self, p: Projection, offsets: Tensor | None, norm: float) -> Tensor:
        width = p.frequencies * (2 if offsets is None else 1)
        out = _Total(*p.groups, p.x.shape[-2], width)
        with without_autocast(p.x.device):
            for rows, columns, phases in _tiles(p):
                if offsets is None:
                    out.add(rows, phases.cos() * norm, columns)
                    out.add(rows, phases.sin() * norm, _sines(columns, p))
                else:
                    out.add(rows, (phases + offsets[..., None, columns]).cos() * norm, columns)
        assert out.value is not None
        return out.value

    def features_backward(
        self, p: Projection, offsets: Tensor | None, norm: float, grad: Tensor, wanted: Wanted
    ) -> Gradients:
        grads = _ProjectionGradients(p, wanted)
        shifts = _Total(*p.freq.shape[:-2], p.frequencies, 1)
        with without_autocast(p.x.device):
            for rows, columns, phases in _tiles(p):
                on_cos = grad[..., rows, columns]
                if offsets is None:
                    on_sin = grad[..., rows, _sines(columns, p)]
                    slopes = (phases.cos() * on_sin - phases.sin() * on_cos) * norm
                else:
                    slopes = (phases + offsets[..., None, columns]).sin() * on_cos * -norm
                grads.add(rows, columns, slopes)
                if wanted[3]:
                    shifts.add(columns, slopes.sum(-2)[..., None])
        return [*grads.finish(), None if shifts.value is None else shifts.value[..., 0]]

    def contract(
        self, p: Projection, weight: Tensor | None, row_weight: Tensor | None, wanted: Wanted
    ) -> Gradients:
        rank, norm = rank_of(weight, row_weight), p.frequencies**-0.5
        grads = _ProjectionGradients(p, wanted)
        column_sums = _Total(*p.groups, 2 * p.frequencies, rank)
        row_sums = _Total(*p.groups, p.x.shape[-2], rank)
        with without_autocast(p.x.device):
            for rows, columns, phases in _tiles(p):
                cos, sin, sines = phases.cos(), phases.sin(), _sines(columns, p)
                if weight is not None:
                    on_cos, on_sin = weight[..., columns, :], weight[..., sines, :]
                if row_weight is not None:
                    u = row_weight[..., rows, :]
                if wanted[4]:
                    row_sums.add(rows, (_product(cos, on_cos) + _product(sin, on_sin)) * norm)
                if wanted[3]:
                    column_sums.add(columns, _product(cos.mT, u) * norm)
                    column_sums.add(sines, _product(sin.mT, u) * norm)
                if any(wanted[:3]):
                    u = u * norm
                    grads.add(rows, columns, cos * (u @ on_sin.mT) - sin * (u @ on_cos.mT))
        return [*grads.finish(), column_sums.value, row_sums.value]

    def ball_distance_sq(self, p: Projection, center: Tensor) -> Tensor:
        return self._distances_and_mean(p, center, with_mean=False)[0]

    def enclosing_loss(
        self, p: Projection, loss: Loss, wanted: Wanted
    ) -> tuple[list[Tensor], Gradients]:
        rows = p.x.shape[0]
        distances, mean = self._distances_and_mean(p, loss.center, loss.target is not None)
        hinge, outside = loss.hinge(distances)
        matching = None if mean is None else loss.matching.value(mean, rows)
        terms = [term.sum() for term in loss.terms(hinge, matching)]
        if not any(wanted):
            return terms, [None] * 6
        pulls = [(-2 * loss.hinge_slope(rows) * loss.center, outside.to(distances))]
        if mean is not None:
            pulls.append((loss.matching.slopes(mean, rows), torch.ones_like(distances)))
        weight, row_weight = (torch.stack(columns, 1) for columns in zip(*pulls, strict=True))
        *grads, sums, _ = self.contract(p, weight, row_weight, [*wanted[:4], False])
        sums = None if sums is None else sums[:, 0]
        return terms, [*grads, *loss.gradients(outside, sums, mean, wanted[3:])]

    def _distances_and_mean(
        self, p: Projection, center: Tensor, with_mean: bool
    ) -> tuple[Tensor, Tensor | None]:
        ones = p.x.new_ones(p.x.shape[0], 1) if with_mean else None
        *_, sums, dots = self.contract(p, center[:, None], ones, [False] * 3 + [with_mean, True])
        assert dots is not None
        # Every row would share a rounding of 1 + ‖c‖², so a small hinge could not average it out.
        wide = dots.dtype if dots.is_mps else torch.float64
        shared = 1 + center.to(wide).square().sum(0, keepdim=True)
        distances = (shared - 2 * dots[:, 0]).to(dots.dtype)
        return distances, None if sums is None else sums[:, 0] / p.x.shape[0]

    def signs(self, x: Tensor, planes: Planes, out: Tensor) -> None:
        x, planes, out = stacked(x, planes, out)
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
                    out[b, i : i + height, j // 8 : (j + width + 7) // 8] = packed(above)
                else:
                    out[b, i : i + height, j : j + width] = 2 * above.to(out.dtype) - 1


def packed(flags: Tensor) -> Tensor:
    """In integers wide enough for ONNX to add."""
    bits = torch.nn.functional.pad(flags.to(torch.int32), (0, -int(flags.shape[-1]) % 8))
    values = (2 ** torch.arange(8.0, device=flags.device)).round().to(torch.int32)
    bits = bits.reshape(*bits.shape[:-1], (int(flags.shape[-1]) + 7) // 8, 8)
    return (bits * values).sum(-1, dtype=torch.int32).to(torch.uint8)


def _product(a: Tensor, b: Tensor) -> Tensor:
    """a @ b. For one column, torch's pairwise sum loses fewer digits than a BLAS's running one."""
    return (a * b.mT).sum(-1, keepdim=True) if b.shape[-1] == 1 else a @ b
