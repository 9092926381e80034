"""Products of the features with weights, or with a matrix of their own shape, and the gradients."""

from typing import Any

import torch
from torch import Tensor

from genfast.backends.protocol import Gradients, Wanted

from .kernels import MOST_HARMONICS, Discrepancy, Kind, Picked, Shares
from .sweeps import EVERY_ROW, NO_SHARES, Sweeper


def features(s: Sweeper, norm: float, dtype: torch.dtype | None = None) -> Tensor:
    width = s.columns * (2 if s.operands.offsets is None else 1)
    out = _result(s, s.rows, width, dtype=dtype)
    s.kernels.features(s.operands, norm, out)
    return out


def features_backward(s: Sweeper, norm: float, grad: Tensor, wanted: Wanted) -> Gradients:
    columns, rows, offsets = NO_SHARES, NO_SHARES, s.operands.offsets
    for_offsets = offsets.new_empty(offsets.shape) if wanted[3] and offsets is not None else None
    if wanted[1] or for_offsets is not None:
        _, columns = s.sweep(
            Kind.MATRIX_COLUMNS, wanted[1], weights=grad, gain=norm, out=for_offsets
        )
    if wanted[0] or wanted[2]:
        beside = NO_SHARES, columns
        _, rows = s.sweep(Kind.MATRIX_ROWS, True, weights=grad, gain=norm, beside=beside)
    return [*s.gradients(wanted, rows, columns)[:3], for_offsets]


def contract(
    s: Sweeper, w: Tensor | None, u: Tensor | None, wanted: Wanted, rank: int
) -> Gradients:
    """A sweep of the rows and one of the columns, for all of the weights' few columns at once."""
    picked, in_order = EVERY_ROW, u
    if rank == 1 and w is not None and u is not None and not (wanted[4] or s.operands.p.groups):
        # Rows of weight zero, such as those inside the ball under a hinge, cost nothing. Those
        # that hold NaN or inf stay in, since they must still spoil the sums.
        picked = _picked((u[:, 0] != 0) | ~s.operands.rows.isfinite().flatten(1).all(1))
    if u is not None and picked.order is not None and (wanted[1] or wanted[3]):
        in_order = u.index_select(0, picked.order)
    parts, transposed = [in_order], s.operands.is_hadamard and rank > 1
    if transposed:
        w, u = (t if t is None else t.mT.contiguous() for t in (w, u))
        if u is not None and wanted[3]:
            # A program owns a whole Hadamard block, and has registers for only one column of sums.
            parts = [part.contiguous() for part in u.split(1, -2)]
    given, sums = {"wave": w, "gain": s.norm, "picked": picked, "transposed": transposed}, []
    for part in parts:
        each = rank // len(parts)
        sums.append(_result(s, 2 * s.columns, each) if wanted[3] else None)
        columns = _sweeps(
            s, Kind.COLUMNS, wanted[1], sums[-1], row_weights=part, rank=each, **given
        )
    dots = _result(s, s.rows, rank) if wanted[4] else None
    rows = _sweeps(
        s, Kind.ROWS, wanted[0] or wanted[2], dots, weights=w, row_weights=u, rank=rank,
        beside=(NO_SHARES, columns), **given,
    )  # fmt: skip
    grads = s.gradients(wanted, rows, columns, picked=picked)
    return [*grads[:3], _joined(sums) if wanted[3] else None, dots]


def matching_loss(
    s: Sweeper, target: Tensor, unbiased: bool, wanted: Wanted
) -> tuple[Tensor, Gradients]:
    means, losses, rows = _result(s, 2 * s.columns), _result(s), NO_SHARES
    for_target = _result(s, 2 * s.columns) if wanted[3] else None
    s.sweep(Kind.COLUMNS, False, gain=s.norm / s.rows, out=means)
    s.kernels.discrepancy(s.operands, Discrepancy(means, target, for_target, losses, int(unbiased)))
    if wanted[0]:
        _, rows = s.sweep(Kind.ROWS, True, weights=means, wave=means, gain=s.norm)
    return losses, [*s.gradients(wanted, rows, NO_SHARES)[:3], for_target]


def harmonic_means(s: Sweeper, harmonics: int, weight: Tensor | None, wanted: Wanted) -> Gradients:
    means, share = [], 1 / s.rows
    for skipped in range(0, harmonics if wanted[3] else 0, MOST_HARMONICS):
        rank = min(harmonics - skipped, MOST_HARMONICS)
        means.append(_result(s, 2 * s.columns, rank))
        s.sweep(Kind.HARMONIC_COLUMNS, False, rank=rank, gain=share, out=means[-1], skipped=skipped)
    given = {"wave": weight, "rank": harmonics, "gain": share}
    columns = _sweeps(s, Kind.HARMONIC_COLUMNS, wanted[1], None, **given)
    rows = _sweeps(
        s, Kind.HARMONIC_ROWS, wanted[0] or wanted[2], None, beside=(NO_SHARES, columns), **given
    )
    return [*s.gradients(wanted, rows, columns)[:3], _joined(means) if means else None]


def _sweeps(s: Sweeper, kind: Kind, with_grads: bool, out: Tensor | None, **given: Any) -> Shares:
    """Fills any `out` with the sums, and returns any gradient."""
    if with_grads and out is not None and s.is_shared(kind):
        # Each group has its own sums, but their gradient is pooled.
        s.sweep(kind, False, out=out, **given)
        out = None
    if not with_grads and out is None:
        return NO_SHARES
    return s.sweep(kind, with_grads, out=out, **given)[1]


def _result(s: Sweeper, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
    """With this shape for each group."""
    return s.operands.p.x.new_empty(*s.operands.p.groups, *shape, dtype=dtype)


def _joined(columns: list[Any]) -> Tensor:
    return torch.cat(columns, -1) if len(columns) > 1 else columns[0]


def _picked(chosen: Tensor) -> Picked:
    order = chosen.to(torch.uint8).argsort(descending=True, stable=True)
    return Picked(chosen.sum(), order, chosen.cumsum(0) * chosen - 1)
