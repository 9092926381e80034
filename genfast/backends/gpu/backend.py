"""The back-end protocol in terms of sweeps. Nothing here waits for the device.

Sums come from the kernels in float64 and are finished in it: there are only N + D of them.
"""

import torch
from torch import Tensor

from genfast.backends.protocol import Gradients, Loss, Planes, Projection, Wanted

from .blocks import contract_in_blocks
from .sweeps import Kernels, Kind, Operands, aligned

# Up to this d, carrying every row's gradient beside its distance costs less than picking out the
# rows outside the ball and sweeping them again.
_MOST_DIMS_FOR_ONE_PASS = 16
# A sweep takes one column of weights. For more than this many, in units of a sweep at d = 32,
# blocks of features and a matrix product are less work.
_MOST_SWEEPS = 8


class GpuBackend:
    kernels: Kernels

    def features(self, p: Projection, offsets: Tensor | None, norm: float) -> Tensor:
        return self.kernels.features(self._operands(p, offsets), norm, sines=offsets is None)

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
        for_offsets = 0 if o.is_hadamard else p.x.shape[1]
        return [*grads.finish(), columns[:, for_offsets] * grads.norm if wanted[3] else None]

    def contract(
        self, p: Projection, weight: Tensor | None, row_weight: Tensor | None, wanted: Wanted
    ) -> Gradients:
        rank = next(t.shape[1] for t in (weight, row_weight) if t is not None)
        if rank > max(1, _MOST_SWEEPS * 32 // (32 if p.hadamard_block else max(32, p.x.shape[1]))):
            return contract_in_blocks(self, p, weight, row_weight, wanted)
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

    def ball_distance_sq(self, p: Projection, center: Tensor) -> Tensor:
        return self._distances(self._operands(p), center, None)[0].float()

    def enclosing_loss(
        self, p: Projection, loss: Loss, wanted: Wanted
    ) -> tuple[list[Tensor], Gradients]:
        o, grads = self._operands(p), _Gradients(p, wanted, p.frequencies**-0.5)
        rows, dims = p.x.shape
        slope = loss.hinge_weight / (max(rows, 1) if loss.mean else 1)
        one_pass = loss.target is None and dims <= _MOST_DIMS_FOR_ONE_PASS
        matching, gap, wave = None, None, loss.center if one_pass else None
        if loss.target is not None:
            matching, gap, wave = self._matching(o, loss.target, loss.unbiased, grads)

        distances, along = self._distances(o, loss.center, wave if grads.for_rows else None)
        excess = torch.relu(distances - loss.radius_sq)
        hinge = excess.mean() if loss.mean else excess.sum()
        matching = torch.zeros_like(hinge) if matching is None else matching
        terms = [t.float() for t in (matching.add(hinge, alpha=loss.hinge_weight), hinge, matching)]
        if not any(wanted):
            return terms, [None] * 6

        # NaN counts as outside, so that the hinge does not swallow it.
        outside = excess != 0
        count = outside.sum()
        if grads.for_rows and wave is not None:
            grads.add_rows(along * (outside[:, None] * (-2 * slope)).float() if one_pass else along)
        sweeps_rows, sweeps_columns = grads.for_rows and not one_pass, wanted[1] or wanted[3]
        grad_center = torch.zeros_like(loss.center) if wanted[3] and not slope else None
        if slope and (sweeps_rows or sweeps_columns):
            picked, order = _picked(o, outside)
            pull = loss.center * (-2 * slope)
            if sweeps_rows:
                grads.add_rows(self.kernels.sweep(Kind.ROWS, picked, pull, pull)[1], order)
            if sweeps_columns:
                sums = self._column_sums(picked, p.x.new_ones(rows), pull, grads)
            if wanted[3]:
                spread = (loss.center.double() * count).sub_(sums, alpha=grads.norm)
                grad_center = (2 * slope * spread).float()
        return terms, [
            *grads.finish(),
            grad_center,
            count.float() * -slope if wanted[4] else None,
            (-2 * gap).float() if wanted[5] and gap is not None else None,
        ]

    def signs(self, x: Tensor, planes: Planes, out: Tensor) -> None:
        self.kernels.signs(x, planes, out)

    def _operands(self, p: Projection, offsets: Tensor | None = None) -> Operands:
        rows, freq = p.x * p.scale, p.freq
        if block := p.hadamard_block:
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

    def _matching(
        self, o: Operands, target: Tensor, unbiased: bool, grads: "_Gradients"
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The term, mean - target, and the term's gradient for each row's features."""
        rows = len(o.rows)
        ones, bias = o.rows.new_ones(rows), 1 / (rows - 1) if unbiased else 0
        mean = self._column_sums(o, ones, None, grads) / (rows / grads.norm)
        gap = mean - target
        wave = (gap.add(mean, alpha=bias) * (2 / max(rows, 1))).float()
        if grads.wanted[1]:
            self._column_sums(o, ones, wave, grads)
        return (gap @ gap).add(mean @ mean - 1, alpha=bias), gap, wave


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
        x, _, scale = self.p
        dims = x.shape[1]
        grads: Gradients = [None] * 3
        if self.rows is not None:
            rows = self.rows[:, :dims] * self.norm
            grads[0] = rows * scale if self.wanted[0] else None
            grads[2] = (rows * x).sum(0) if self.wanted[2] else None
        if self.columns is not None and self.wanted[1]:
            grads[1] = self.columns[:, :dims] * self.norm
        return grads
