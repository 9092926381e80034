"""The operations on Fourier features, in terms of a back end's kernels.

Exported programs hold their names and schemas, so those never change.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from genfast.backends.protocol import Backend, Gradients, Loss, Projection, Wanted

from .autograd import DifferentiableOperator
from .operator import Results

# Features are cast to half precision, and their gradients made contiguous, this many at a time.
_CHUNK_ELEMENTS = 1 << 22


def _row_chunks(p: Projection, width: int) -> Iterator[tuple[slice, Projection]]:
    height = max(1, _CHUNK_ELEMENTS // width)
    for first in range(0, max(p.x.shape[0], 1), height):
        rows = slice(first, first + height)
        yield rows, Projection(p.x[rows], p.freq, p.scale)


class _Features(DifferentiableOperator):
    tensors = ("Tensor? offsets",)
    options = ("ScalarType dtype",)
    rowwise = True

    def __init__(self, name: str, normalize: bool) -> None:
        self.name, self.normalize = name, normalize
        super().__init__()

    def _norm(self, p: Projection, offsets: Tensor | None) -> float:
        return ((1 if offsets is None else 2) / p.frequencies) ** 0.5 if self.normalize else 1.0

    def forward(self, backend: Backend, p: Projection, wanted: Wanted, *rest: Any) -> Results:
        offsets, dtype = rest
        norm = self._norm(p, offsets)
        if dtype == p.x.dtype:
            return [backend.features(p, offsets, norm)]
        out = None
        for rows, chunk in _row_chunks(p, 2 * p.frequencies):
            part = backend.features(chunk, offsets, norm)
            if out is None:
                out = part.new_empty(p.x.shape[0], part.shape[1], dtype=dtype)
            out[rows] = part.to(dtype)
        return [out]

    def backward(
        self, backend: Backend, p: Projection, wanted: Wanted, grad: Tensor, *rest: Any
    ) -> Gradients:
        offsets = rest[0]
        norm = self._norm(p, offsets)
        if grad.is_contiguous() and grad.dtype == p.x.dtype:
            return backend.features_backward(p, offsets, norm, grad, wanted)
        grads_x, totals = [], None
        for rows, chunk in _row_chunks(p, grad.shape[1]):
            part = grad[rows].to(p.x.dtype).contiguous()
            grad_x, *others = backend.features_backward(chunk, offsets, norm, part, wanted)
            if grad_x is not None:
                grads_x.append(grad_x)
            if totals is None:
                totals = others
                continue
            for total, other in zip(totals, others, strict=True):
                if total is not None and other is not None:
                    total += other
        return [torch.cat(grads_x) if wanted[0] else None, *(totals or [])]

    def empty_result(self, p: Projection, *rest: Any) -> Tensor:
        offsets, dtype = rest
        width = p.frequencies * (2 if offsets is None else 1)
        return p.x.new_empty(p.x.shape[0], width, dtype=dtype)


class _FeatureDot(DifferentiableOperator):
    """Φ @ weight."""

    name = "feature_dot"
    tensors = ("Tensor weight",)
    rowwise = True

    def forward(self, backend: Backend, p: Projection, wanted: Wanted, *rest: Any) -> Results:
        return backend.contract(p, rest[0], None, [False, False, False, False, True])[4:]

    def backward(
        self, backend: Backend, p: Projection, wanted: Wanted, grad: Tensor, *rest: Any
    ) -> Gradients:
        return backend.contract(p, rest[0], grad.contiguous(), [*wanted, False])[:4]

    def empty_result(self, p: Projection, *rest: Any) -> Tensor:
        return p.x.new_empty(p.x.shape[0], rest[0].shape[1])


class _FeatureSum(DifferentiableOperator):
    """Φ.T @ row_weight."""

    name = "feature_sum"
    tensors = ("Tensor row_weight",)

    def forward(self, backend: Backend, p: Projection, wanted: Wanted, *rest: Any) -> Results:
        return backend.contract(p, None, rest[0], [False, False, False, True, False])[3:4]

    def backward(
        self, backend: Backend, p: Projection, wanted: Wanted, grad: Tensor, *rest: Any
    ) -> Gradients:
        grads = backend.contract(p, grad.contiguous(), rest[0], [*wanted[:3], False, wanted[3]])
        return [*grads[:3], grads[4]]

    def empty_result(self, p: Projection, *rest: Any) -> Tensor:
        return p.x.new_empty(2 * p.frequencies, rest[0].shape[1])


class _BallDistanceSq(DifferentiableOperator):
    name = "ball_distance_sq"
    tensors = ("Tensor center",)
    rowwise = True

    def forward(self, backend: Backend, p: Projection, wanted: Wanted, *rest: Any) -> Results:
        return [backend.ball_distance_sq(p, rest[0])]

    def backward(
        self, backend: Backend, p: Projection, wanted: Wanted, grad: Tensor, *rest: Any
    ) -> Gradients:
        center = rest[0]
        row_weight = (-2 * grad).contiguous()[:, None]
        *grads, sums, _ = backend.contract(p, center[:, None], row_weight, [*wanted, False])
        return [*grads, None if sums is None else sums[:, 0] + 2 * grad.sum() * center]

    def empty_result(self, p: Projection, *rest: Any) -> Tensor:
        return p.x.new_empty(p.x.shape[0])


class _EnclosingLoss(DifferentiableOperator):
    """The total, hinge and matching terms of a protocol.Loss."""

    name = "enclosing_loss"
    tensors = ("Tensor center", "Tensor radius_sq", "Tensor? target")
    options = ("float hinge_weight", "bool mean", "bool unbiased")
    results = 3
    precomputes = True

    def forward(self, backend: Backend, p: Projection, wanted: Wanted, *rest: Any) -> Results:
        terms, grads = backend.enclosing_loss(p, Loss(*rest), wanted)
        return [*terms, *grads]

    def backward(
        self, backend: Backend, p: Projection, wanted: Wanted, grad: Tensor, *rest: Any
    ) -> Gradients:
        grads = backend.enclosing_loss(p, Loss(*rest), wanted)[1]
        return [None if g is None else g.mul_(grad) for g in grads]

    def empty_result(self, p: Projection, *rest: Any) -> Tensor:
        return p.x.new_empty(())


FEATURES = _Features("features", normalize=True)
WAVES = _Features("waves", normalize=False)
FEATURE_DOT = _FeatureDot()
FEATURE_SUM = _FeatureSum()
BALL_DISTANCE_SQ = _BallDistanceSq()
ENCLOSING_LOSS = _EnclosingLoss()
