"""Contractions with many columns of weights: a block of features at a time, within the scratch
budget, and a matrix product."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from genfast.backends.protocol import Gradients, Projection, Wanted
from genfast.backends.reference import without_autocast

from .sweeps import SCRATCH_BYTES

if TYPE_CHECKING:
    from .backend import GpuBackend

_BLOCK_PHASES = SCRATCH_BYTES // 8


def contract_in_blocks(
    backend: "GpuBackend",
    p: Projection,
    weight: Tensor | None,
    row_weight: Tensor | None,
    wanted: Wanted,
) -> Gradients:
    rows, columns = len(p.x), p.frequencies
    rank = next(t.shape[1] for t in (weight, row_weight) if t is not None)
    shapes = [*(t.shape for t in p), (2 * columns, rank), (rows, rank)]
    totals = [p.x.new_zeros(s) if want else None for s, want in zip(shapes, wanted, strict=True)]
    for few, some in p.tiles(_BLOCK_PHASES):
        w = weight if weight is None else weight.view(2, columns, rank)[:, some].flatten(0, 1)
        u = row_weight if row_weight is None else row_weight[few]
        with without_autocast(p.x.device):
            parts = _contract(backend, p.part(few, some), columns**-0.5, w, u, wanted)
        places: tuple[Any, ...] = few, some, slice(None), (slice(None), some), few
        for k, (total, part, place) in enumerate(zip(totals, parts, places, strict=True)):
            if total is not None and part is not None:
                into = (total.view(2, columns, rank) if k == 3 else total)[place]
                into.add_(part.view(into.shape))
    return totals


def _contract(
    backend: "GpuBackend",
    p: Projection,
    norm: float,
    w: Tensor | None,
    u: Tensor | None,
    wanted: Wanted,
) -> Gradients:
    grads: Gradients = [None] * 5
    if w is not None and u is not None and any(wanted[:3]):
        on_features = torch.mm(u, w.T)
        grads[:3] = backend.features_backward(p, None, norm, on_features, [*wanted[:3], False])[:3]
    if wanted[3] or wanted[4]:
        features = backend.features(p, None, norm)
        grads[3] = features.T @ u if wanted[3] and u is not None else None
        grads[4] = features @ w if wanted[4] and w is not None else None
    return grads
