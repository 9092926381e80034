"""Features followed by a linear map, for FourierLinear."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from genfast._utils.matmul import allows_bfloat16
from genfast._utils.tensors import without_autocast
from genfast.backends import BACKENDS, blocks, choose
from genfast.backends.protocol import Projection
from genfast.ops.eager import Route, route
from genfast.ops.signature import MOST_REMEMBERED, Signature, signature

from ._features import FEATURES


def in_one_block(*values: Any) -> Tensor | None:
    """linear(features, weight, bias), for x, freq, scale, offsets, weight and bias, or else None.

    It serves a plain eager call on a CPU that needs no gradient, and whose features are one block.
    A large weight sweeps the caches at each call, so every step before or after it is slow, and
    the transposition, the operator and the separate sum would add a third to one row's time.
    """
    if not (given := signature(values)) or not (found := _route(given)):
        return None
    if allows_bfloat16(values[0]):
        return None
    way, rank, norm = found
    backend = BACKENDS[choose(*way.plan.choice)]
    x, freq, scale, offsets = way.ready(FEATURES, way.shaped(values[:4]))
    if not backend.prefers_blocks(p := Projection(x, freq, scale), rank, blocks.DOTS):
        return None
    if not torch.is_autocast_enabled("cpu"):
        out = linear(backend.features(p, offsets, norm), values[4], values[5])
    else:
        with without_autocast(x.device):
            out = linear(backend.features(p, offsets, norm), values[4], values[5])
    return out if way.result is None else out.view(*way.result[:-1], -1)


@functools.lru_cache(MOST_REMEMBERED)
def _route(given: Signature) -> tuple[Route, int, float] | None:
    """The features' route, the k by which to choose blocks, and the features' factor."""
    way, (*_, offsets, weight, bias) = route(FEATURES, given[:4]), given
    if not (way and way.may_share and way.signature and len(given[1][0]) == 2):
        return None
    if not isinstance(weight, tuple) or len(weight[0]) != 2:
        return None
    (rows, width), (device, dtype, *_), outputs = way.plan.result, way.plan.choice, weight[0][0]
    count, usual = given[1][0][0], (dtype, device, True, False)
    if weight != ((outputs, width), *usual) or bias not in (None, ((outputs,), *usual)):
        return None
    if rows * count > blocks.phases(device):
        return None
    # The fused kernel's way is longer here, so a single output counts as two.
    return way, max(outputs, 2), count**-0.5 if offsets is None else (2 / count) ** 0.5
