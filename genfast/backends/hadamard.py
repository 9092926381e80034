"""Hadamard frequencies as back ends see them: one flat table in the place of `freq`.

Frequencies come in blocks of n, a power of two that holds d. With H the orthogonal Walsh-Hadamard
matrix, a block is the first d columns of diag(lengths) H diag(s3) H diag(s2) H diag(s1). The table
lists each block's s1, s2, s3 and lengths, and ends with the last frequency's length. So its size
and d give D, and a run of blocks is a slice of it.
"""

import torch
from torch import Tensor

# Smaller blocks would have too few directions to pass for normal rows. The kernels rely on it too.
_LEAST_BLOCK = 64


def block_size(dims: int) -> int:
    size = _LEAST_BLOCK
    while size < dims:
        size *= 2
    return size


def table_size(frequencies: int, block: int) -> int:
    return frequencies + 3 * block * ((frequencies + block - 1) // block)


def frequency_count(table: Tensor, block: int) -> int:
    size = table.shape[0]
    return size - 3 * block * ((size + 4 * block - 1) // (4 * block))


def part(table: Tensor, columns: slice, block: int) -> Tensor:
    first = 4 * columns.start
    return table[first : first + table_size(columns.stop - columns.start, block)]


def as_blocks(table: Tensor, block: int) -> Tensor:
    """blocks × 4 × n, with a length of 0 beyond the last frequency."""
    return torch.nn.functional.pad(table, (0, -table.shape[0] % (4 * block))).view(-1, 4, block)


def project(rows: Tensor, table: Tensor) -> Tensor:
    """rows @ freq.T."""
    block = block_size(rows.shape[1])
    *signs, lengths = as_blocks(table, block).unbind(1)
    values = torch.nn.functional.pad(rows, (0, block - rows.shape[1]))[:, None]
    for flips in signs:
        values = _walsh(values * flips)
    return (values * (lengths * block**-1.5)).flatten(1)[:, : frequency_count(table, block)]


def pull_back(slopes: Tensor, table: Tensor, dims: int) -> Tensor:
    """slopes @ freq."""
    block = block_size(dims)
    padded = torch.nn.functional.pad(slopes, (0, -slopes.shape[1] % block))
    blocks = as_blocks(table, block)
    return through_blocks(padded.unflatten(1, (blocks.shape[0], block)), blocks)[..., :dims].sum(1)


def through_blocks(values: Tensor, blocks: Tensor) -> Tensor:
    """From (..., blocks, n), each row of n times its block's whole matrix."""
    *signs, lengths = blocks.unbind(1)
    values = values * (lengths * blocks.shape[2] ** -1.5)
    for flips in reversed(signs):
        values = _walsh(values) * flips
    return values


def _walsh(values: Tensor) -> Tensor:
    """√n H along the last dimension. Each round takes the top bit of the index to the bottom."""
    size = 1
    while size < values.shape[-1]:
        a, b = values.chunk(2, -1)
        values, size = torch.stack([a + b, a - b], -1).flatten(-2), 2 * size
    return values
