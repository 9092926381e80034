"""The back-end protocol in terms of sweeps. Nothing here waits for the device.

Sums come from the kernels in float64 and are finished in it: there are only N + D of them.
"""

import warnings
from abc import abstractmethod
from collections.abc import Mapping

import torch
from torch import Tensor

from genfast._utils.tensors import without_autocast
from genfast.backends.loss import Loss
from genfast.backends.protocol import Backend, Gradients, Planes, Projection, Wanted, stacked

from .sweeps import SCRATCH_BYTES, Kernels, Kind, Operands, aligned, on_device, probed_once

# Up to this d, carrying every row's gradient beside its distance costs less than picking out the
# rows outside the ball and sweeping them again.
_MOST_DIMS_FOR_ONE_PASS = 16
# A sweep takes one column of weights. For more than this many, in units of a sweep at d = 32,
# blocks of features and a matrix product are less work.
_MOST_SWEEPS, _BLOCK_PHASES = 8, SCRATCH_BYTES // 8


class GpuBackend(Backend):
    kernels: Kernels
    most_dims: Mapping[str, float]  # for each kind of frequencies that it has kernels for
    _advice = ""

    @abstractmethod
    def _missing(self, device: torch.device) -> str | None:
        """What it lacks to run on this device at all."""

    def refusal(self, device: torch.device, dtype: torch.dtype, dims: int, kind: str) -> str | None:
        if problem := self._missing(device):
            return problem
        if dtype == torch.float64:
            return "it has no float64 kernels"
        most = self.most_dims.get(kind)
        limit = f"takes d up to {most} with" if most else "has no kernels for"
        return None if dims <= (most or 0) else f"it {limit} {kind!r} frequencies{self._advice}"

    def warn_if_missing(
        self, name: str, device: torch.device, dtype: torch.dtype, dims: int, kind: str
    ) -> None:
        """Says once what it lacks, if that alone keeps it from running on such tensors."""
        has_kernels = dtype != torch.float64 and dims <= self.most_dims.get(kind, 0)
        if has_kernels and (problem := self._missing(device)):
            _warn_once(f"genfast is using slower code than its {name} back end: {problem}")

    def features(self, p: Projection, offsets: Tensor | None, norm: float) -> Tensor:
        out = p.x.new_empty(len(p.x), p.frequencies * (2 if offsets is None else 1))
        if len(out):
            with on_device(out.device):
                self.kernels.launch_features(self._operands(p, offsets), norm, offsets is None, out)
        return out

    def features_backward(
        self, p: Projection, offsets: Tensor | None, norm: float, grad: Tensor, wanted: Wanted
    ) -> Gradients:
        o, grads = self._operands(p, offsets), _Gradients(p, wanted, norm)
        if grads.for_rows:
            grads.add_rows(self.kernels.sweep(Kind.MATRIX_ROWS, o, grad)[1])
        if not (wanted[1] or wanted[3]):
            return [*grads.finish(), None]
        columns = self.kernels.sweep(Kind.MATRIX_COLUMNS, o, grad)[1]
        grads.add_columns(columns)
        for_offsets = p.x.shape[1] if o.offsets is None else 0
        return [*grads.finish(), columns[:, for_offsets] * grads.norm if wanted[3] else None]

    def contract(
        self, p: Projection, weight: Tensor | None, row_weight: Tensor | None, wanted: Wanted
    ) -> Gradients:
        rank = next(t.shape[1] for t in (weight, row_weight) if t is not None)
        # A sweep costs as much as a stored frequency is long, and a table has no such length.
        if rank > max(1, _MOST_SWEEPS * 32 // max(32, p.freq.shape[1:].numel())):
            return self._contract_in_blocks(p, weight, row_weight, wanted, rank)
        o, grads = self._operands(p), _Gradients(p, wanted, p.frequencies**-0.5)
        row_sums, column_sums, order = [], [], None
        if rank == 1 and weight is not None and row_weight is not None and not wanted[4]:
            # Rows of weight zero, such as those inside the ball under a hinge, cost nothing. Those
            # that hold NaN or inf stay in, since they must still spoil the sums.
            o, order = _picked(o, (row_weight[:, 0] != 0) | ~o.rows.isfinite().all(1))
            row_weight = row_weight[order]
        for k in range(rank):
            w, u = (t if t is None else t[:, k].contiguous() for t in (weight, row_weight))
            if w is not None and (wanted[4] or grads.for_rows):
                sums, rows = self.kernels.sweep(Kind.ROWS, o, w, w if grads.for_rows else None)
                row_sums.append(sums[:, 0])
                if u is not None and grads.for_rows:
                    grads.add_rows(rows * u[:, None], order)
            if u is not None and (wanted[3] or wanted[1]):
                column_sums.append(self._column_sums(o, u, w, grads))
        return [
            *grads.finish(),
            (torch.stack(column_sums, 1) * grads.norm).float() if wanted[3] else None,
            (torch.stack(row_sums, 1) * grads.norm).float() if wanted[4] else None,
        ]

    def _contract_in_blocks(
        self, p: Projection, w: Tensor | None, u: Tensor | None, wanted: Wanted, rank: int
    ) -> Gradients:
        """Materialises a block of features at a time, within the scratch budget."""
        norm = p.frequencies**-0.5
        shapes = [*(t.shape for t in p), (2 * p.frequencies, rank), (len(p.x), rank)]
        *grads, sums, dots = (p.x.new_zeros(s) if wanted[i] else None for i, s in enumerate(shapes))
        with without_autocast(p.x.device):
            for rows, columns in p.tiles(_BLOCK_PHASES):
                block = Projection(p.x[rows], p.matrix[columns].stored, p.scale)
                weight = w if w is None else w.view(2, -1, rank)[:, columns].flatten(0, 1)
                if weight is not None and u is not None and any(wanted[:3]):
                    asked = [*wanted[:3], False]
                    parts = self.features_backward(block, None, norm, u[rows] @ weight.T, asked)
                    places = rows, columns, slice(None)
                    for total, at, part in zip(grads, places, parts[:3], strict=True):
                        if total is not None and part is not None:
                            total[at].add_(part)
                if wanted[3] or wanted[4]:
                    features = self.features(block, None, norm)
                    if sums is not None and u is not None:
                        halves = (features.T @ u[rows]).view(2, -1, rank)
                        sums.view(2, -1, rank)[:, columns] += halves
                    if dots is not None and weight is not None:
                        dots[rows] += features @ weight
                    del features  # before the next block's gradient takes as much
        return [*grads, sums, dots]

    def ball_distance_sq(self, p: Projection, center: Tensor) -> Tensor:
        return self._distances(self._operands(p), center, None)[0].float()

    def enclosing_loss(
        self, p: Projection, loss: Loss, wanted: Wanted
    ) -> tuple[list[Tensor], Gradients]:
        o, grads = self._operands(p), _Gradients(p, wanted, p.frequencies**-0.5)
        (rows, dims), mean, matching = p.x.shape, None, None
        one_pass = loss.target is None and dims <= _MOST_DIMS_FOR_ONE_PASS
        slope, wave = loss.hinge_slope(rows), loss.center if one_pass else None
        if loss.target is not None:
            ones = p.x.new_ones(rows)
            mean = self._column_sums(o, ones, None, grads) / (rows / grads.norm)
            matching, wave = loss.matching(mean, rows), loss.matching_slopes(mean, rows).float()
            if wanted[1]:
                self._column_sums(o, ones, wave, grads)
        distances, along = self._distances(o, loss.center, wave if grads.for_rows else None)
        hinge, outside = loss.hinge(distances)
        terms = [term[0].float() for term in loss.terms(hinge, matching)]
        if not any(wanted):
            return terms, [None] * 6

        if grads.for_rows and wave is not None:
            grads.add_rows(along * (outside[:, None] * (-2 * slope)).float() if one_pass else along)
        sweeps_rows, sweeps_columns = grads.for_rows and not one_pass, wanted[1] or wanted[3]
        sums = torch.zeros_like(loss.center) if wanted[3] and not slope else None
        if slope and (sweeps_rows or sweeps_columns):
            picked, order = _picked(o, outside)
            pull = loss.center * (-2 * slope)
            if sweeps_rows:
                grads.add_rows(self.kernels.sweep(Kind.ROWS, picked, pull, pull)[1], order)
            if sweeps_columns:
                found = self._column_sums(picked, p.x.new_ones(rows), pull, grads)
                sums = found * grads.norm if wanted[3] else None
        return terms, [*grads.finish(), *loss.gradients(outside, sums, mean, wanted[3:])]

    def signs(self, x: Tensor, planes: Planes, out: Tensor) -> None:
        x, planes, out = stacked(x, planes, out)
        x, normals = self.kernels.padded(x), self.kernels.padded(planes.normals)
        with on_device(out.device):
            self.kernels.launch_signs(x, Planes(normals, planes.offsets), out)

    def _operands(self, p: Projection, offsets: Tensor | None = None) -> Operands:
        rows, freq = p.x * p.scale, p.freq
        if (block := p.matrix.block) > 1:
            rows = torch.nn.functional.pad(rows, (0, block - rows.shape[1]))
            return Operands(aligned(rows), aligned(freq), p.frequencies, offsets)
        if offsets is not None:
            # As one more dimension, offsets need no code in the kernels.
            rows = torch.nn.functional.pad(rows, (0, 1), value=1)
            freq = torch.cat([freq, offsets[:, None]], 1)
        return Operands(self.kernels.padded(rows), self.kernels.padded(freq), p.frequencies)

    def _distances(self, o: Operands, center: Tensor, wave: Tensor | None) -> tuple[Tensor, Tensor]:
        """Squared distances, and from the same sweep the rows' gradients of Φ·wave."""
        dots, along = self.kernels.sweep(Kind.ROWS, o, center, wave)
        lengths = 1 + center.double().square().sum()
        return lengths.sub(dots[:, 0], alpha=2 * o.columns**-0.5), along

    def _column_sums(
        self, o: Operands, row_weight: Tensor, wave: Tensor | None, grads: "_Gradients"
    ) -> Tensor:
        """√D Φ.T @ row_weight. Adds freq's gradient of its product with `wave`, if wanted."""
        wave = wave if grads.wanted[1] else None
        sums, columns = self.kernels.sweep(Kind.COLUMNS, o, row_weight, wave)
        if wave is not None:
            grads.add_columns(columns)
        return sums.T.flatten()


@probed_once
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=1)


def _picked(o: Operands, chosen: Tensor) -> tuple[Operands, Tensor]:
    """Operands in which only the chosen rows count, and the order that moved them to the front."""
    order = chosen.to(torch.uint8).argsort(descending=True, stable=True)
    return o._replace(rows=o.rows[order], limit=chosen.sum()), order


class _Gradients:
    """Adds up sweeps' padded, unnormalised gradients, and makes those of x, freq and scale."""

    def __init__(self, p: Projection, wanted: Wanted, norm: float) -> None:
        self.p, self.wanted, self.norm = p, wanted, norm
        self.for_rows = wanted[0] or wanted[2]
        self.rows: Tensor | None = None
        self.columns: Tensor | None = None

    def add_rows(self, part: Tensor, order: Tensor | None = None) -> None:
        part = part if order is None else torch.empty_like(part).index_copy_(0, order, part)
        self.rows = part if self.rows is None else self.rows.add_(part)

    def add_columns(self, part: Tensor) -> None:
        self.columns = part if self.columns is None else self.columns.add_(part)

    def finish(self) -> Gradients:
        sums = self.rows, self.columns if self.wanted[1] else None
        rows, columns = (t if t is None else t[:, : self.p.x.shape[1]] * self.norm for t in sums)
        return self.p.gradients(rows, columns, self.wanted)
