"""The Gram matrix Φᵀ diag(weights) Φ, from one block of rows' features at a time.

Its products outweigh the features by a factor of D, and torch's library does them best. They are
never in TF32, whose rounding would leave a matrix that cannot be factored.
"""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from genfast._utils.matmul import add_product

from .protocol import Backend, Gradients, Projection, Wanted, empty_gradients

# A block has at most so many numbers: its features and, going backward, their gradient.
_BLOCK_NUMBERS, _MOST_ROWS = 1 << 22, 2048
# Smaller tiles would spare more of the lower triangle, but their products are slower.
_CPU_TILE, _GPU_TILE = 256, 1024
# Plain sums run over this many rows, and compensated ones from there on.
_ROWS_SUMMED_PLAINLY = 8192


def gram(backend: Backend, p: Projection, weights: Tensor | None) -> Tensor:
    """Exactly symmetric, and with an error that does not grow with the number of rows.

    While the tiles above the diagonal hold the sums, those below it hold the latest terms and what
    rounding has left out so far. So Kahan's summation needs no second matrix.
    """
    width, tiles = 2 * p.frequencies, _tiles(p)
    out = p.x.new_zeros(width, width)
    parts = []
    for i, j in itertools.combinations_with_replacement(tiles, 2):
        parts.append((i, j, out[i, j], torch.zeros_like(out[i, i]) if i == j else out[j, i]))
    pending = 0
    for rows, _, features in _blocks(backend, p, _BLOCK_NUMBERS):
        for i, of_tile in itertools.groupby(parts, lambda part: part[0]):
            weighted = features[:, i]
            weighted = weighted if weights is None else weighted * weights[rows, None]
            for _, j, _, latest in of_tile:
                add_product(latest, features[:, j].T, weighted, tf32=False)
        pending += len(features)
        del features, weighted  # or two blocks would be held at once
        if pending >= _ROWS_SUMMED_PLAINLY:
            pending = 0
            for _, _, sums, latest in parts:
                total = sums + latest.T
                latest -= (total - sums).T
                sums.copy_(total)
    for i, j, sums, latest in parts:
        sums += latest.T
        out[j, i] = (sums + sums.T) / 2 if i == j else sums.T
    return out


def gram_gradients(
    backend: Backend, p: Projection, weights: Tensor | None, grad: Tensor, wanted: Wanted
) -> Gradients:
    """Gradients of Σ grad ⊙ gram, for x, freq, scale and weights."""
    totals = [t if t is None else t.zero_() for t in empty_gradients((*p, weights), wanted)]
    for rows, block, features in _blocks(backend, p, _BLOCK_NUMBERS // 2):
        slopes = torch.empty_like(features)
        for j in _tiles(p):
            add_product(slopes[:, j], features, grad[:, j] + grad[j].T, beta=0, tf32=False)
        if totals[3] is not None:
            totals[3][rows] = features.mul_(slopes).sum(1) / 2
        del features
        if any(wanted[:3]):
            slopes = slopes if weights is None else slopes.mul_(weights[rows, None])
            needed = [*wanted[:3], False]
            found = backend.features_backward(block, None, p.frequencies**-0.5, slopes, needed)
            for place, (total, each) in enumerate(zip(totals, found, strict=True)):
                if total is not None and each is not None:
                    (total if place else total[rows]).add_(each)
        del slopes
    return totals


def _tiles(p: Projection) -> list[slice]:
    side = _CPU_TILE if p.x.is_cpu else _GPU_TILE
    return [slice(start, start + side) for start in range(0, 2 * p.frequencies, side)]


def _blocks(
    backend: Backend, p: Projection, most: int
) -> Iterator[tuple[slice, Projection, Tensor]]:
    height = min(_MOST_ROWS, max(1, most // (2 * p.frequencies)))
    for start in range(0, p.x.shape[0], height):
        block = Projection(p.x[rows := slice(start, start + height)], p.freq, p.scale)
        yield rows, block, backend.features(block, None, p.frequencies**-0.5)
