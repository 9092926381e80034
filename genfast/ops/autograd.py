"""Derivatives of an Operator, under every way that torch has of asking for them.

First derivatives come from the kernels. Second and forward-mode derivatives come from torch's own
differentiation of the reference back end.

Three routes reach the kernels, because none serves everything. torch.func needs an autograd
Function with `setup_context`. torch.compile and tensor subclasses need a custom op with registered
autograd. Either costs more than a small kernel does, so plain eager calls take a leaner Function,
or none if they need no gradient.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from genfast._utils.tensors import require_storage, without_autocast
from genfast.backends import BACKENDS, choose
from genfast.backends.formula import FORMULA
from genfast.backends.protocol import Backend, Gradients, Projection
from genfast.frequencies import kind_of

from . import modes
from .eager import Route, route
from .operator import Operator, Results
from .signature import signature
from .validation import Layout, aliases, backend_for, layouts, require_unchanged

_REFERENCE = BACKENDS["reference"]


class DifferentiableOperator(Operator):
    def __init__(self) -> None:
        super().__init__()
        backward = self._input_gradients
        torch.library.register_autograd(self.forward_op, backward, setup_context=self.setup_context)

    def __call__(self, *args: Any) -> Sequence[Tensor]:
        """The results for the operation's tensors followed by its options."""
        tensors, options, x = args[: self.arity], args[self.arity :], args[0]
        if (results := self.directly(tensors, *options, checked=True)) is not None:
            return results
        if modes.needs_standard_operators():
            return self.formula(FORMULA, *args)
        backend = choose(x.device, x.dtype, x.shape[1], kind_of(args[1].ndim).kind)
        recording = torch.is_grad_enabled()
        wanted = [recording and t is not None and t.requires_grad for t in tensors]
        settings = [*options, wanted, backend]
        if modes.needs_formula():
            return self.formula(_REFERENCE, *args)
        if modes.in_func_transform():
            outputs: Any = _Transformable.apply(_Call(self, settings), *tensors)
        else:
            outputs = self.forward_op(*tensors, *settings)
        return [outputs] if isinstance(outputs, Tensor) else outputs[: self.results]

    def directly(self, values: tuple[Any, ...], *options: Any, checked: bool = False) -> Any:
        """The results of a plain eager call whose arguments need no cast, or else None.

        A public function tries this before it checks its arguments, since whatever passes here
        would pass there. It leaves out an optional tensor that it does not have.
        """
        if not (given := signature(values)) or not (way := route(self, given)):
            return None
        plan, wanted, is_public, unshaped, shape, _, _ = way
        if not (is_public or checked):
            return None
        settings = [*options, wanted, choose(*plan.choice)]
        tensors: Sequence[Any] = values + (None,) * (self.arity - len(values))
        if unshaped:
            tensors = way.shaped(tensors)
        if True in wanted:
            others: list[Tensor] = []
            results: Any = [_apply_eagerly((self, way, settings, others), *tensors), *others]
        else:
            results = self.launch(plan, way.ready(self, tensors), settings)[: self.results]
        return results if shape is None else [results[0].view(shape)]

    def formula(self, backend: Backend, *args: Any) -> Sequence[Tensor]:
        """The results, from a back end in plain PyTorch."""
        for name, tensor in zip(self.names, args, strict=False):
            if tensor is not None:
                require_storage(name, tensor)
        outputs = self.forward(backend, Projection(*args[:3]), [False] * self.arity, *args[3:])
        first, *others = (t for t in outputs if t is not None)
        return [first, *(t.detach() for t in others)]

    def formula_gradients(self, grad: Tensor, *args: Any) -> Gradients:
        """What `backward_op` gives for the same arguments, in plain PyTorch."""
        *inputs, wanted, _ = args
        return _pull_back(lambda *a: self.formula(_REFERENCE, *a)[:1], inputs, wanted, [grad])

    def save(
        self,
        ctx: Any,
        tensors: Results,
        ready: Results,
        settings: Sequence[Any],
        expected: Sequence[Layout | None],
        way: Route | None = None,
    ) -> None:
        """`ready` has any gradients that the forward pass computed, and `expected` the layouts."""
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors, *ready)
        ctx.state = self, settings, expected, way, modes.has_saved_tensor_hooks()

    def setup_context(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        others = () if isinstance(output, Tensor) else output[1:]
        ctx.mark_non_differentiable(*[t for t in others if t is not None])
        tensors, settings = inputs[: self.arity], inputs[self.arity :]
        self.save(ctx, tensors, others[self.results - 1 :], settings, layouts(tensors))

    def _input_gradients(self, ctx: Any, grad: Tensor | None, *_: Any) -> tuple[Any, ...]:
        grads = self.gradients(ctx, grad, ctx.needs_input_grad[: self.arity])
        return *grads, *[None] * (len(self.options) + 2)

    def gradients(self, ctx: Any, grad: Tensor | None, wanted: Sequence[bool]) -> Results:
        # Autograd frees only saved tensors, and a loss that is logged keeps `ctx` alive.
        features, ctx.kept = getattr(ctx, "kept", ()), ()
        if grad is None:
            return [None] * self.arity
        saved, (_, settings, expected, way, has_hooks) = ctx.saved_tensors, ctx.state
        tensors, ready = saved[: self.arity], saved[self.arity :]
        if (wanted := list(wanted)) != settings[-2]:
            # Nested transforms can want a gradient that the forward pass could not foresee.
            foreseen = all(g is not None for g, want in zip(ready, wanted, strict=False) if want)
            settings, ready = [*settings[:-2], wanted, settings[-1]], ready if foreseen else ()
        is_recorded = torch.is_grad_enabled()
        if way and not (ready or is_recorded) and (found := signature((grad, *tensors))):
            plan, dtype = way.plan, self.result_type(tensors[0], settings)
            if found[1:] == way.signature and found[0][:3] == (plan.result, dtype, plan.choice[0]):
                backend_for(settings[-1], *plan.choice)
                grad, *tensors = aliases([grad, *tensors]) if plan.is_long else (grad, *tensors)
                return self.launch_backward(grad, [*tensors, *features], settings)
        by_formula = modes.needs_formula()
        # Assigning to .data, and saved-tensor hooks, change tensors without autograd's noticing.
        if by_formula or is_recorded or not ready:
            require_unchanged(self.names, tensors, expected)
        # Only a hook can reach the gradients that the forward pass saved.
        if ready and has_hooks:
            names = [f"the gradient of {name}" for name in self.names]
            kept = [None if g is None else each for g, each in zip(ready, expected, strict=True)]
            require_unchanged(names, ready, kept)
        require_storage("the incoming gradient", grad)
        if by_formula:
            return self.formula_gradients(grad, *tensors, *settings)
        if is_recorded:
            return _Backward.apply(_Call(self, settings), grad, *tensors, *ready)
        return self.kernel_gradients(grad, tensors, ready, settings)

    def kernel_gradients(
        self, grad: Tensor, tensors: Results, ready: Results, settings: Sequence[Any]
    ) -> Results:
        if not ready:
            is_plain = signature((grad, *tensors))
            return (self.run_backward if is_plain else self.backward_op)(grad, *tensors, *settings)
        grads = [g if want else None for g, want in zip(ready, settings[-2], strict=True)]
        products = iter(_times([g for g in grads if g is not None], grad))
        return tuple([g if g is None else next(products) for g in grads])


def _times(tensors: list[Tensor], number: Tensor) -> Sequence[Tensor]:
    if modes.in_func_transform():
        # Over an empty batch, torch cannot compute with a tensor that has no dimensions.
        return [(t[None] * number[None])[0] for t in tensors]
    if len(tensors) > 1 and type(number) is Tensor and torch._C._has_storage(number):
        # One launch on a GPU, since all are dense and have the number's type and device.
        return torch._foreach_mul(tensors, number)
    return [t * number for t in tensors]


def _pull_back(
    function: Any, inputs: Sequence[Any], wanted: Sequence[bool], cotangents: Results
) -> Gradients:
    """The wanted inputs' gradients of function(*inputs), through outputs that have a cotangent."""
    places = [i for i, want in enumerate(wanted) if want]

    def of_wanted(*values: Tensor) -> list[Tensor]:
        replaced = dict(zip(places, values, strict=True))
        outputs = function(*(replaced.get(i, value) for i, value in enumerate(inputs)))
        return [out for out, c in zip(outputs, cotangents, strict=True) if c is not None]

    with without_autocast(inputs[0].device):
        pull = torch.func.vjp(of_wanted, *(inputs[i] for i in places))[1]
        grads = dict(zip(places, pull([c for c in cotangents if c is not None]), strict=True))
    return [grads.get(i) for i in range(len(wanted))]


class _Call:
    """An operator with its options, `wanted` and back end, as one leaf that torch.func skips."""

    def __init__(self, op: DifferentiableOperator, settings: list[Any]) -> None:
        self.op, self.settings = op, settings


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Any, *tensors: Tensor) -> Tensor:
        """Results after the first go into a list: autograd takes time over each of its outputs."""
        op, way, settings, others = call
        # Hooks are there to save memory, and could not reach what is kept.
        ctx.kept = [[]] if op.keeps and not modes.has_saved_tensor_hooks() else []
        outputs = op.launch(way.plan, [*way.ready(op, tensors), *ctx.kept], settings)
        others += outputs[1 : op.results]
        op.save(ctx, tensors, outputs[op.results :], settings, way.plan.layouts, way)
        return outputs[0]

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return None, *ctx.state[0].gradients(ctx, grads[0], ctx.needs_input_grad[1:])


# Function.apply looks for torch.func's transforms and wrappers, which this route has ruled out.
_apply_eagerly = super(torch.autograd.Function, _Eager).apply


class _Transformable(_Eager):
    generate_vmap_rule = True

    @staticmethod
    def forward(*args: Any) -> Any:
        call, *tensors = args
        return call.op.forward_op(*tensors, *call.settings)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        call, *tensors = inputs
        call.op.setup_context(ctx, [*tensors, *call.settings], output)


class _Backward(torch.autograd.Function):
    """The fused backward pass as a node of the graph. torch.func.grad always builds one."""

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

        def first_order(*args: Any) -> Gradients:
            return ctx.call.op.formula_gradients(*args, *ctx.call.settings)

        return None, *_pull_back(first_order, inputs, wanted, cotangents)
