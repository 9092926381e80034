"""A matrix of Hadamard frequencies, stored as one flat table.

Frequencies come in blocks of n, a power of two that holds d. With H the orthogonal Walsh-Hadamard
matrix, a block is the first d columns of diag(lengths) H diag(s3) H diag(s2) H diag(s1). The table
lists each block's s1, s2, s3 and lengths, and ends with the last frequency's length. So its size
and d give D, and a run of blocks is a slice of it.
"""

from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from .matrix import FrequencyMatrix, length

# Smaller blocks would have too few directions to pass for normal rows. The kernels rely on it too.
_LEAST_BLOCK = 64
_NUMBERS_AT_ONCE = 1 << 20


def block_size(dims: int) -> int:
    size = _LEAST_BLOCK
    while size < dims:
        size *= 2
    return size


def table_size(frequencies: int, block: int) -> int:
    return frequencies + 3 * block * ((frequencies + block - 1) // block)


class HadamardMatrix(FrequencyMatrix):
    kind = sampling = "hadamard"
    is_learnable = False

    def __init__(self, stored: Tensor, dims: int) -> None:
        self.stored, self.dims, self.block = stored, dims, block_size(dims)
        self.count = self.count_of(length(stored), dims)

    @staticmethod
    def count_of(size: int, dims: int) -> int:
        block = block_size(dims)
        return size - 3 * block * ((size + 4 * block - 1) // (4 * block))

    @staticmethod
    def stored_shape(count: int, dims: int) -> tuple[int, ...]:
        return (table_size(count, block_size(dims)),)

    def blocks(self) -> Tensor:
        """blocks × 4 × n, with a length of 0 beyond the last frequency."""
        return pad(self.stored, (0, -self.count % self.block)).view(-1, 4, self.block)

    def __getitem__(self, rows: slice | Tensor) -> Self:
        if isinstance(rows, slice):
            table, count = self.stored[4 * rows.start :], rows.stop - rows.start
        else:
            table, count = self.blocks()[rows[:: self.block] // self.block].flatten(), len(rows)
        return type(self)(table[: table_size(count, self.block)], self.dims)

    def project(self, x: Tensor) -> Tensor:
        *signs, lengths = self.blocks().unbind(1)
        values = pad(x, (0, self.block - self.dims)).unsqueeze(-2)
        for flips in signs:
            values = _walsh(values * flips)
        return (values * (lengths * self.block**-1.5)).flatten(-2)[..., : self.count]

    def pull_back(self, slopes: Tensor) -> Tensor:
        blocks, padded = self.blocks(), pad(slopes, (0, -self.count % self.block))
        return self._through(padded.unflatten(-1, (blocks.shape[0], self.block)), blocks).sum(-2)

    def lowest_first(self) -> Tensor:
        return torch.arange(self.count, device=self.stored.device)

    def extent(self) -> tuple[Tensor, int, bool]:
        lengths = self.blocks()[:, 3].flatten()[: self.count]
        return lengths.cpu().double(), self.block, self.count >= self.block

    def dense(self) -> Tensor:
        blocks = self.blocks().to("cpu", torch.float64)
        rows = self.stored.new_empty(len(blocks), min(self.count, self.block), self.dims)
        at_once = max(1, _NUMBERS_AT_ONCE // blocks[:, 0].numel())
        for places in torch.arange(rows.shape[1], device="cpu").split(at_once):
            found = self._through(one_hot(places, self.block)[:, None], blocks)
            rows[:, places] = found.transpose(0, 1).to(rows)
        return rows.flatten(0, 1)[: self.count]

    def _through(self, values: Tensor, blocks: Tensor) -> Tensor:
        """From (..., blocks, n), each row of n times its block's matrix."""
        *signs, lengths = blocks.unbind(1)
        values = values * (lengths * self.block**-1.5)
        for flips in reversed(signs):
            values = _walsh(values) * flips
        return values[..., : self.dims]


def _walsh(values: Tensor) -> Tensor:
    """√n H along the last dimension. Each round takes the top bit of the index to the bottom."""
    size = 1
    while size < values.shape[-1]:
        a, b = values.chunk(2, -1)
        values, size = torch.stack([a + b, a - b], -1).flatten(-2), 2 * size
    return values
