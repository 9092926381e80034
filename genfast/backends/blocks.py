"""Sums over the feature matrix, as matrix products with one block of features at a time.

With many columns of weights the products are most of the work, and torch's library does them
faster than a fused kernel. It also takes a transposed weight, such as a linear layer's, as it is.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from genfast._utils.matmul import add_product, allows_bfloat16
from genfast._utils.tensors import without_autocast

from .cpu import MANY_ROWS, WIDE, CpuBackend
from .protocol import Backend, Gradients, Kept, Projection, Wanted, rank_of

# The phases of a block. Its features and their gradient take twice as many numbers each. On a CPU
# the next block's can reuse their pages; on a GPU each block costs launches.
_CPU_PHASES, _GPU_PHASES = 1 << 20, 1 << 22
# A forward pass on a CPU keeps so much of its features for the backward pass.
_KEPT_BYTES = 32 << 20
# Runs of a block's features, each with its rows of the weight. None stands for all.
_Pairs = Sequence[tuple[slice | None, slice | None]]


def phases(device: torch.device) -> int:
    return _CPU_PHASES if device.type == "cpu" else _GPU_PHASES


def contract(
    backend: Backend,
    p: Projection,
    weight: Tensor | None,
    row_weight: Tensor | None,
    wanted: Wanted,
    kept: Kept = None,
) -> Gradients:
    """`Backend.contract` in the faster way, for a weight with any strides."""
    if not isinstance(backend, CpuBackend):
        kept = None
    if backend.prefers_blocks(p, rank_of(weight, row_weight), wanted):
        if p.groups:
            return contract_groups_in_blocks(backend, p, weight, row_weight, wanted)
        return contract_in_blocks(backend, p, weight, row_weight, wanted, kept=kept)[:5]
    weight = weight if weight is None else weight.contiguous()
    if kept is not None and isinstance(backend, CpuBackend):
        return backend.contract(p, weight, row_weight, wanted, kept)
    return backend.contract(p, weight, row_weight, wanted)


def contract_groups_in_blocks(
    backend: Backend,
    p: Projection,
    weight: Tensor | None,
    row_weight: Tensor | None,
    wanted: Wanted,
) -> Gradients:
    """A block holds several whole groups, or else a part of one."""
    # A group's part of the features, of the weights and of the gradients must each fit a block.
    rank = rank_of(weight, row_weight)
    sides = sorted([p.x.shape[-2], p.frequencies, max(rank, p.x.shape[-1])])
    step = max(1, phases(p.x.device) // max(1, sides[1] * sides[2]))
    method = partial(_contract_one_block if step > 1 else contract_in_blocks, backend)
    return contract_groups(method, p, weight, row_weight, wanted, step)


def contract_groups(
    method: Callable[..., Gradients],
    p: Projection,
    weight: Tensor | None,
    row_weight: Tensor | None,
    wanted: Wanted,
    step: int = 1,
) -> Gradients:
    """By a method like `contract`, for `step` groups at a time. One comes without its dimension."""
    (groups,), rows, rank = p.groups, p.x.shape[-2], rank_of(weight, row_weight)
    shapes = *(t.shape for t in p), (groups, 2 * p.frequencies, rank), (groups, rows, rank)
    totals = [p.x.new_zeros(s) if want else None for s, want in zip(shapes, wanted, strict=True)]
    for first in range(0, groups, step):
        at = slice(first, first + step) if step > 1 else first
        x, freq, scale, w, u = (_of_groups(t, at) for t in (*p, weight, row_weight))
        parts = method(Projection(x, freq, scale), w, u, wanted)
        for total, part in zip(totals, parts, strict=False):
            if total is not None:
                _of_groups(total, at).add_(part)
    return totals


def _of_groups(tensor: Any, at: slice | int) -> Any:
    return tensor if tensor is None or tensor.ndim < 3 else tensor[at]


def _contract_one_block(
    backend: Backend, p: Projection, weight: Any, row_weight: Any, wanted: Wanted
) -> Gradients:
    norm, dtype = p.frequencies**-0.5, p.x.dtype
    grads: Gradients = [None] * 5
    # As in `add_product`, torch's setting must not round float32 to bfloat16.
    operands = backend.half or (torch.float64 if allows_bfloat16(p.x) else dtype)
    w: Any = weight if weight is None else weight.to(operands)
    u: Any = row_weight if row_weight is None else row_weight.to(operands)
    with without_autocast(p.x.device):
        if any(wanted[:3]):
            slopes = (u @ w.mT).to(dtype)
            grads[:3] = backend.features_backward(p, None, norm, slopes, [*wanted[:3], False])[:3]
            del slopes
        if wanted[3] or wanted[4]:
            features = backend.features(p, None, norm).to(operands)
            grads[3:] = features.mT @ u if wanted[3] else None, features @ w if wanted[4] else None
    return grads


def cosine_factors(offsets: Tensor) -> Tensor:
    """2 × D × 1, for Φ's two halves: cos(P + b) = cos b · cos P - sin b · sin P."""
    return torch.stack([offsets.cos(), -offsets.sin()])[:, :, None] * 2**0.5


def contract_cosines(
    backend: Backend,
    p: Projection,
    offsets: Tensor,
    weight: Tensor,
    row_weight: Tensor | None,
    wanted: Wanted,
) -> Gradients:
    """What `contract_in_blocks` gives for these offsets, in the faster way."""
    if backend.prefers_blocks(p, 2 * weight.shape[1], wanted):
        return contract_in_blocks(backend, p, weight, row_weight, wanted, offsets)
    turns = cosine_factors(offsets)
    needed = [*wanted[:3], wanted[3] or wanted[5], wanted[4]]
    folded = (turns * weight).flatten(0, 1).contiguous()
    *grads, sums, dots = backend.contract(p, folded, row_weight, needed)
    if sums is None:
        return [*grads, None, dots, None]
    (cos, minus_sin), (on_cos, on_sin) = turns, sums.chunk(2)
    for_weight = cos * on_cos + minus_sin * on_sin if wanted[3] else None
    for_offsets = ((minus_sin * on_cos - cos * on_sin) * weight).sum(1) if wanted[5] else None
    return [*grads, for_weight, dots, for_offsets]


def contract_in_blocks(
    backend: Backend,
    p: Projection,
    weight: Tensor | None,
    row_weight: Tensor | None,
    wanted: Wanted,
    offsets: Tensor | None = None,
    kept: Kept = None,
) -> Gradients:
    """The five gradients of `Backend.contract`, and then that of `offsets`, if a sixth is wanted.

    With offsets the features are √(2/D) cos(P + offsets), and `weight` has D rows. Its gradient
    is transposed if `weight` is.
    """
    x, count, wanted = p.x, p.frequencies, [*wanted, False]
    rows, rank = x.shape[0], rank_of(weight, row_weight)
    width, norm = (2 * count, count**-0.5) if offsets is None else (count, (2 / count) ** 0.5)
    most = phases(x.device)
    is_one_block, sums, dots = rows * count <= most, None, None
    operands = backend.half if backend.half and rows >= MANY_ROWS else x.dtype
    is_forward, room = weight is None or row_weight is None, _KEPT_BYTES
    if operands is not x.dtype:
        weight = kept.pop("weight", weight) if kept else weight
        weight, row_weight = (t if t is None else t.to(operands) for t in (weight, row_weight))
        if is_forward and kept is not None and weight is not None and weight.nbytes <= room // 2:
            kept["weight"], room = weight, room - weight.nbytes
    if wanted[4]:
        dots = x.new_empty(rows, rank)
        if is_one_block and row_weight is None:
            # A forward pass on a few rows, for which the loop below would take longest.
            assert weight is not None
            whole_features = backend.features(p, offsets, norm).to(operands)
            add_product(dots, whole_features, weight, beta=0)
            if kept is not None:
                kept[0, rows, 0, count] = whole_features
            return [None, None, None, None, dots, None]
    if wanted[3]:
        is_transposed = weight is not None and weight.stride(0) < weight.stride(1)
        sums = x.new_empty(rank, width).t() if is_transposed else x.new_empty(width, rank)
    needed = [*wanted[:3], wanted[5]]
    totals: Gradients = [None] * 4
    reads_features = x.is_cpu and offsets is None and p.freq.shape[1:].numel() >= WIDE
    reads_features &= not is_forward
    # Slicing takes as long as a small product does, so what is whole is left alone.
    tiles: Iterable[tuple[slice, slice]] = [(slice(0, rows), slice(0, count))]
    if not is_one_block:
        # A block's part of freq's gradient is scratch memory too.
        tiles = p.tiles(most, max(1, most // x.shape[1]) if wanted[1] else count)
    for i, j in tiles:
        block, u, shifts, features = p, row_weight, offsets, None
        if i.stop - i.start < rows:
            block, u = Projection(x[i], p.freq, p.scale), _part(u, i)
        pairs: _Pairs = [(None, None)]
        if (size := j.stop - j.start) < count:
            block = Projection(block.x, p.matrix[j].stored, p.scale)
            shifts, sines = _part(offsets, j), slice(j.start + count, j.stop + count)
            pairs = [(slice(size), j), (slice(size, None), sines)][: width // count]
        if sums is not None or dots is not None or reads_features:
            key = i.start, i.stop, j.start, j.stop
            if not kept or (features := kept.pop(key, None)) is None:
                features = backend.features(block, shifts, norm).to(operands)
            if is_forward and kept is not None and (room := room - features.nbytes) >= 0:
                kept[key] = features
            for n, (own, whole) in enumerate(pairs):
                part = features if own is None else features[:, own]
                if sums is not None and u is not None:
                    add_product(_part(sums, whole), part.t(), u, beta=int(i.start > 0))
                if dots is not None:
                    out = dots if block.x is x else dots[i]
                    add_product(out, part, _part(weight, whole), beta=int(j.start + n > 0))
            del part
        if True in needed:
            if not reads_features:
                features = None
            slopes = _slopes(u, weight, pairs, size * width // count)
            if features is None:
                parts = backend.features_backward(block, shifts, norm, slopes.to(x.dtype), needed)
            else:
                parts = _from_features(block, features, slopes, needed)
            del slopes
            _add(totals, parts, (*p, offsets), (i, j, slice(None), j))
            del parts
    return [*totals[:3], sums, dots, totals[3]]


def _part(tensor: Any, rows: slice | None) -> Any:
    return tensor if tensor is None or rows is None else tensor[rows]


def _slopes(u: Any, weight: Any, pairs: _Pairs, width: int) -> Tensor:
    """The gradient of a block's features."""
    slopes = u.new_empty(u.shape[0], width)
    for own, whole in pairs:
        add_product(slopes if own is None else slopes[:, own], u, _part(weight, whole).t(), beta=0)
    return slopes


def _from_features(p: Projection, features: Tensor, slopes: Tensor, wanted: Wanted) -> Gradients:
    """What `features_backward` gives for dense frequencies, without projecting the rows again."""
    (cos, sin), (on_cos, on_sin) = features.chunk(2, 1), slopes.chunk(2, 1)
    on_phases = on_sin.mul_(cos).addcmul_(on_cos, sin, value=-1)
    scaled = freq = None
    if wanted[0] or wanted[2]:
        scaled = add_product(torch.empty_like(p.x), on_phases, p.freq.to(slopes), beta=0)
    if wanted[1]:
        rows = (p.x * p.scale).to(slopes)
        freq = add_product(torch.empty_like(p.freq), on_phases.t(), rows, beta=0)
    return [*p.gradients(scaled, freq, wanted), None]


def _add(totals: Gradients, parts: Gradients, likes: Any, places: Sequence[slice]) -> None:
    """A first part that has the shape of the whole is kept, in place of zeros."""
    for n, (total, part) in enumerate(zip(totals, parts, strict=True)):
        if part is not None and total is None and part.shape == likes[n].shape:
            totals[n] = part
        elif part is not None:
            totals[n] = total = torch.zeros_like(likes[n]) if total is None else total
            total[places[n]].add_(part)
