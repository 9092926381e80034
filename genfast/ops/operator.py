"""The way from a public function to a back end.

A call has its types promoted and its shapes checked, and then runs in one of three ways:

- A plain eager call goes straight to the kernel, under an autograd Function if it needs a gradient.
  Checking takes several times as long as a kernel does for a few rows, so the outcome is remembered
  for each signature, as a Plan.
- A call that is compiled, exported, transformed or watched goes through the operator's custom op.
- Where torch cannot use a hand-written derivative, or the program must run without genfast, the
  operator's formula in plain PyTorch takes the kernel's place.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from genfast._utils.fork import prepare_threads
from genfast._utils.precision import HALVES
from genfast._utils.tensors import require_storage
from genfast.backends import BACKENDS, choose, mixed
from genfast.backends.cpu import CPU
from genfast.backends.formula import FORMULA
from genfast.backends.protocol import Backend, empty_gradients

from . import modes
from .library import define, map_over_batch
from .promotion import MAY_BE_NUMBERS, autocast_type, rounded
from .shapes import Shape, Shapes, Step, shaped, shapes_of, steps_for, unfolded
from .validation import (
    LONG,
    WORKING_TYPES,
    Layout,
    aliases,
    kernel_ready,
    layouts,
    require_backend,
    require_room,
    signature,
)

Results = Sequence[Tensor | None]
# A call's options, then `wanted` if the operator takes it, and then the back end's name.
Settings = Sequence[Any]

_MOST_PLANS = 1024


class Argument(NamedTuple):
    """One of an operator's tensors."""

    name: str
    meaning: str = ""  # of its shape, for error messages
    is_optional: bool = False
    is_per_row: bool = False  # whether its shape starts with the leading dimensions of x
    schema_name: str = ""  # if that is not the name that users know
    dims: int = 2  # of one group's, where the operator takes groups


@dataclass(slots=True)
class Plan:
    """What the checks of a call have found."""

    shapes: Shapes
    layouts: Sequence[Layout | None]  # of the tensors, as the kernel takes them
    choice: tuple[torch.device, torch.dtype, int, str]  # what a back end may refuse
    is_long: bool
    # The rest is for eager calls.
    steps: Sequence[Step] = ()
    wanted: Sequence[bool] = ()
    # Whether the shaped tensors need no copy, and no further check.
    is_ready: bool = False
    # Whether only a CPU kernel sees the tensors. Autograd's hooks or a CUDA graph could keep them.
    may_share: bool = False
    # What has passed the checks of the backward pass.
    passed: set[object] = field(default_factory=set)


class Operator(ABC):
    """Exported programs hold an operator's name and schema, so those never change."""

    name: str
    arguments: tuple[Argument, ...]  # x comes first
    options: tuple[str, ...] = ()  # as in a schema
    results = 1  # only the first is differentiable
    # Whether row i of the result depends on row i of x alone.
    rowwise = False
    # Whether its tensors have groups, as backends/protocol.py describes them.
    takes_groups = False
    # Whether the kernel is told which gradients will be wanted.
    takes_wanted = True
    # Whether its one option is the result's type, to which the kernel rounds.
    takes_dtype = False
    # Whether x may have a narrower type than the other tensors.
    takes_narrow_x = False
    # Whether the kernel appends the gradients of its scalar result, which come almost for free.
    precomputes = False
    # A tensor that is taken with whatever strides it has. Its gradient may have them too.
    any_strides = ""
    # Whether its products may be in half precision, under autocast or for such arguments.
    mixes_precision = False
    # Whether its result then has autocast's type, as that of torch's matrix product does.
    follows_autocast = False
    # Whether an eager call gets a dictionary as its last argument, in which the forward pass can
    # leave scratch for one backward pass.
    keeps = False

    def __init__(self) -> None:
        self.arity = len(self.arguments)
        self.names = tuple(each.name for each in self.arguments)
        # By signature, without and with `for_kernel`.
        self._plans: tuple[dict[bytes, Plan | None], ...] = {}, {}
        self.register()

    def register(self) -> None:
        """Defines the custom op."""
        tensors = [
            f"{'Tensor?' if each.is_optional else 'Tensor'} {each.schema_name or each.name}"
            for each in self.arguments
        ]
        settings = self._settings(self.options, "bool[] wanted", "str backend")
        self.schema = ", ".join(tensors + settings)
        outputs = self.results + (self.arity if self.precomputes else 0)
        self.forward_op = define(self.name, self.schema, outputs, self._run, self._fake, self._vmap)
        torch.library.register_autograd(
            self.forward_op, self._input_gradients, setup_context=self.setup_context
        )

    @abstractmethod
    def promote(self, values: Sequence[Any]) -> tuple[list[Any], torch.dtype | None, bool]:
        """The arguments in the working precision, any type to round the result to, and
        `for_kernel` for `shapes`."""

    @abstractmethod
    def shapes(self, given: Sequence[Any], for_kernel: bool) -> Shapes:
        """The one check of shapes, which raises a ValueError that names the argument.

        `for_kernel` also admits the forms that users may not give, such as a bare Hadamard table.
        """

    @abstractmethod
    def kernel(
        self, shapes: Shapes, tensors: Sequence[Any], settings: Settings, *kept: Any
    ) -> Results:
        """Calls the back end, with tensors that are ready."""

    @abstractmethod
    def formula(self, backend: Backend, *args: Any) -> Sequence[Tensor]:
        """The results, in a way that torch can differentiate."""

    @abstractmethod
    def save(
        self,
        ctx: Any,
        tensors: Results,
        precomputed: Results,
        settings: Settings,
        plan: Plan | None,
    ) -> None:
        """Keeps what `gradients` needs. Only an eager call has a plan."""

    @abstractmethod
    def gradients(self, ctx: Any, grad: Any, wanted: Sequence[bool]) -> Results: ...

    def result_layout(
        self, shapes: Shapes, x: Tensor, settings: Settings
    ) -> tuple[Shape, torch.dtype]:
        return shapes.result, settings[0] if self.takes_dtype else x.dtype

    def __call__(self, *args: Any, promoted_from: torch.dtype | None = None) -> Any:
        """The result, or several, for a user's arguments followed by the options.

        A caller that has promoted the arguments gives their type, and rounds the result itself.
        """
        values: Sequence[Any] = args[: self.arity]
        # The fast exit: an eager call that needs no cast skips the checks that one like it passed.
        plan = self._eager_plan(values, False)
        dtype = half = None
        if plan is None:
            values, dtype, for_kernel = self.promote(values)
            plan = self._eager_plan(values, for_kernel)
        if self.mixes_precision and (dtype or promoted_from or modes.in_autocast()):
            x = values[0]
            product = autocast_type(promoted_from or dtype or x.dtype, x.device)
            half = product if product in HALVES else None
            dtype = None if promoted_from else product if self.follows_autocast else dtype
        options = (dtype or values[0].dtype,) if self.takes_dtype else args[self.arity :]
        if plan is None:
            shapes = self.shapes(shapes_of(values), for_kernel)
            results = self._call_traced(shapes, values, options, half)
        else:
            shapes, backend = plan.shapes, choose(*plan.choice)
            backend = mixed(backend, half) if half else backend
            results = self._call_eagerly(plan, values, options, backend)
        if dtype is not None:
            results = [rounded(each, dtype) for each in results[: self.results]]
        if self.results > 1:
            return tuple(results[: self.results])
        return results[0] if shapes.leading is None else unfolded(results[0], shapes)

    def _call_eagerly(
        self, plan: Plan, values: Sequence[Any], options: Sequence[Any], backend: str
    ) -> Any:
        settings = self._settings(options, plan.wanted, backend)
        tensors = shaped(values, plan.steps, True, plan.may_share) if plan.steps else values
        if True not in plan.wanted:
            return self.launch(plan, tensors, settings)
        others: list[Tensor] = []
        return [_apply_eagerly((self, plan, settings, others), *tensors), *others]

    def _eager_plan(self, values: Sequence[Any], for_kernel: bool) -> Plan | None:
        """None unless the call is plain and eager, and its types need no promoting."""
        if (given := signature(values)) is None:
            return None
        plans = self._plans[for_kernel]
        try:
            return plans[given]
        except KeyError:
            pass
        plan = self._checked(values, for_kernel)
        if signature(values) != given:  # Another thread has changed a tensor.
            return None
        if len(plans) >= _MOST_PLANS:
            plans.clear()
        plans[given] = plan
        return plan

    def _checked(self, values: Sequence[Any], for_kernel: bool) -> Plan | None:
        prepare_threads()
        are_numbers = [not (v is None or isinstance(v, Tensor)) for v in values]
        for each, value, is_number in zip(self.arguments, values, are_numbers, strict=True):
            if (value is None and not each.is_optional) or (
                is_number and each.name not in MAY_BE_NUMBERS
            ):
                return None
        x, *others = (v for v in values if isinstance(v, Tensor))
        working, device = others[0].dtype, CPU if x.is_cpu else x.device
        is_narrow = self.takes_narrow_x and x.dtype in (*HALVES, torch.float32)
        if working not in WORKING_TYPES or not (x.dtype == working or is_narrow):
            return None
        if any((t.dtype, t.device) != (working, device) for t in others):
            return None
        given, recording = shapes_of(values), torch.is_grad_enabled()
        plan = self.plan(self.shapes(given, for_kernel), (x.dtype, working), device)
        plan.steps = steps_for(given, are_numbers, plan.shapes)
        plan.wanted = [recording and isinstance(v, Tensor) and v.requires_grad for v in values]
        plan.is_ready = self.are_contiguous(values)
        plan.may_share = device is CPU and not any(plan.wanted)
        return plan

    def are_contiguous(self, values: Sequence[Any]) -> bool:
        """As far as the kernel needs that."""
        pairs = zip(self.names, values, strict=True)
        needed = (v for name, v in pairs if isinstance(v, Tensor) and name != self.any_strides)
        return all(t.is_contiguous() for t in needed)

    def _call_traced(
        self, shapes: Shapes, values: Sequence[Any], options: Sequence[Any], half: Any
    ) -> Any:
        are_numbers = [not (v is None or isinstance(v, Tensor)) for v in values]
        steps = steps_for(shapes_of(values), are_numbers, shapes)
        for step in steps:
            if step.fill is None:
                require_storage(self.names[step.place], values[step.place])
        tensors = shaped(values, steps)
        if modes.needs_standard_operators():
            return self.formula(FORMULA, *tensors, *options)
        x = tensors[0]
        backend = choose(x.device, tensors[1].dtype, x.shape[-1], shapes.kind)
        if modes.needs_formula():
            return self.formula(BACKENDS["reference"], *tensors, *options)
        return self.recorded(tensors, options, mixed(backend, half) if half else backend)

    def recorded(self, tensors: Sequence[Any], options: Sequence[Any], backend: str) -> Any:
        """The results on the named back end, for tensors that have the kernel's shapes."""
        if (plan := self._eager_plan(tensors, True)) is not None:
            require_backend(backend, *plan.choice)
            return self._call_eagerly(plan, tensors, options, backend)
        recording = torch.is_grad_enabled()
        wanted = [recording and t is not None and t.requires_grad for t in tensors]
        settings = self._settings(options, wanted, backend)
        if modes.in_func_transform():
            outputs: Any = _Transformable.apply(Call(self, settings), *tensors)
        else:
            outputs = self.forward_op(*tensors, *settings)
        return [outputs] if isinstance(outputs, Tensor) else outputs

    def _settings(self, options: Sequence[Any], wanted: Any, backend: Any) -> list[Any]:
        return [*options, wanted, backend] if self.takes_wanted else [*options, backend]

    def plan(self, shapes: Shapes, types: Sequence[torch.dtype], device: torch.device) -> Plan:
        """`types` are those of x and of the tensor after it."""
        x, working = types[0], types[1] if self.takes_narrow_x else types[0]
        if not (x.is_floating_point and x.itemsize <= working.itemsize):
            x = working
        expected = [
            None if shape is None else (shape, working if place else x, device)
            for place, shape in enumerate(shapes.kernel)
        ]
        choice = device, working, (shapes.kernel[0] or ())[-1], shapes.kind
        return Plan(shapes, expected, choice, max(shapes.work, math.prod(shapes.result)) > LONG)

    def ready(self, plan: Plan, tensors: Sequence[Any]) -> Sequence[Any]:
        """The tensors as a kernel may be given them."""
        if not plan.is_ready:
            tensors = kernel_ready(self.names, tensors, plan.layouts, self.any_strides)
        return aliases(tensors) if plan.is_long else tensors

    def launch(self, plan: Plan, tensors: Sequence[Any], settings: Settings, *kept: Any) -> Any:
        if not plan.is_ready or plan.is_long:
            tensors = self.ready(plan, tensors)
        if plan.is_long:
            require_room(*self.result_layout(plan.shapes, tensors[0], settings), plan.choice[0])
        results: Any = self.kernel(plan.shapes, tensors, settings, *kept)
        # Autograd would forbid the caller to change a view in place.
        return [results[0].detach(), *results[1:]] if modes.is_view(results[0]) else results

    def plan_traced(self, args: Sequence[Any]) -> tuple[Plan, Sequence[Any], Settings]:
        """For a custom op's arguments, which a compiled or exported program has not checked."""
        tensors, settings = args[: self.arity], args[self.arity :]
        try:
            shapes = self.shapes(shapes_of(tensors), True)
        except ValueError as error:
            raise RuntimeError(f"{error}. Was a tensor resized since it was traced?") from None
        plan = self.plan(shapes, (tensors[0].dtype, tensors[1].dtype), tensors[0].device)
        require_backend(settings[-1], *plan.choice)
        return plan, tensors, settings

    def _run(self, *args: Any) -> Any:
        return _as_returned(self.launch(*self.plan_traced(args)))

    def _fake(self, *args: Any) -> Any:
        tensors, settings, x = args[: self.arity], args[self.arity :], args[0]
        shape, dtype = self.result_layout(self.shapes(shapes_of(tensors), True), x, settings)
        results = [x.new_empty(shape, dtype=dtype) for _ in range(self.results)]
        grads = empty_gradients(tensors, settings[-2]) if self.precomputes else []
        return _as_returned([*results, *grads])

    def batched(self, size: int, in_dims: Sequence[Any], args: Sequence[Any]) -> Any:
        """vmap's rule for the forward pass, unless the examples can be further rows."""
        return map_over_batch(self.forward_op, size, in_dims, args)

    def _vmap(self, info: Any, in_dims: Sequence[Any], x: Tensor, *args: Any) -> Any:
        others = in_dims[1 : self.arity]
        if self.rowwise and not self.takes_groups and all(dim is None for dim in others):
            at = x.ndim - 3  # The examples become further rows.
            x = x.movedim(in_dims[0], at)
            result = self.forward_op(x.flatten(at, at + 1), *args)
            return result.unflatten(at, x.shape[at : at + 2]), at
        return self.batched(info.batch_size, in_dims, (x, *args))

    def setup_context(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        others = () if isinstance(output, Tensor) else output[1:]
        ctx.mark_non_differentiable(*[t for t in others if t is not None])
        tensors, settings = inputs[: self.arity], inputs[self.arity :]
        ctx.op, ctx.layouts = self, layouts(tensors)
        self.save(ctx, tensors, others[self.results - 1 :], settings, None)

    def _input_gradients(self, ctx: Any, grad: Tensor | None, *_: Any) -> tuple[Any, ...]:
        grads = self.gradients(ctx, grad, ctx.needs_input_grad[: self.arity])
        return *grads, *self._settings([None] * len(self.options), None, None)


def _as_returned(results: Results) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


class Call:
    """An operator with its settings, as one leaf that torch.func does not look into."""

    def __init__(self, op: Any, settings: Settings) -> None:
        self.op, self.settings = op, settings


class _Eager(torch.autograd.Function):
    """A custom op's own autograd would cost more than a small kernel does."""

    @staticmethod
    def forward(ctx: Any, call: Any, *tensors: Tensor) -> Tensor:
        """Results after the first go into a list: autograd takes time over each of its outputs."""
        op, plan, settings, others = call
        # Hooks are there to save memory, and could not reach what is kept.
        ctx.kept = [{}] if op.keeps and not modes.has_saved_tensor_hooks() else []
        outputs = op.launch(plan, tensors, settings, *ctx.kept)
        others += outputs[1 : op.results]
        ctx.op, ctx.layouts = op, plan.layouts
        op.save(ctx, tensors, outputs[op.results :], settings, plan)
        return outputs[0]

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return None, *ctx.op.gradients(ctx, grads[0], ctx.needs_input_grad[1:])


# Function.apply looks for torch.func's transforms and wrappers, which an eager plan has ruled out.
_apply_eagerly = super(torch.autograd.Function, _Eager).apply


class _Transformable(_Eager):
    """torch.func takes no custom op's autograd, and needs a Function with `setup_context`."""

    generate_vmap_rule = True

    @staticmethod
    def forward(*args: Any) -> Any:
        call, *tensors = args
        return call.op.forward_op(*tensors, *call.settings)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        call, *tensors = inputs
        call.op.setup_context(ctx, [*tensors, *call.settings], output)
