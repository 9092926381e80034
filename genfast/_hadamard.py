"""Structured frequencies, which take the place of a dense `freq`."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from ._checks import require_count, require_seed, seeded_generator
from ._spectra import Spectrum, checked_mixture
from ._tensors import Device, floating
from .backends import hadamard

_NUMBERS_AT_ONCE = 1 << 20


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
            spectrum = Spectrum(sampling="hadamard", mixture=self._mixture)
            rng = seeded_generator(self._seed)
            self.table.copy_(spectrum.draw(self.num_frequencies, self.in_features, rng))

    def dense(self) -> Tensor:
        """The equal matrix, of shape (num_frequencies, in_features)."""
        (count, dims), size = self.shape, self._block
        blocks = hadamard.as_blocks(self.table.to("cpu", torch.float64), size)
        rows = self.table.new_empty(len(blocks), min(count, size), dims)
        at_once = max(1, _NUMBERS_AT_ONCE // blocks[:, 0].numel())
        for places in torch.arange(rows.shape[1], device="cpu").split(at_once):
            chosen = torch.nn.functional.one_hot(places, size)[:, None]
            found = hadamard.through_blocks(chosen, blocks)
            rows[:, places] = found[..., :dims].transpose(0, 1).to(rows)
        return rows.flatten(0, 1)[:count]

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Tables for different widths can have one size, but their signs lie in other places."""
        table, errors = state.get(f"{prefix}table"), rest[-1]
        if isinstance(table, Tensor) and table.shape == self.table.shape and not table.is_meta:
            signs = hadamard.as_blocks(table, self._block)[:, :3]
            if (signs.abs() != 1).any():
                errors.append(f"{prefix}table is not for in_features={self.in_features}")
                return
        super()._load_from_state_dict(state, prefix, *rest)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(Tensor, name):
            raise AttributeError(f"HadamardFrequencies has no {name}, but its dense() tensor does")
        return super().__getattr__(name)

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
        mixture = f", scale_mixture={self._mixture}" * (self._mixture not in ((), (1.0,)))
        return f"{self.in_features}, {self.num_frequencies}{mixture}"


Frequencies = Tensor | HadamardFrequencies
