"""Products of the features with weights, or with a matrix of their own shape, and the gradients."""

import torch
from torch import Tensor

from genfast.backends.protocol import Gradients, Wanted

from .kernels import Kind, Picked
from .sweeps import EVERY_ROW, NO_SHARES, Sweeper


def features(s: Sweeper, norm: float, dtype: torch.dtype | None = None) -> Tensor:
    width = s.columns * (2 if s.operands.offsets is None else 1)
    out = s.operands.p.x.new_empty(s.rows, width, dtype=dtype)
    s.kernels.features(s.operands, norm, out)
    return out


def features_backward(s: Sweeper, norm: float, grad: Tensor, wanted: Wanted) -> Gradients:
    columns, rows = (NO_SHARES, NO_SHARES), NO_SHARES
    if wanted[1] or wanted[3]:
        columns = s.sweep(Kind.MATRIX_COLUMNS, wanted[1], weights=grad, gain=norm)
    if wanted[0] or wanted[2]:
        rows = s.sweep(Kind.MATRIX_ROWS, True, weights=grad, gain=norm, beside=columns)[1]
    for_offsets = (s.totals(columns[0], s.columns)[:, 0] * norm).float() if wanted[3] else None
    return [*s.gradients(wanted, rows, columns[1])[:3], for_offsets]


def contract(
    s: Sweeper, weight: Tensor | None, row_weight: Tensor | None, wanted: Wanted, rank: int
) -> Gradients:
    """A sweep of the rows and one of the columns, for all of the weights' few columns at once."""
    w, u = (t if t is None else t.T.contiguous() for t in (weight, row_weight))
    for_rows, picked = wanted[0] or wanted[2], EVERY_ROW
    if rank == 1 and w is not None and u is not None and not wanted[4]:
        # Rows of weight zero, such as those inside the ball under a hinge, cost nothing. Those
        # that hold NaN or inf stay in, since they must still spoil the sums.
        picked = _picked((u[0] != 0) | ~s.operands.rows.isfinite().flatten(1).all(1))
    columns, rows, sums, dots = (NO_SHARES, NO_SHARES), NO_SHARES, None, None
    if u is not None and (wanted[1] or wanted[3]):
        # A program owns a whole Hadamard block, and has registers for only one column of sums.
        parts = []
        in_order = u if picked.order is None else u.index_select(1, picked.order)
        for part in in_order.split(1 if s.operands.is_hadamard else rank):
            columns = s.sweep(
                Kind.COLUMNS, wanted[1], row_weights=part, wave=w, rank=len(part), gain=s.norm,
                picked=picked,
            )  # fmt: skip
            if wanted[3]:
                parts.append((s.totals(columns[0], s.columns) * s.norm).float())
        if wanted[3]:
            by_half = [part.view(s.columns, 2, -1).transpose(0, 1) for part in parts]
            sums = torch.cat(by_half, 2).contiguous().view(-1, rank)
    if w is not None and (for_rows or wanted[4]):
        found, rows = s.sweep(
            Kind.ROWS, for_rows, weights=w, row_weights=u, wave=w, rank=rank, gain=s.norm,
            picked=picked, beside=columns,
        )  # fmt: skip
        dots = (s.totals(found, s.rows) * s.norm).float() if wanted[4] else None
    grads = s.gradients(
        wanted, rows, columns[1], row_weights=u if rank == 1 else None, picked=picked
    )
    return [*grads[:3], sums, dots]


def _picked(chosen: Tensor) -> Picked:
    order = chosen.to(torch.uint8).argsort(descending=True, stable=True)
    return Picked(chosen.sum(), order, chosen.cumsum(0) * chosen - 1)
