"""The operations whose result is the feature matrix itself."""

from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

from genfast._utils.precision import HALVES
from genfast.backends.formula import FORMULA
from genfast.backends.protocol import (
    Backend,
    ConvertsHalves,
    Gradients,
    Projection,
    Wanted,
    empty_gradients,
)
from genfast.frequencies import Frequencies
from genfast.ops.fourier import FourierOperator
from genfast.ops.operator import Argument, Results
from genfast.ops.promotion import not_a_tensor
from genfast.ops.shapes import Shape

# Features are cast to half precision, and their gradients made contiguous, this many at a time.
_CHUNK_ELEMENTS = 1 << 22


def fourier_features(
    x: Tensor, freq: Frequencies, scale: Tensor | float, *, normalize: bool = True
) -> Tensor:
    """Φ(x), of shape (..., 2D): all the cosines, then all the sines.

    `normalize=False` leaves out the factor 1/√D.

    Examples:
        >>> fourier_features(torch.zeros(1, 1), torch.ones(1, 1), 1.0)
        tensor([[1., 0.]])
    """
    return (FEATURES if normalize else WAVES)(x, freq, scale, None)


def cosine_features(
    x: Tensor, freq: Frequencies, scale: Tensor | float, offsets: Tensor, *, normalize: bool = True
) -> Tensor:
    """√(2/D) cos(P + offsets), of shape (..., D), for `offsets` of shape (D,).

    With offsets uniform on [0, 2π) these are the features of scikit-learn's RBFSampler.
    `normalize=False` leaves out the factor √(2/D).

    Examples:
        >>> cosine_features(torch.zeros(1), torch.ones(2, 1), 1.0, torch.tensor([0.5, 1.0]))
        tensor([0.8776, 0.5403])
    """
    if offsets is None:
        raise not_a_tensor("offsets", offsets)
    return (FEATURES if normalize else WAVES)(x, freq, scale, offsets)


def _row_chunks(p: Projection, width: int) -> Iterator[tuple[slice, Projection]]:
    height = max(1, _CHUNK_ELEMENTS // width)
    for first in range(0, max(p.x.shape[0], 1), height):
        rows = slice(first, first + height)
        yield rows, Projection(p.x[rows], p.freq, p.scale)


class _FeatureMatrix(FourierOperator):
    further = (Argument("offsets", "one entry for each row of freq", is_optional=True),)
    options, rowwise, takes_dtype = ("ScalarType dtype",), True, True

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
        if dtype in HALVES and isinstance(backend, ConvertsHalves):
            return [backend.features(p, offsets, norm, dtype)]
        if backend is FORMULA:
            return [backend.features(p, offsets, norm).to(dtype)]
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
        if grad.is_contiguous() and (
            grad.dtype == p.x.dtype
            or (grad.dtype in HALVES and isinstance(backend, ConvertsHalves))
        ):
            return backend.features_backward(p, offsets, norm, grad, wanted)
        totals = [t if t is None else t.zero_() for t in empty_gradients((*p, offsets), wanted)]
        for rows, chunk in _row_chunks(p, grad.shape[1]):
            part = grad[rows].to(p.x.dtype).contiguous()
            found = backend.features_backward(chunk, offsets, norm, part, wanted)
            for i, (total, each) in enumerate(zip(totals, found, strict=True)):
                if total is not None and each is not None:
                    (total if i else total[rows]).add_(each)
        return totals

    def further_shapes(self, rows: Shape, count: int, offsets: Shape | None) -> Sequence[Any]:
        return (None, (2 * count,)) if offsets is None else ((count,), (count,))


FEATURES, WAVES = (
    _FeatureMatrix("features", normalize=True),
    _FeatureMatrix("waves", normalize=False),
)
