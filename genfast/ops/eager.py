"""How a plain eager call reaches its kernel, worked out once for each signature."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .operator import Operator, Plan
from .signature import MOST_REMEMBERED, Signature
from .validation import WORKING_TYPES, Shape, aliases

# The arguments for which one number may stand.
MAY_BE_NUMBERS = "scale", "radius_sq"


class Route(NamedTuple):
    plan: Plan
    wanted: list[bool]
    # Whether a user may give such arguments: no None, and no bare table of frequencies.
    is_public: bool
    # The places of the arguments that lack their layout: numbers, one scale, or leading dimensions.
    unshaped: tuple[int, ...]
    # The result's shape, if it takes x's leading dimensions.
    result: Shape | None
    # The shaped tensors' signature while nothing is recorded. None if one must be copied.
    signature: Signature | None
    # Whether only a CPU kernel sees the tensors. Autograd's hooks or a CUDA graph could keep them.
    may_share: bool

    def shaped(self, values: Sequence[Any]) -> list[Any]:
        """Autograd records these steps, so gradients come back in the shapes that were given."""
        tensors, layouts = list(values), self.plan.layouts
        for i in self.unshaped:
            value, layout = tensors[i], layouts[i]
            assert layout is not None
            shape, dtype, device = layout
            is_tensor = isinstance(value, Tensor)
            if not i:
                tensors[i] = value.view(*shape)
            elif self.may_share and (number := value.item() if is_tensor else value):
                tensors[i] = _filled(shape, number, dtype)
            elif is_tensor:
                tensors[i] = torch.expand_copy(value, shape)
            else:
                tensors[i] = torch.full(shape, value, dtype=dtype, device=device)
        return tensors

    def ready(self, op: Operator, tensors: Sequence[Any]) -> Sequence[Any]:
        if self.signature is None:
            return op.ready(self.plan, tensors)
        return aliases(tensors) if self.plan.is_long else tensors


@functools.lru_cache(64)
def _filled(shape: Shape, number: float, dtype: torch.dtype) -> Tensor:
    """Not for zero, since a cache cannot tell it from -0."""
    return torch.full(shape, number, dtype=dtype, device="cpu")


@functools.lru_cache(MOST_REMEMBERED)
def route(op: Operator, given: Signature) -> Route | None:
    """None for arguments that need a cast or are wrong, which the longer ways cast or explain.

    Optional tensors at the end may be left out.
    """
    padded = given + (None,) * (op.arity - len(given))
    x, freq = padded[:2]
    if not (isinstance(x, tuple) and isinstance(freq, tuple) and x[0] and x[1] in WORKING_TYPES):
        return None
    (*leading, dims), dtype, device, is_contiguous, _ = x
    if len(leading) != 1 and not (is_contiguous and (op.rowwise or op.precomputes)):
        return None
    shapes = [each[0] if isinstance(each, tuple) else each and () for each in padded]
    wanted = [isinstance(each, tuple) and each[4] for each in padded]
    try:
        plan = op.plan([(math.prod(leading), dims), *shapes[1:]], dtype, device, wanted)
    except (RuntimeError, TypeError):
        return None
    unshaped, signature, needs_copy = [], [], False
    for i, (name, found, layout) in enumerate(zip(op.names, padded, plan.layouts, strict=True)):
        contiguous = True
        if found is None or layout is None:
            if found is not layout:
                return None
        elif found is float:
            if name not in MAY_BE_NUMBERS:
                return None
            unshaped.append(i)
        elif found[:3] == layout:
            contiguous = found[3]
        elif found[1:3] == layout[1:] and (not i or (name == "scale" and found[0] in ((), (1,)))):
            unshaped.append(i)
        else:
            return None
        needs_copy |= not contiguous and name != op.any_strides
        signature.append(layout and (*layout, contiguous, False))
    is_public = None not in given and len(freq[0]) == 2
    result = (*leading, *plan.result[1:]) if op.rowwise and len(leading) != 1 else None
    ready = None if needs_copy else tuple(signature)
    may_share = device.type == "cpu" and not any(wanted)
    return Route(plan, wanted, is_public, tuple(unshaped), result, ready, may_share)
