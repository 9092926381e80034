"""Sign projections in blocks of rows, through buffers that stay in cache."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from . import kernels

# What compares the projections with their thresholds. NumPy has one thread, but better code.
Comparer = Literal["eager", "numpy", "compiled"]

_BLOCK_ELEMENTS = 1 << 18, 1 << 19, 1 << 20, 1 << 22


def sign_projection(
    comparer: Comparer, height: int, x: Tensor, normals: Tensor, offsets: Tensor, packed: bool
) -> Tensor:
    """A stack of plane sets is one wide product. Its result is a view, with the sets first."""
    planes, thresholds = normals.flatten(0, -2).T, -offsets.flatten()
    count = offsets.shape[-1]
    shape = len(x), *offsets.shape[:-1], -(-count // 8) if packed else count
    out = torch.empty(shape, dtype=torch.uint8 if packed else x.dtype)
    buffer = x.new_empty(min(height, len(x)), len(thresholds))
    flags = torch.empty(buffer.shape, dtype=torch.bool)
    for block, result in zip(x.split(height), out.split(height), strict=True):
        projections, above = torch.mm(block, planes, out=buffer[: len(block)]), flags[: len(block)]
        if comparer == "compiled":
            function = kernels.bits if packed else kernels.signs
            above = kernels.kernel(function)(projections.detach(), thresholds)
        elif not packed:
            above = projections.ge_(thresholds).mul_(2)
        elif comparer == "numpy":
            np.greater_equal(projections.numpy(), thresholds.numpy(), out=above.numpy())
        else:
            torch.ge(projections, thresholds, out=above)
        above = above.view(*result.shape[:-1], count)
        if packed:
            result.numpy()[:] = np.packbits(above.numpy(), axis=-1, bitorder="little")
        elif comparer == "compiled":
            result.copy_(above)
        else:
            torch.sub(above, 1, out=result)
    return out.movedim(0, -2)


def sign_formulas(
    rows: int, dims: int, planes: int, packed: bool
) -> Iterator[tuple[Comparer, int, Callable[[Tensor, Tensor, Tensor], Tensor]]]:
    """Each comparer and height of block that is worth a trial, and its function."""
    heights = sorted({min(rows, max(1, elements // planes)) for elements in _BLOCK_ELEMENTS})
    # Each block reads all the planes, so it must be tall if they are wide.
    heights = [height for height in heights if height >= min(heights[-1], dims // 4)]
    comparers: tuple[Comparer, ...] = "eager", "compiled", "numpy"
    for comparer, height in itertools.product(comparers[: 2 + packed], heights):
        yield comparer, height, functools.partial(sign_projection, comparer, height, packed=packed)
