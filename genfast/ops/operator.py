"""Registers an operation's forward and backward kernels with torch's dispatcher.

That makes them visible to torch.compile, fake tensors, vmap and the profiler. Both custom ops take
the operation's tensors, then its options, then `wanted` and the back end's name; the backward one
takes the incoming gradient first.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from genfast.backends.protocol import Backend, Gradients, Projection, empty_gradients
from genfast.frequencies import from_stored

from .validation import Shape, backend_for, require_layout, require_room

Results = Sequence[Tensor | None]
Shapes = Sequence[Shape | None]

_library = torch.library.Library("genfast", "DEF")


class Operator:
    """Subclasses give the maths. Exported programs hold their names and schemas, so those stay.

    `forward` takes the back end, the Projection and `wanted`; then the further tensors and the
    options. `backward` takes the incoming gradient after `wanted`. `shapes` takes N, D and the
    further tensors. It gives the shapes that those must have, and then the result's.
    """

    name: str
    tensors: tuple[str, ...]  # as in a schema
    options: tuple[str, ...] = ()
    results = 1  # only the first is differentiable
    # Whether row i of the result depends on row i of x alone.
    rowwise = False
    # Whether `forward` appends the gradients of its scalar result, which come almost for free.
    precomputes = False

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
        backward = self._backward, self._fake_backward, self._vmap_backward
        self.forward_op = define(self.name, arguments, outputs, *forward)
        arguments = f"Tensor grad, {arguments}"
        self.backward_op = define(f"{self.name}_backward", arguments, self.arity, *backward)

    def result_type(self, x: Tensor, options: Sequence[Any]) -> torch.dtype:
        return x.dtype

    def _validated(self, args: Sequence[Any]) -> tuple[Backend, Projection, list[Any], Shape]:
        """The back end, the Projection, the further arguments and the result's shape."""
        tensors, wanted, x = args[: self.arity], args[-2], args[0]
        if x.ndim != 2 or not args[1].ndim or len(wanted) != self.arity:
            raise RuntimeError(f"{self.name} was given arguments of the wrong form")
        rows, dims = x.shape
        matrix = from_stored(args[1], dims)
        *own, result = self.shapes(rows, matrix.count, *tensors[3:])
        if min((matrix.count, dims, *result[1:])) < 1 or (wanted[1] and not matrix.is_learnable):
            raise RuntimeError(f"{self.name} has no kernel for these shapes and gradients")
        shapes = (rows, dims), matrix.stored_shape(), (dims,), *own
        require_layout(self.names, tensors, shapes, dtype := x.dtype, device := x.device)
        backend = backend_for(args[-1], device, dtype, dims, matrix.kind)
        ready: list[Any] = [t if t is None else t.contiguous() for t in tensors]
        return backend, Projection(*ready[:3]), [*ready[3:], *args[self.arity : -2]], result

    def run_forward(self, *args: Any) -> Any:
        backend, p, rest, result = self._validated(args)
        if result:
            require_room(result, self.result_type(p.x, args[self.arity : -2]), p.x.device)
        return _as_returned(self.forward(backend, p, args[-2], *rest))

    def _backward(self, grad: Tensor, *args: Any) -> Any:
        backend, p, rest, result = self._validated(args)
        dtype = self.result_type(p.x, args[self.arity : -2])
        require_layout(["the incoming gradient"], [grad], [result], dtype, p.x.device)
        return tuple(self.backward(backend, p, args[-2], grad, *rest))

    def _fake_forward(self, *args: Any) -> Any:
        p = Projection(*args[:3])
        shape = self.shapes(p.x.shape[0], p.frequencies, *args[3 : self.arity])[-1]
        dtype = self.result_type(p.x, args[self.arity : -2])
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
    returns = "Tensor" if outputs == 1 else f"({', '.join(['Tensor'] * outputs)})"
    _library.define(f"{name}({arguments}) -> {returns}", tags=[torch.Tag.pt2_compliant_tag])
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"genfast::{name}", fake, lib=_library)
    torch.library.register_vmap(f"genfast::{name}", vmap, lib=_library)
    return getattr(torch.ops.genfast, name).default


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
