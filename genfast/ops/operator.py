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

from .validation import Shape, backend_for, kernel_ready, require_room, require_unchanged

Results = Sequence[Tensor | None]
Shapes = Sequence[Shape | None]
# The tensors' shapes, and the type and the device that they share.
Signature = tuple[Shapes, torch.dtype, torch.device]
# The back end, the Projection, the further arguments, the result's shape, and what was checked.
Launch = tuple[Backend, Projection, list[Any], Shape, Signature]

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
        backward = self.run_backward, self._fake_backward, self._vmap_backward
        self.forward_op = define(self.name, arguments, outputs, *forward)
        arguments = f"Tensor grad, {arguments}"
        self.backward_op = define(f"{self.name}_backward", arguments, self.arity, *backward)

    def result_type(self, x: Tensor, settings: Sequence[Any]) -> torch.dtype:
        return x.dtype

    def validated(self, tensors: Sequence[Any], settings: Sequence[Any]) -> Launch:
        """`settings` are the options, `wanted` and the back end's name."""
        x, freq, wanted = tensors[0], tensors[1], settings[-2]
        if len(size := x.shape) != 2 or not freq.ndim or len(wanted) != self.arity:
            raise RuntimeError(f"{self.name} was given arguments of the wrong form")
        matrix = from_stored(freq, dims := size[1])
        *own, result = self.shapes(size[0], matrix.count, *tensors[3:])
        if (
            matrix.count < 1
            or not dims
            or 0 in result[1:]
            or (wanted[1] and not matrix.is_learnable)
        ):
            raise RuntimeError(f"{self.name} has no kernel for these shapes and gradients")
        shapes, dtype, device = (size, matrix.stored_shape(), (dims,), *own), x.dtype, x.device
        backend = backend_for(settings[-1], device, dtype, dims, matrix.kind)
        work = size[0] * matrix.count * dims
        x, freq, scale, *rest = kernel_ready(self.names, tensors, shapes, dtype, device, work)
        rest += settings[:-2]
        return backend, Projection(x, freq, scale), rest, result, (shapes, dtype, device)

    def launch_forward(self, launch: Launch, settings: Sequence[Any]) -> Results:
        backend, p, rest, result, (_, _, device) = launch
        if result:
            require_room(result, self.result_type(p.x, settings), device)
        return self.forward(backend, p, settings[-2], *rest)

    def run_forward(self, *args: Any) -> Any:
        tensors, settings = args[: self.arity], args[self.arity :]
        return _as_returned(self.launch_forward(self.validated(tensors, settings), settings))

    def run_backward(self, grad: Tensor, *args: Any) -> Any:
        tensors, settings = args[: self.arity], args[self.arity :]
        backend, p, rest, result, (_, _, device) = self.validated(tensors, settings)
        # Not made contiguous here, since it can be an expanded N × 2D matrix.
        dtype = self.result_type(p.x, settings)
        require_unchanged(["the incoming gradient"], [grad], [(result, dtype, device)])
        return tuple(self.backward(backend, p, settings[-2], grad.detach(), *rest))

    def _fake_forward(self, *args: Any) -> Any:
        p = Projection(*args[:3])
        shape = self.shapes(p.x.shape[0], p.frequencies, *args[3 : self.arity])[-1]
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
