"""The enclosing loss and all of its gradients, in at most seven launches.

prepare
sweep of the columns          the mean features and the matching term, if there is a target
sweep of the rows             their distances, and a gradient that every row has
hinge                         the terms, and the list of the rows outside
sweep of the columns          over the rows outside, for the gradients of the centre and freq
sweep of the rows outside     their gradient
finish
"""

import torch

from genfast.backends.loss import Loss
from genfast.backends.protocol import Gradients, Projection, Wanted

from .kernels import HingeTerms, Kernels, Kind, Matching, Picked
from .sweeps import NO_SHARES, Sweeper

# Up to this d, carrying every row's gradient beside its distance costs less than picking out the
# rows outside the ball and sweeping them again.
_MOST_DIMS_FOR_ONE_PASS = 16


def enclosing_loss(
    kernels: Kernels, p: Projection, loss: Loss, wanted: Wanted
) -> tuple[list[torch.Tensor], Gradients]:
    s, new, center = Sweeper(kernels, p, center=loss.center), p.x.new_empty, loss.center
    slope, for_rows = loss.hinge_slope(s.rows), wanted[0] or wanted[2]
    pull, has_target = -2 * slope * s.norm, loss.target is not None
    one_pass = not has_target and (s.dims <= _MOST_DIMS_FOR_ONE_PASS or not slope)
    sweeps_again = for_rows and not one_pass and slope != 0
    # Through the matching term, every row adds to freq's gradient.
    sweeps_all = has_target and wanted[1]
    sweeps_columns = wanted[1] or (wanted[3] and slope != 0)

    matching = _matching(s, loss, wanted[5]) if has_target else Matching()
    wave, gain = (center, pull) if matching.waves is None else (matching.waves[1], 1.0)
    with_grads = for_rows and (has_target or one_pass)
    dots, rows = s.sweep(
        Kind.ROWS, with_grads, weights=center, wave=wave, gain=gain, keeps_sums=True
    )

    picked = Picked(new((), dtype=torch.int64))
    if sweeps_again or (sweeps_columns and not sweeps_all):
        order = new(s.rows, dtype=torch.int64)
        picked = Picked(picked.size, order, torch.empty_like(order) if sweeps_again else None)
    outside, terms = new(2, s.rows), [new(()) for _ in range(3)]
    radius_grad = new(()) if wanted[4] else None
    given = dots, rows if sweeps_again else NO_SHARES, loss.radius_sq, matching.parts
    parts = new(2, s.operands.workers, dtype=torch.float64)
    options = loss.hinge_weight, int(loss.mean), int(loss.unbiased)
    kernels.hinge(
        s.operands, HingeTerms(*given, outside, picked, parts, terms, radius_grad, *options)
    )

    known, columns = None, (NO_SHARES, NO_SHARES)
    if sweeps_again:
        known, rows = rows.first, NO_SHARES
    del dots, given  # Their memory serves the next sweeps.
    held = NO_SHARES, rows
    if sweeps_all:
        columns = s.sweep(
            Kind.COLUMNS, True, row_weights=outside, wave=matching.waves, rank=2, beside=held,
            keeps_sums=True, transposed=True,
        )  # fmt: skip
    elif sweeps_columns:
        columns = s.sweep(
            Kind.COLUMNS, wanted[1], wave=center, gain=pull, picked=picked, beside=held,
            keeps_sums=True,
        )  # fmt: skip
    if sweeps_again:
        rows = s.sweep(
            Kind.ROWS, True, weights=center, wave=center, gain=pull, picked=picked, beside=columns
        )[1]
    grads = s.gradients(
        wanted,
        rows,
        columns[1],
        known=known,
        row_weights=outside if one_pass else None,
        picked=picked,
        outside=(columns[0], 1 + sweeps_all, center, slope) if wanted[3] else None,
    )
    return terms, [*grads, radius_grad, matching.target_grad]


def _matching(s: Sweeper, loss: Loss, for_target: bool) -> Matching:
    new, features = loss.center.new_empty, 2 * s.columns
    results = new(2, features), new(features) if for_target else None
    parts = new(s.blocks(Kind.COLUMNS), dtype=torch.float64)
    options = loss.hinge_slope(s.rows), int(loss.unbiased)
    matching = Matching(loss.center, loss.target, *results, parts, *options)
    s.sweep(Kind.COLUMNS, False, matching=matching, keeps_sums=True)
    return matching
