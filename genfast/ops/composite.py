"""Operators that have a kernel of their own for speed, and could be made of the primitives.

Under vmap, and for second derivatives, they are.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from genfast.backends.protocol import Gradients, Projection, Wanted
from genfast.backends.reference import ReferenceBackend

from . import modes
from .features import WAVES
from .fourier import FourierOperator
from .operator import Results, Settings
from .primitive import Primitive
from .sums import FEATURE_DOT, FEATURE_SUM

_SUMS = FEATURE_SUM, FEATURE_DOT


class PrimitiveBackend(ReferenceBackend):
    """Calls the primitives on the named back end, so that torch can batch and differentiate it."""

    def __init__(self, name: str) -> None:
        self.name = name

    def features(self, p: Projection, offsets: Tensor | None, norm: float) -> Tensor:
        return norm * _for(p, WAVES).recorded([*p, offsets], [p.x.dtype], self.name)[0]

    def contract(
        self, p: Projection, weight: Tensor | None, row_weight: Tensor | None, wanted: Wanted
    ) -> Gradients:
        """Only the sums, since torch finds their gradients."""
        sums, dots = (
            _for(p, op).recorded([*p, given], [], self.name)[0] if want else None
            for op, given, want in zip(_SUMS, (row_weight, weight), wanted[3:], strict=True)
        )
        return [None, None, None, sums, dots]


def _for(p: Projection, op: Primitive) -> Any:
    return op.grouped if p.groups else op


class Composite(FourierOperator):
    # Whether vmap is better served by the primitives than by one call for each example.
    batches_as_primitives = True

    def recorded(self, tensors: Sequence[Any], options: Sequence[Any], backend: str) -> Any:
        if self.batches_as_primitives and modes.in_vmap():
            return self.formula(PrimitiveBackend(backend), *tensors, *options)
        return super().recorded(tensors, options, backend)

    def recorded_gradients(self, grad: Tensor, tensors: Results, settings: Settings) -> Gradients:
        if self.batches_as_primitives and modes.in_vmap() and len(tensors) == self.arity:
            return self.formula_gradients(PrimitiveBackend(settings[-1]), settings, grad, *tensors)
        return super().recorded_gradients(grad, tensors, settings)

    def second_gradients(
        self, inputs: Sequence[Any], settings: Settings, tangents: Results, wanted: Sequence[bool]
    ) -> Gradients:
        backend = PrimitiveBackend(settings[-1])
        return self.second_formula_gradients(backend, inputs, settings, tangents, wanted)
