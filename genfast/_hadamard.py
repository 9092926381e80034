"""Structured frequencies, which take the place of a dense `freq`."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from ._checks import require_count, require_seed, seeded_generator
from ._spectra import Spectrum, checked_mixture
from ._tensors import Device, floating
from .backends import hadamard

_PHASES_AT_ONCE = 1 << 20


class HadamardFrequencies(torch.nn.Module):
    """Structured orthogonal random features (Yu et al., 2016): give it in place of `freq`.

    It stands for a (num_frequencies, in_features) matrix whose rows are close to standard normal,
    in O(D) memory and O(D log d) time for each row of x. Its one buffer is fixed: it has no
    gradient.

    Args:
        scale_mixture: multiples of the scale that the frequencies take in turn.
        seed: None draws the frequencies from torch's global generator.

    >>> from genfast.functional import mean_embedding
    >>> mean_embedding(torch.randn(5, 784), HadamardFrequencies(784, 100_000), 0.03).shape
    torch.Size([200000])
    """

    table: Tensor

    def __init__(
        self,
        in_features: int,
        num_frequencies: int,
        *,
        scale_mixture: Sequence[float] = (1.0,),
        seed: int | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        require_count("in_features", in_features)
        require_count("num_frequencies", num_frequencies)
        require_seed(seed)
        self.in_features, self.num_frequencies = int(in_features), int(num_frequencies)
        # Emptied by a layer, which draws the frequencies of its own kernel.
        self._mixture = checked_mixture(scale_mixture, num_frequencies)
        self._seed, self._block = seed, hadamard.block_size(in_features)
        size = hadamard.table_size(num_frequencies, self._block)
        self.register_buffer("table", floating(device, dtype).new_empty(size))
        self.reset_parameters()

    @property
    def shape(self) -> torch.Size:
        """That of the matrix."""
        return torch.Size((self.num_frequencies, self.in_features))

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draw the frequencies, unless a layer owns them."""
        if self._mixture and not self.table.is_meta:
            spectrum, rng = (
                Spectrum(sampling="hadamard", mixture=self._mixture),
                seeded_generator(self._seed),
            )
            self.table.copy_(spectrum.draw(self.num_frequencies, self.in_features, rng))

    def dense(self) -> Tensor:
        """The equal matrix, of shape (num_frequencies, in_features)."""
        table = self.table.to("cpu", torch.float64)
        identity = torch.eye(self.in_features, dtype=table.dtype, device="cpu")
        blocks = max(1, _PHASES_AT_ONCE // (self.in_features * self._block))
        pieces = table.split(4 * self._block * blocks)
        return torch.cat([hadamard.project(identity, piece).T.to(self.table) for piece in pieces])

    def _checked_table(self) -> Tensor:
        if self.table.shape != (hadamard.table_size(self.num_frequencies, self._block),):
            raise ValueError(f"freq's table does not have the size that {self.extra_repr()} needs")
        if self.table.requires_grad:
            raise ValueError("freq has no gradient when it is Hadamard; learn its dense() instead")
        return self.table

    def _row_lengths(self) -> Tensor:
        """Of the rows before they are cut to in_features columns, which can only shorten them."""
        return hadamard.as_blocks(self.table, self._block)[:, 3].flatten()[: self.num_frequencies]

    def _part(self, columns: slice) -> Self:
        """A view of some frequencies, from the start of a block."""
        part = type(self)(self.in_features, columns.stop - columns.start, device="meta")
        part.table = hadamard.part(self.table, columns, self._block)
        return part

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.num_frequencies}"


Frequencies = Tensor | HadamardFrequencies
