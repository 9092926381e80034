"""Registers an operation's forward and backward kernels with torch's dispatcher.

That makes them visible to torch.compile, fake tensors, vmap and the profiler. Both custom ops take
the operation's tensors, then its options, then `wanted` and the back end's name; the backward one
takes the incoming gradient first.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from genfast.backends import BACKENDS
from genfast.backends.protocol import Gradients, Projection, empty_gradients

Results = Sequence[Tensor | None]

_library = torch.library.Library("genfast", "DEF")


class Operator:
    """Subclasses give the maths. Exported programs hold their names and schemas, so those stay.

    `forward` takes the back end, the Projection and `wanted`; then the further tensors and the
    options. `backward` takes the incoming gradient after `wanted`. `empty_result` takes the
    Projection, the further tensors and the options.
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
    empty_result: Callable[..., Tensor]

    def __init__(self) -> None:
        self.arity = 3 + len(self.tensors)
        own = ", ".join([*self.tensors, *self.options])
        arguments = f"Tensor x, Tensor freq, Tensor scale, {own}, bool[] wanted, str backend"
        outputs = self.results + self.arity * self.precomputes
        forward = self.run_forward, self._fake_forward, self._vmap_forward
        backward = self._backward, self._fake_backward, self._vmap_backward
        self.forward_op = define(self.name, arguments, outputs, *forward)
        arguments = f"Tensor grad, {arguments}"
        self.backward_op = define(f"{self.name}_backward", arguments, self.arity, *backward)

    def _contiguous(self, args: Sequence[Any]) -> tuple[Projection, list[Any]]:
        tensors: list[Any] = [t if t is None else t.contiguous() for t in args[: self.arity]]
        return Projection(*tensors[:3]), [*tensors[3:], *args[self.arity : -2]]

    def run_forward(self, *args: Any) -> Any:
        p, rest = self._contiguous(args)
        return _as_returned(self.forward(BACKENDS[args[-1]], p, args[-2], *rest))

    def _backward(self, grad: Tensor, *args: Any) -> Any:
        p, rest = self._contiguous(args)
        return tuple(self.backward(BACKENDS[args[-1]], p, args[-2], grad, *rest))

    def _fake_forward(self, *args: Any) -> Any:
        p, rest = self._contiguous(args)
        results = [self.empty_result(p, *rest) for _ in range(self.results)]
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
    calls = [
        op(*(arg.select(dim, i) if isinstance(dim, int) else arg for arg, dim in pairs))
        for i in range(size)
    ]
    if isinstance(calls[0], Tensor):
        return torch.stack(calls), 0
    stacked = [None if ts[0] is None else torch.stack(ts) for ts in zip(*calls, strict=True)]
    return tuple(stacked), tuple(None if t is None else 0 for t in stacked)
