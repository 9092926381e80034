"""Registers an operation's forward and backward kernels with torch's dispatcher.

That makes them visible to torch.compile, fake tensors, vmap and the profiler. Both custom ops take
the operation's tensors, then its options, then `wanted` and the back end's name; the backward one
takes the incoming gradient first.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from genfast.backends import BACKENDS
from genfast.backends.protocol import Gradients, Projection, Wanted, empty_gradients
from genfast.frequencies import kind_of

from .validation import (
    LONG,
    Layout,
    Shape,
    backend_for,
    kernel_ready,
    require_room,
    require_unchanged,
)

Results = Sequence[Tensor | None]
Shapes = Sequence[Shape | None]
Kept = list[Tensor] | None


class Plan(NamedTuple):
    """What an operator's kernels need, for some sizes."""

    layouts: Sequence[Layout | None]  # of its tensors
    result: Shape
    choice: tuple[torch.device, torch.dtype, int, str]  # what a back end may refuse
    is_long: bool


_library = torch.library.Library("genfast", "DEF")


class Operator:
    """Subclasses give the maths. Exported programs hold their names and schemas, so those stay.

    `forward` takes the back end, the Projection and `wanted`; then the further tensors and the
    options. `backward` takes the incoming gradient after `wanted`. `shapes` takes N, D and the
    further tensors' shapes. It gives the shapes that those must have, and then the result's.
    """

    name: str
    tensors: tuple[str, ...]  # as in a schema
    options: tuple[str, ...] = ()
    results = 1  # only the first is differentiable
    # Whether row i of the result depends on row i of x alone.
    rowwise = False
    # Whether `forward` appends the gradients of its scalar result, which come almost for free.
    precomputes = False
    # A tensor that is taken with whatever strides it has. Its gradient may have them too.
    any_strides = ""
    # Whether `forward` and `backward` may get a list after their tensors, in which an eager
    # forward pass can leave scratch for one backward pass. It is for operators without options.
    keeps = False

    forward: Callable[..., Results]
    backward: Callable[..., Gradients]
    shapes: Callable[..., Sequence[Any]]

    def __init__(self) -> None:
        self.arity = 3 + len(self.tensors)
        self.names = "x", "freq", "scale", *(tensor.split()[1] for tensor in self.tensors)
        own = ", ".join([*self.tensors, *self.options])
        arguments = f"Tensor x, Tensor freq, Tensor scale, {own}, bool[] wanted, str backend"
        outputs = self.results + self.arity * self.precomputes
        forward = self.run_forward, self._fake_forward, self._vmap_forward
        backward = self.run_backward, self._fake_backward, self._vmap_backward
        self.forward_op = define(self.name, arguments, outputs, *forward)
        arguments = f"Tensor grad, {arguments}"
        self.backward_op = define(f"{self.name}_backward", arguments, self.arity, *backward)

    def result_type(self, x: Tensor, settings: Sequence[Any]) -> torch.dtype:
        return x.dtype

    def plan(
        self, shapes: Sequence[Any], dtype: torch.dtype, device: torch.device, wanted: Wanted
    ) -> Plan:
        """For tensors that claim these shapes. Whether they all agree is checked later."""
        size, stored = shapes[:2]
        if len(size) != 2 or not stored or len(wanted) != self.arity:
            raise RuntimeError(f"{self.name} was given arguments of the wrong form")
        rows, dims = size
        kind = kind_of(len(stored))
        count = kind.count_of(stored[0], dims)
        *own, result = self.shapes(rows, count, *shapes[3:])
        if count < 1 or not dims or 0 in result[1:] or (wanted[1] and not kind.is_learnable):
            raise RuntimeError(f"{self.name} has no kernel for these shapes and gradients")
        needed = size, kind.stored_shape(count, dims), (dims,), *own
        layouts = [None if shape is None else (shape, dtype, device) for shape in needed]
        is_long = max(rows * count * dims, math.prod(result)) > LONG
        return Plan(layouts, result, (device, dtype, dims, kind.kind), is_long)

    def ready(self, plan: Plan, tensors: Results) -> list[Any]:
        return kernel_ready(self.names, tensors, plan.layouts, plan.is_long, self.any_strides)

    def launch(self, plan: Plan, tensors: Sequence[Any], settings: Sequence[Any]) -> Results:
        """For tensors that are ready. `settings` are the options, `wanted` and the back end."""
        if plan.is_long:
            require_room(plan.result, self.result_type(tensors[0], settings), plan.choice[0])
        p, backend = Projection(*tensors[:3]), BACKENDS[settings[-1]]
        results: Any = self.forward(backend, p, settings[-2], *tensors[3:], *settings[:-2])
        # Autograd would forbid the caller to change a view in place.
        return [results[0].detach(), *results[1:]] if results[0]._is_view() else results

    def launch_backward(
        self, grad: Tensor, tensors: Sequence[Any], settings: Sequence[Any]
    ) -> Gradients:
        p, backend = Projection(*tensors[:3]), BACKENDS[settings[-1]]
        return self.backward(backend, p, settings[-2], grad, *tensors[3:], *settings[:-2])

    def _validated(self, args: Sequence[Any]) -> tuple[Plan, list[Any], Sequence[Any]]:
        tensors, settings, x = args[: self.arity], args[self.arity :], args[0]
        plan = self.plan(shapes_of(tensors), x.dtype, x.device, settings[-2])
        backend_for(settings[-1], *plan.choice)
        return plan, self.ready(plan, tensors), settings

    def run_forward(self, *args: Any) -> Any:
        return _as_returned(self.launch(*self._validated(args)))

    def run_backward(self, grad: Tensor, *args: Any) -> Any:
        plan, tensors, settings = self._validated(args)
        # Not made contiguous here, since it can be an expanded N × 2D matrix.
        layout = plan.result, self.result_type(tensors[0], settings), plan.choice[0]
        require_unchanged(["the incoming gradient"], [grad], [layout])
        grads = self.launch_backward(grad.detach(), tensors, settings)
        # A compiler counts on the strides of the fake gradients.
        return tuple(g if g is None else g.contiguous() for g in grads)

    def _fake_forward(self, *args: Any) -> Any:
        p = Projection(*args[:3])
        shape = self.shapes(p.x.shape[0], p.frequencies, *shapes_of(args[3 : self.arity]))[-1]
        dtype = self.result_type(p.x, args[self.arity :])
        results = [p.x.new_empty(shape, dtype=dtype) for _ in range(self.results)]
        grads = empty_gradients(args[: self.arity], args[-2]) if self.precomputes else []
        return _as_returned([*results, *grads])

    def _fake_backward(self, grad: Tensor, *args: Any) -> Any:
        return tuple(empty_gradients(args[: self.arity], args[-2]))

    def _vmap_forward(self, info: Any, in_dims: Sequence[Any], x: Tensor, *args: Any) -> Any:
        if self.rowwise and all(dim is None for dim in in_dims[1 : self.arity]):
            x = x.movedim(in_dims[0], 0)
            return self.forward_op(x.flatten(0, 1), *args).unflatten(0, x.shape[:2]), 0
        return map_over_batch(self.forward_op, info.batch_size, in_dims, (x, *args))

    def _vmap_backward(self, info: Any, in_dims: Sequence[Any], *args: Any) -> Any:
        return map_over_batch(self.backward_op, info.batch_size, in_dims, args)


def define(name: str, arguments: str, outputs: int, kernel: Any, fake: Any, vmap: Any) -> Any:
    # A gradient that is not wanted is None, yet no result is declared `Tensor?`: torch would then
    # refuse the op under `is_grads_batched`, and so in vectorised Jacobians and Hessians.
    returns = "Tensor" if outputs == 1 else f"({', '.join(['Tensor'] * outputs)})"
    _library.define(f"{name}({arguments}) -> {returns}", tags=[torch.Tag.pt2_compliant_tag])
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"genfast::{name}", fake, lib=_library)
    torch.library.register_vmap(f"genfast::{name}", vmap, lib=_library)
    return getattr(torch.ops.genfast, name).default


def shapes_of(tensors: Results) -> list[Shape | None]:
    return [t if t is None else t.shape for t in tensors]


def _as_returned(results: Results) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def map_over_batch(op: Any, size: int, in_dims: Sequence[Any], args: Sequence[Any]) -> Any:
    pairs = list(zip(args, in_dims, strict=True))

    def call(i: int) -> Any:
        # An empty batch takes its results' shapes from one example of zeros.
        pick = (lambda arg, dim: arg.select(dim, i)) if size else torch.sum
        return op(*(pick(arg, dim) if isinstance(dim, int) else arg for arg, dim in pairs))

    calls = [call(i) for i in range(max(size, 1))]
    if isinstance(calls[0], Tensor):
        return torch.stack(calls)[:size], 0
    stacked = [None if ts[0] is None else torch.stack(ts)[:size] for ts in zip(*calls, strict=True)]
    return tuple(stacked), tuple(None if t is None else 0 for t in stacked)
