"""What the operators on Fourier features share: x, freq and scale, and fused gradients.

Derivatives of any order come from the kernels, by way of `second_gradients`. Those in forward mode
come from torch's own differentiation of the reference back end.
"""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from genfast._utils.tensors import require_storage
from genfast.backends import BACKENDS
from genfast.backends.protocol import Backend, Gradients, Projection, empty_gradients
from genfast.frequencies import kind_of, require_matrix_shape

from . import modes
from .differentiate import pull_back
from .library import define, map_over_batch
from .operator import Argument, Call, Operator, Plan, Results, Settings
from .promotion import promoted
from .shapes import Shapes, differ, require_shape, require_width
from .validation import aliases, layouts, require_backend, require_unchanged, signature

_PROJECTION = (
    Argument("x", is_per_row=True),
    Argument("freq", "a whole table"),
    Argument("scale", "or be one number", dims=1),
)


class FourierOperator(Operator):
    """A subclass names its further tensors, and gives three methods.

    - `further_shapes` takes the leading dimensions of x, D, and the further tensors' shapes. It
      gives the shapes that those must have, and then the result's, without its rows if `rowwise`.
    - `forward` takes the back end, the Projection and `wanted`; then the further tensors and the
      options.
    - `backward` takes the same, with the incoming gradient after `wanted`.
    """

    mixes_precision = True
    further: tuple[Argument, ...]
    further_shapes: Callable[..., Sequence[Any]]
    forward: Callable[..., Results]
    backward: Callable[..., Gradients]

    def __init__(self) -> None:
        self.arguments = *_PROJECTION, *self.further
        super().__init__()

    def register(self) -> None:
        super().register()
        kernels = self._run_backward, self._fake_backward, self._vmap_backward
        schema = f"Tensor grad, {self.schema}"
        self.backward_op = define(f"{self.name}_backward", schema, self.arity, *kernels)

    @abstractmethod
    def second_gradients(
        self, inputs: Sequence[Any], settings: Settings, tangents: Results, wanted: Sequence[bool]
    ) -> Gradients:
        """The gradients of Σ tangent ⊙ first gradient, for `inputs`: the incoming gradient, and
        then the tensors. Autograd can differentiate them again."""

    def batched_backward(self, size: int, in_dims: Sequence[Any], args: Sequence[Any]) -> Any:
        """vmap's rule for `backward_op`."""
        return map_over_batch(self.backward_op, size, in_dims, args)

    def promote(self, values: Sequence[Any]) -> tuple[list[Any], torch.dtype | None, bool]:
        pairs = list(zip(self.arguments, values, strict=True))
        named = {each.name: v for each, v in pairs if v is not None or not each.is_optional}
        found, dtype = promoted(**named)
        if is_table := not isinstance(found[1], Tensor):
            # A table does not show its own width.
            require_width("x", found[0].shape, found[1].dims, "freq")
            found[1] = found[1].stored
        return [found.pop(0) if name in named else None for name in self.names], dtype, is_table

    def shapes(self, given: Sequence[Any], for_kernel: bool) -> Shapes:
        if not self.takes_groups:
            return self._shapes_of_one(given, for_kernel)
        of_x, of_freq = tuple(given[0][:-2]), tuple(given[1][:-2])
        groups = of_x or of_freq
        if len(groups) != 1 or len(given[0]) < 2:
            raise ValueError(f"{self.name} needs one dimension of groups")
        further = [of_freq if each.name == "offsets" else groups for each in self.further]
        fronts = [of_x, of_freq and groups, (), *further]
        for name, shape, front in zip(self.names, given, fronts, strict=True):
            if shape is not None and differ(shape[: len(front)], front):
                raise ValueError(f"{name} must have {front[0]} groups, not shape {tuple(shape)}")
        pairs = zip(given, fronts, strict=True)
        one = self._shapes_of_one([s if s is None else s[len(f) :] for s, f in pairs], for_kernel)
        broadcast, kernel = (
            [s if s is None else (*front, *s) for s, front in zip(shapes, fronts, strict=True)]
            for shapes in (one.broadcast, one.kernel)
        )
        result = *groups, *one.result
        return Shapes(broadcast, kernel, result, None, groups[0] * one.work, one.kind)

    def _shapes_of_one(self, given: Sequence[Any], for_kernel: bool) -> Shapes:
        x, freq, scale = given[:3]
        if not (for_kernel and len(freq) == 1):
            require_matrix_shape(freq)
        require_width("x", x, freq[1] if len(freq) == 2 else x[-1], "freq")
        leading, dims, kind = tuple(x[:-1]), x[-1], kind_of(len(freq))
        rows, count = math.prod(leading), kind.count_of(freq[0], dims)
        require_matrix_shape((max(count, 0) if len(freq) == 1 else count, dims))
        *further, result = self.further_shapes(leading, count, *given[3:])
        needed = [x, kind.stored_shape(count, dims), (dims,), *further]
        broadcast, kernel = [], []
        for argument, found, shape in zip(self.arguments, given, needed, strict=True):
            if argument.name == "scale" and len(scale) < 2 and math.prod(scale) == 1:
                found = shape
            # A scalar may come with any dimensions of size 1.
            if shape is None or found is None or shape or math.prod(found) != 1:
                require_shape(argument.name, found, shape, argument.meaning)
            broadcast.append(found)
            if argument.is_per_row and shape is not None:
                shape = rows, *shape[len(leading) :]
            kernel.append(shape)
        restored = leading if self.rowwise and len(leading) != 1 else None
        result = (rows, *result) if self.rowwise else result
        return Shapes(broadcast, kernel, result, restored, rows * count * dims, kind.kind)

    def plan_traced(self, args: Sequence[Any]) -> tuple[Plan, Sequence[Any], Settings]:
        if len(wanted := args[-2]) != self.arity:
            raise RuntimeError(f"{self.name} needs a flag in `wanted` for each of its tensors")
        if wanted[1] and not kind_of(args[1].ndim).is_learnable:
            raise RuntimeError(f"{self.name} has no gradient for these frequencies")
        return super().plan_traced(args)

    def kernel(
        self, shapes: Shapes, tensors: Sequence[Any], settings: Settings, *kept: Any
    ) -> Results:
        p, backend = Projection(*tensors[:3]), BACKENDS[settings[-1]]
        return self.forward(backend, p, settings[-2], *tensors[3:], *settings[:-2], *kept)

    def formula(self, backend: Backend, *args: Any) -> Sequence[Tensor]:
        for name, tensor in zip(self.names, args, strict=False):
            if tensor is not None:
                require_storage(name, tensor)
        outputs = self.forward(backend, Projection(*args[:3]), [False] * self.arity, *args[3:])
        first, *others = (t for t in outputs if t is not None)
        return [first, *(t.detach() for t in others)]

    def save(
        self,
        ctx: Any,
        tensors: Results,
        precomputed: Results,
        settings: Settings,
        plan: Plan | None,
    ) -> None:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors, *precomputed)
        ctx.state = settings, plan, modes.has_saved_tensor_hooks()

    def gradients(self, ctx: Any, grad: Tensor | None, wanted: Sequence[bool]) -> Results:
        # Autograd frees only saved tensors, and a loss that is logged keeps `ctx` alive.
        kept, ctx.kept = getattr(ctx, "kept", ()), ()
        if grad is None:
            return [None] * self.arity
        saved, (settings, plan, has_hooks) = ctx.saved_tensors, ctx.state
        tensors, ready = saved[: self.arity], saved[self.arity :]
        if (wanted := list(wanted)) != settings[-2]:
            # Nested transforms can want a gradient that the forward pass could not foresee.
            foreseen = all(g is not None for g, want in zip(ready, wanted, strict=False) if want)
            settings, ready = [*settings[:-2], wanted, settings[-1]], ready if foreseen else ()
        is_recorded = torch.is_grad_enabled()
        # The fast exit again.
        if (
            plan
            and not (ready or is_recorded)
            and self._is_as_planned(plan, grad, tensors, settings)
        ):
            require_backend(settings[-1], *plan.choice)
            grad, *tensors = aliases([grad, *tensors]) if plan.is_long else (grad, *tensors)
            return self._backward_kernel(grad, tensors, settings, *kept)
        by_formula = modes.needs_formula() or (is_recorded and modes.are_grads_batched(grad))
        # Assigning to .data, and saved-tensor hooks, change tensors without autograd's noticing.
        if by_formula or is_recorded or not ready:
            require_unchanged(self.names, tensors, ctx.layouts)
        # Only a hook can reach the gradients that the forward pass saved.
        if ready and has_hooks:
            names = [f"the gradient of {name}" for name in self.names]
            pairs = zip(ready, ctx.layouts, strict=True)
            require_unchanged(names, ready, [None if g is None else each for g, each in pairs])
        require_storage("the incoming gradient", grad)
        if by_formula:
            return self.formula_gradients(BACKENDS["reference"], settings, grad, *tensors)
        if is_recorded:
            return self.recorded_gradients(grad, [*tensors, *ready], settings)
        return self.kernel_gradients(grad, tensors, ready, settings)

    def _is_as_planned(
        self, plan: Plan, grad: Tensor, tensors: Sequence[Any], settings: Settings
    ) -> bool:
        """Whether the kernel can take the saved tensors, and the incoming gradient, as they are."""
        if (found := signature((grad, *tensors))) is None:
            return False
        result = self.result_layout(plan.shapes, tensors[0], settings)
        if (found, result) not in plan.passed:
            expected = [(*result, plan.choice[0]), *plan.layouts]
            if layouts([grad, *tensors]) != expected or not self.are_contiguous(tensors):
                return False
            plan.passed.add((found, result))
        return True

    def recorded_gradients(self, grad: Tensor, tensors: Results, settings: Settings) -> Gradients:
        """The fused backward pass, as a node of the graph."""
        return list(_Backward.apply(Call(self, settings), grad, *tensors))

    def formula_gradients(
        self, backend: Backend, settings: Settings, grad: Tensor, *tensors: Any
    ) -> Gradients:
        """What `backward_op` gives, by torch's differentiation of the formula on that back end."""
        *options, wanted, _ = settings
        return pull_back(
            lambda *given: self.formula(backend, *given, *options)[:1], tensors, wanted, [grad]
        )

    def second_formula_gradients(
        self,
        backend: Backend,
        inputs: Sequence[Any],
        settings: Settings,
        tangents: Results,
        wanted: Sequence[bool],
    ) -> Gradients:
        first = functools.partial(self.formula_gradients, backend, settings)
        return pull_back(first, inputs, wanted, tangents)

    def kernel_gradients(
        self, grad: Tensor, tensors: Results, ready: Results, settings: Settings
    ) -> Results:
        """`ready` has any gradients that the forward pass computed."""
        if not ready:
            is_plain = signature((grad, *tensors))
            return (self._run_backward if is_plain else self.backward_op)(grad, *tensors, *settings)
        grads = [g if want else None for g, want in zip(ready, settings[-2], strict=True)]
        products = iter(_times([g for g in grads if g is not None], grad))
        return tuple([g if g is None else next(products) for g in grads])

    def _backward_kernel(
        self, grad: Tensor, tensors: Sequence[Any], settings: Settings, *kept: Any
    ) -> Gradients:
        p, backend = Projection(*tensors[:3]), BACKENDS[settings[-1]]
        return self.backward(backend, p, settings[-2], grad, *tensors[3:], *settings[:-2], *kept)

    def _run_backward(self, grad: Tensor, *args: Any) -> Any:
        plan, tensors, settings = self.plan_traced(args)
        tensors = self.ready(plan, tensors)
        # Not made contiguous here, since it can be an expanded N × 2D matrix.
        layout = *self.result_layout(plan.shapes, tensors[0], settings), plan.choice[0]
        require_unchanged(["the incoming gradient"], [grad], [layout])
        grads = self._backward_kernel(grad.detach(), tensors, settings)
        # A compiler counts on the strides of the fake gradients.
        return tuple(g if g is None else g.contiguous() for g in grads)

    def _fake_backward(self, grad: Tensor, *args: Any) -> Any:
        return tuple(empty_gradients(args[: self.arity], args[-2]))

    def _vmap_backward(self, info: Any, in_dims: Sequence[Any], *args: Any) -> Any:
        return self.batched_backward(info.batch_size, in_dims, args)


def _times(tensors: list[Tensor], number: Tensor) -> Sequence[Tensor]:
    if number.ndim:  # one for each group
        return [t * number.reshape(number.shape[0], *[1] * (t.ndim - 1)) for t in tensors]
    if modes.in_func_transform():
        # Over an empty batch, torch cannot compute with a tensor that has no dimensions.
        return [(t[None] * number[None])[0] for t in tensors]
    if len(tensors) > 1 and type(number) is Tensor and modes.has_storage(number):
        # One launch on a GPU, since all are dense and have the number's type and device.
        return torch._foreach_mul(tensors, number)
    return [t * number for t in tensors]


class _Backward(torch.autograd.Function):
    """torch.func.grad always builds one, and `create_graph=True` does."""

    generate_vmap_rule = True

    @staticmethod
    def forward(*args: Any) -> Any:
        call, grad, *saved = args
        arity = call.op.arity
        return call.op.kernel_gradients(grad, saved[:arity], saved[arity:], call.settings)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.call = inputs[0]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*(saved := inputs[1 : 2 + ctx.call.op.arity]))
        ctx.layouts = layouts(saved)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        inputs, wanted = ctx.saved_tensors, ctx.needs_input_grad[1:]
        if all(c is None for c in cotangents):
            return (None,) * (1 + len(wanted))
        require_unchanged(["the incoming gradient", *ctx.call.op.names], inputs, ctx.layouts)
        op, settings = ctx.call.op, ctx.call.settings
        awaited = modes.awaited(ctx, inputs)
        given = inputs, settings, cotangents, awaited
        if not any(awaited):
            return (None,) * (1 + len(wanted))
        if modes.needs_formula() or modes.are_grads_batched(*cotangents):
            grads = op.second_formula_gradients(BACKENDS["reference"], *given)
        else:
            grads = op.second_gradients(*given)
        return None, *grads, *[None] * (len(wanted) - len(grads))
