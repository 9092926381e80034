"""A D × d matrix of frequencies, or a batch of them. Structured kinds have this interface too."""

from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor


class FrequencyMatrix:
    kind = "dense"  # back ends list the kinds that they have kernels for
    sampling = "independent"  # a way of drawing frequencies that gives this kind
    block = 1  # rows that are computed together, and so cannot be parted
    is_learnable = True
    # The type that an argument counts as, where a half-precision module keeps it in float32.
    counts_as: Mapping[str, torch.dtype] = {}

    def __init__(self, stored: Tensor, dims: int) -> None:
        """`stored` is the one tensor that operators and kernels take."""
        self.stored, self.count, self.dims = stored, length(stored, -2), dims

    @staticmethod
    def count_of(size: int, dims: int) -> int:
        """D, for a `stored` tensor of this length."""
        return size

    @staticmethod
    def stored_shape(count: int, dims: int) -> tuple[int, ...]:
        return count, dims

    def __getitem__(self, rows: slice | Tensor) -> Self:
        """Whole blocks, of which only the matrix's last may be short."""
        return type(self)(self.stored[..., rows, :], self.dims)

    def project(self, x: Tensor) -> Tensor:
        return x @ self.stored.transpose(-2, -1)

    def pull_back(self, slopes: Tensor) -> Tensor:
        return slopes @ self.stored

    def lowest_first(self) -> Tensor:
        """The rows' indices by their length, as far as blocks allow."""
        return self.stored.norm(dim=1).argsort(stable=True)

    def extent(self) -> tuple[Tensor, int, bool]:
        """A bound on each row's length, the entries it covers, and whether the rank is full."""
        freq = self.stored.cpu().double()
        rank = int(torch.linalg.matrix_rank(freq.T @ freq, hermitian=True))
        return freq.norm(dim=1), self.dims, rank == self.dims


def length(stored: Tensor, dim: int = 0) -> int:
    """torch.jit.trace makes sizes tensors, with which 1/√D would be computed in float32."""
    size: Any = stored.shape[dim]
    return int(size) if type(size) is Tensor else size
