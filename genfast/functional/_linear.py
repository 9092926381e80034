"""The operator of FourierLinear, which takes the layer's tensors as they are stored.

For a few rows, transposing the weight and adding the bias would take as long as all the rest.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from genfast._utils.tensors import require_storage
from genfast.backends.cpu import CpuBackend
from genfast.backends.protocol import Backend, Gradients, Kept, Projection, Wanted
from genfast.ops.composite import Composite
from genfast.ops.fourier import FourierOperator
from genfast.ops.operator import Argument, Results, Settings
from genfast.ops.promotion import cast
from genfast.ops.shapes import Shape, Shapes
from genfast.ops.sums import FEATURE_DOT, column_count

from ._sums import COSINE_DOT


class _Linear(Composite):
    """gain · features @ weight.T + bias. With offsets the features are cosines only.

    Only plain eager calls run it as one. Whatever torch records, it sees as `feature_dot` or
    `cosine_dot`, so this operator has no custom op.
    """

    name, options, any_strides = "fourier_linear", ("float gain",), "weight"
    rowwise = keeps = follows_autocast = True
    further = (
        Argument("offsets", "one entry for each row of freq", is_optional=True),
        Argument("weight", "any k ≥ 1 rows and a column for each feature"),
        Argument("bias", "one entry for each row of weight", is_optional=True),
    )

    def register(self) -> None:
        pass

    def promote(self, values: Sequence[Any]) -> tuple[list[Any], torch.dtype | None, bool]:
        """The bias has no say in the result's type."""
        found, dtype, is_table = super().promote([*values[:5], None])
        if values[5] is not None:
            found[5] = cast("bias", values[5], found[0].dtype, found[0].device)
        return found, dtype, is_table

    def shapes(self, given: Sequence[Any], for_kernel: bool) -> Shapes:
        found = super().shapes(given, for_kernel)
        return found._replace(work=found.work + math.prod(found.result) * given[4][1])

    def further_shapes(
        self, rows: Shape, count: int, offsets: Shape | None, weight: Shape, bias: Shape | None
    ) -> Sequence[Any]:
        k = column_count(weight[:1]) or (1,)
        shifts, width = (None, 2 * count) if offsets is None else ((count,), count)
        return shifts, (*k, width), None if bias is None else k, k

    def forward(
        self,
        backend: Backend,
        p: Projection,
        wanted: Wanted,
        offsets: Tensor | None,
        weight: Tensor,
        bias: Tensor | None,
        gain: float,
        kept: Kept = None,
    ) -> Results:
        if isinstance(backend, CpuBackend) and backend.prefers_linear(p, weight):
            return [backend.linear(p, (offsets, weight, bias), gain, kept)]
        op, further = _as_dot(offsets, weight)
        out: Any = op.forward(backend, p, wanted, *further, *[kept] * op.keeps)[0]
        out = out if gain == 1 else out.mul_(gain)
        return [out if bias is None else out.add_(bias)]

    def backward(
        self,
        backend: Backend,
        p: Projection,
        wanted: Wanted,
        grad: Tensor,
        offsets: Tensor | None,
        weight: Tensor,
        bias: Tensor | None,
        gain: float,
        kept: Kept = None,
    ) -> Gradients:
        if isinstance(backend, CpuBackend) and backend.prefers_linear(p, weight):
            layer = offsets, weight, bias
            return backend.linear_backward(p, layer, gain, grad.contiguous(), wanted, kept)

        def of_dot(op: Any, grad: Tensor, further: Any, needed: Wanted) -> Results:
            return op.backward(backend, p, needed, grad, *further, *[kept] * op.keeps)

        return _gradients(of_dot, grad, offsets, weight, gain, wanted)

    def formula(self, backend: Backend, *args: Any) -> Sequence[Tensor]:
        op, further = _as_dot(*args[3:5])
        return [_affine(op.formula(backend, *args[:3], *further)[0], *args[5:])]

    def recorded(self, tensors: Sequence[Any], options: Sequence[Any], backend: str) -> Any:
        op, further = _as_dot(*tensors[3:5])
        dots = op.recorded([*tensors[:3], *further], [], backend)[0]
        return [_affine(dots, tensors[5], options[0])]

    def recorded_gradients(self, grad: Tensor, tensors: Any, settings: Settings) -> Gradients:
        def of_dot(op: Any, grad: Tensor, further: Any, needed: Wanted) -> Results:
            return op.recorded_gradients(grad, [*tensors[:3], *further], [needed, settings[-1]])

        return _gradients(of_dot, grad, tensors[3], tensors[4], settings[0], settings[1])

    def kernel_gradients(
        self, grad: Tensor, tensors: Results, ready: Results, settings: Settings
    ) -> Results:
        """For tensors that need a copy, or a backward pass that is watched or batched."""
        return self.recorded_gradients(grad, tensors, settings)


def _as_dot(offsets: Tensor | None, weight: Tensor) -> tuple[FourierOperator, list[Tensor]]:
    """The operator without gain and bias, and its further tensors."""
    require_storage("weight", weight)
    return (FEATURE_DOT, [weight.t()]) if offsets is None else (COSINE_DOT, [offsets, weight.t()])


def _affine(dots: Tensor, bias: Tensor | None, gain: float) -> Tensor:
    dots = dots if gain == 1 else dots * gain
    if bias is None:
        return dots
    require_storage("bias", bias)
    return dots + bias


def _gradients(
    of_dot: Any, grad: Tensor, offsets: Tensor | None, weight: Tensor, gain: float, wanted: Wanted
) -> Gradients:
    """From those that `of_dot` gives for the operator and the tensors of `_as_dot`."""
    grads: Gradients = [None, None, None, None, None, grad.sum(0) if wanted[5] else None]
    if True in wanted[:5]:
        (op, further), places = _as_dot(offsets, weight), [0, 1, 2, 3, 4]
        if offsets is None:
            places.remove(3)
        found = of_dot(op, grad if gain == 1 else grad * gain, further, [wanted[i] for i in places])
        for place, each in zip(places, found, strict=True):
            grads[place] = each.t() if place == 4 and each is not None else each
    return grads


FOURIER_LINEAR = _Linear()
