"""What the operators share from which all others can be made: the features, Φ @ w and Φᵀ @ u.

Each has a variant that takes groups, which serves vmap. And the derivative of each, in any
direction, is such an operator again, so derivatives of any order run in the same kernels.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from genfast.backends.protocol import Gradients, Projection

from . import modes
from .differentiate import pull_back
from .fourier import FourierOperator
from .groups import flattened
from .operator import Call, Results, Settings
from .shapes import Shape

# A second derivative holds several temporaries of this many phases.
BLOCK_PHASES = 1 << 20


class Primitive(FourierOperator):
    """It has one further tensor."""

    grouped: "Primitive"

    def __init__(self, name: str, *settings: Any, takes_groups: bool = False) -> None:
        """`settings` are the subclass's own further arguments, for that variant."""
        self.name, self.takes_groups = name, takes_groups
        super().__init__()
        self.grouped = self
        if not takes_groups:
            self.grouped = type(self)(f"grouped_{name}", *settings, takes_groups=True)

    @abstractmethod
    def slope(
        self, backend: str, grad: Tensor, p: Projection, further: Any, tangents: Results
    ) -> Tensor:
        """The derivative of Σ grad ⊙ result along the tensors' tangents, as a sum of `paired`."""

    def holds_phases(self, p: Projection, further: Any) -> bool:
        """Whether `slope` needs a number for each phase."""
        return True

    def paired(self, backend: str, grad: Tensor, *tensors: Any) -> Tensor:
        """Stands for Σ grad ⊙ result, and has its gradients. Its own value is never computed."""
        options = [grad.dtype] if self.takes_dtype else []
        return _Pairing.apply(Call(self, [*options, backend]), grad, *tensors)

    def second_gradients(
        self, inputs: Sequence[Any], settings: Settings, tangents: Results, wanted: Sequence[bool]
    ) -> Gradients:
        def of_rows(inputs: Sequence[Any], tangents: Results) -> Gradients:
            def slope(grad: Tensor, x: Tensor, freq: Tensor, scale: Tensor, further: Any) -> Any:
                p = Projection(x, freq, scale)
                return [self.slope(settings[-1], grad, p, further, tangents)]

            return pull_back(slope, inputs, wanted, [inputs[1].new_ones(())])

        p = Projection(*inputs[1:4])
        height = max(1, BLOCK_PHASES // (p.frequencies * max(1, math.prod(p.groups))))
        if p.x.shape[-2] <= height or not self.holds_phases(p, inputs[4]):
            return of_rows(inputs, tangents)
        dim = -2 if self.takes_groups else 0
        per_row = [self.rowwise, *(each.is_per_row for each in self.arguments)]
        count = -(-p.x.shape[-2] // height)
        blocks = [
            t.split(height, dim) if t is not None and is_split else [t] * count
            for t, is_split in zip([*inputs, *tangents], per_row + per_row[1:], strict=True)
        ]
        parts: list[list[Tensor]] = [[] for _ in inputs]
        for block in zip(*blocks, strict=True):
            found = of_rows(block[: len(inputs)], block[len(inputs) :])
            for earlier, grad, is_split in zip(parts, found, per_row, strict=True):
                if grad is not None:
                    earlier.append(grad if is_split or not earlier else earlier.pop() + grad)
        return [torch.cat(each, dim) if each[1:] else each[0] if each else None for each in parts]

    def batched(self, size: int, in_dims: Sequence[Any], args: Sequence[Any]) -> Any:
        if self._cannot_be_groups(args, in_dims):
            return super().batched(size, in_dims, args)
        is_vector = self._is_vector(args[3], in_dims[3])
        x, freq, scale, further = self._batch_first(args[:4], in_dims[:4], is_vector)
        if in_dims[2] is not None:
            x, scale = x * scale.unsqueeze(-2), scale.new_ones(scale.shape[-1])
        op, leading, tensors = self._unbatched([x, freq, scale, further], in_dims)
        result = op.forward_op(*tensors, *args[4:]).unflatten(0, leading)
        return result[..., 0] if is_vector else result, 0

    def batched_backward(self, size: int, in_dims: Sequence[Any], args: Sequence[Any]) -> Any:
        grad, *given, wanted, backend = args
        # Each example has its own gradient, so it needs its own copy of the tensor.
        given[:4], dims = zip(
            *(
                (t.expand(size, *t.shape), 0) if want and dim is None else (t, dim)
                for t, dim, want in zip(given[:4], in_dims[1:5], wanted, strict=True)
            ),
            strict=True,
        )
        if self._cannot_be_groups(given, dims):
            return super().batched_backward(size, in_dims, args)
        if all(dim is None for dim in dims):  # No gradient is wanted.
            return (None,) * 4, (None,) * 4
        is_vector = self._is_vector(given[3], dims[3])
        x, freq, scale, further = self._batch_first(given[:4], dims, is_vector)
        shaped = [x, freq, scale, further]
        if dims[2] is not None:
            shaped[0], shaped[2] = x * scale.unsqueeze(-2), scale.new_ones(scale.shape[-1])
        grad = grad.expand(size, *grad.shape) if in_dims[0] is None else grad.movedim(in_dims[0], 0)
        grad = grad[..., None] if is_vector else grad
        op, leading, tensors = self._unbatched(shaped, dims)
        needed = [wanted[0] or wanted[2], wanted[1], False, wanted[3]]
        grad = grad.flatten(0, len(leading) - 1)
        found = op.backward_op(grad, *tensors, *given[4:], needed, backend)
        grads = [g if g is None else g.unflatten(0, leading) for g in found]
        if dims[2] is not None and (scaled := grads[0]) is not None:
            grads[0] = scaled * scale.unsqueeze(-2) if wanted[0] else None
            grads[2] = (scaled * x).sum(-2) if wanted[2] else None
        results = [
            g if g is None else g.sum_to_size(t.shape).reshape(own.movedim(dim, 0).shape)
            for g, t, own, dim in zip(grads, [x, freq, scale, further], given, dims, strict=False)
        ]
        return tuple(results), tuple(None if g is None else 0 for g in results)

    def _unbatched(self, tensors: list[Any], in_dims: Sequence[Any]) -> tuple[Any, Shape, Any]:
        """The whole batch's operator, the dimensions that it takes as one, and its tensors."""
        if self.rowwise and not self.takes_groups and in_dims[1] is in_dims[3] is None:
            x, *shared = tensors  # The examples are further rows, and need no copies of a weight.
            return self, tuple(x.shape[:2]), [x.flatten(0, 1), *shared]
        return self.grouped, *flattened(self.grouped, tensors)

    def _cannot_be_groups(self, tensors: Sequence[Any], in_dims: Sequence[Any]) -> bool:
        """Only dense frequencies can differ between groups, and offsets go with them."""
        is_table = tensors[1].ndim - (in_dims[1] is not None) == 1
        has_offsets = self.names[3] == "offsets" and in_dims[3] is not None
        return is_table and (in_dims[1] is not None or has_offsets)

    def _is_vector(self, further: Any, dim: int | None) -> bool:
        return self.further[0].dims == 2 and further.ndim - (dim is not None) == 1

    def _batch_first(
        self, tensors: Sequence[Any], in_dims: Sequence[Any], is_vector: bool
    ) -> list[Any]:
        """A batched tensor starts with the batch, and then with any groups, or a 1 for them."""
        moved = [
            t if dim is None else t.movedim(dim, 0) for t, dim in zip(tensors, in_dims, strict=True)
        ]
        if is_vector:
            moved[3] = moved[3][..., None]
        for place, (each, dim) in enumerate(zip(self.arguments, in_dims, strict=True)):
            if self.takes_groups and dim is not None and moved[place].ndim == 1 + each.dims:
                moved[place] = moved[place].unsqueeze(1)
        return moved


class _Pairing(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(*args: Any) -> Tensor:
        return args[2].new_zeros(())

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.call = inputs[0]
        ctx.save_for_backward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        """The incoming gradient is always 1."""
        grad, *tensors = saved = ctx.saved_tensors
        for_grad, *wanted = modes.awaited(ctx, saved)
        op, (*options, backend) = ctx.call.op, ctx.call.settings
        grads = [None] * len(tensors)
        if any(wanted):
            grads = op.recorded_gradients(grad, tensors, [*options, wanted, backend])
        return None, op.recorded(tensors, options, backend)[0] if for_grad else None, *grads


def phase_tangents(p: Projection, tangents: Results) -> list[tuple[Tensor, Tensor]]:
    """Rows and frequencies whose projections add up to the tangent of the phases."""
    (of_x, of_freq, of_scale), pairs = tangents[:3], []
    terms = [a * b for a, b in ((of_x, p.scale), (of_scale, p.x)) if a is not None]
    if terms:
        pairs.append((sum(terms[1:], terms[0]), p.freq))
    if of_freq is not None:
        pairs.append((p.x * p.scale, of_freq))
    return pairs
