"""Registers custom ops, which torch.compile, torch.export, vmap and the profiler can see."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_library = torch.library.Library("genfast", "DEF")


def define(name: str, arguments: str, outputs: int, kernel: Any, fake: Any, vmap: Any) -> Any:
    # A gradient that is not wanted is None, yet no result is declared `Tensor?`: torch would then
    # refuse the op under `is_grads_batched`, and so in vectorised Jacobians and Hessians.
    returns = "Tensor" if outputs == 1 else f"({', '.join(['Tensor'] * outputs)})"
    _library.define(f"{name}({arguments}) -> {returns}", tags=[torch.Tag.pt2_compliant_tag])
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"genfast::{name}", fake, lib=_library)
    torch.library.register_vmap(f"genfast::{name}", vmap, lib=_library)
    return getattr(torch.ops.genfast, name).default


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
