"""Sums over the feature matrix, as matrix products with one block of features at a time.

With many columns of weights the products are most of the work, and torch's library does them
faster than a fused kernel. It also takes a transposed weight, such as a linear layer's, as it is.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from genfast._utils.matmul import add_product

from .cpu import WIDE, CpuBackend, favors_products
from .protocol import Backend, Gradients, Projection, Wanted, rank_of

# The phases of a block. Its features and their gradient take twice as many numbers each. On a CPU
# the next block's can reuse their pages; on a GPU each block costs launches.
_CPU_PHASES, _GPU_PHASES = 1 << 20, 1 << 22
# What `contract` is asked for in a forward pass.
SUMS, DOTS = (False, False, False, True, False), (False, False, False, False, True)
# Runs of a block's features, each with its rows of the weight. None stands for all.
_Pairs = Sequence[tuple[slice | None, slice | None]]


def phases(device: torch.device) -> int:
    return _CPU_PHASES if device.type == "cpu" else _GPU_PHASES


def is_one_small_block(rows: int, width: int, rank: int) -> bool:
    """Whether a CPU does best to make all these features, and multiply them by k columns."""
    # The fused kernel's way is longer, so a single output counts as two.
    return rows * width <= 2 * _CPU_PHASES and favors_products(rows, max(rank, 2))


def contract(
    backend: Backend,
    p: Projection,
    weight: Tensor | None,
    row_weight: Tensor | None,
    wanted: Wanted,
) -> Gradients:
    """`Backend.contract` in the faster way, for a weight with any strides."""
    if backend.prefers_blocks(p, rank_of(weight, row_weight), wanted):
        return contract_in_blocks(backend, p, weight, row_weight, wanted)[:5]
    return backend.contract(
        p, weight if weight is None else weight.contiguous(), row_weight, wanted
    )


def contract_keeping(
    backend: Backend,
    p: Projection,
    weight: Tensor,
    row_weight: Tensor | None,
    wanted: Wanted,
    kept: list[Tensor] | None,
) -> Gradients:
    """`contract`, whose forward pass leaves its features in `kept` if they are one block on a CPU.

    The backward pass takes them out, and is spared a projection. It has the same bits without.
    """
    rows, dims = p.x.shape
    if not isinstance(backend, CpuBackend) or rows * p.frequencies > _CPU_PHASES:
        return contract(backend, p, weight, row_weight, wanted)
    is_wide = dims >= WIDE and p.freq.ndim == 2
    if is_wide or backend.prefers_blocks(p, weight.shape[1], wanted):
        return contract_in_blocks(backend, p, weight, row_weight, wanted, kept=kept)[:5]
    return backend.contract(p, weight.contiguous(), row_weight, wanted)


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
    kept: list[Tensor] | None = None,
) -> Gradients:
    """The five gradients of `Backend.contract`, and then that of `offsets`, if a sixth is wanted.

    With offsets the features are √(2/D) cos(P + offsets), and `weight` has D rows. Its gradient
    is transposed if `weight` is. `kept` is that of `contract_keeping`.
    """
    x, count, wanted = p.x, p.frequencies, [*wanted, False]
    rows, rank = x.shape[0], rank_of(weight, row_weight)
    width, norm = (2 * count, count**-0.5) if offsets is None else (count, (2 / count) ** 0.5)
    most = phases(x.device)
    is_one_block, sums, dots = rows * count <= most, None, None
    if wanted[4]:
        dots = x.new_empty(rows, rank)
        if is_one_block and row_weight is None:
            # A layer's forward pass on a few rows, for which the loop below would take longest.
            assert weight is not None
            whole_features = backend.features(p, offsets, norm)
            add_product(dots, whole_features, weight, beta=0)
            if kept is not None:
                kept.append(whole_features)
            return [None, None, None, None, dots, None]
    if wanted[3]:
        is_transposed = weight is not None and weight.stride(0) < weight.stride(1)
        sums = x.new_empty(rank, width).t() if is_transposed else x.new_empty(width, rank)
    needed = [*wanted[:3], wanted[5]]
    totals: Gradients = [None] * 4
    reads_features = x.is_cpu and offsets is None and p.freq.shape[1:].numel() >= WIDE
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
            features = kept.pop() if kept else backend.features(block, shifts, norm)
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
                parts = backend.features_backward(block, shifts, norm, slopes, needed)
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
        scaled = add_product(torch.empty_like(p.x), on_phases, p.freq, beta=0)
    if wanted[1]:
        freq = add_product(torch.empty_like(p.freq), on_phases.t(), p.x * p.scale, beta=0)
    return [*p.gradients(scaled, freq, wanted), None]


def _add(totals: Gradients, parts: Gradients, likes: Any, places: Sequence[slice]) -> None:
    """A first part that has the shape of the whole is kept, in place of zeros."""
    for n, (total, part) in enumerate(zip(totals, parts, strict=True)):
        if part is not None and total is None and part.shape == likes[n].shape:
            totals[n] = part
        elif part is not None:
            totals[n] = total = torch.zeros_like(likes[n]) if total is None else total
            total[places[n]].add_(part)
