"""The module in which users hold Hadamard frequencies."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from genfast._utils.checks import require_count, require_seed
from genfast._utils.memory import require_memory
from genfast._utils.precision import PreciseModule
from genfast._utils.tensors import Device, require_storage, seeded_generator

from .hadamard import HadamardMatrix, block_size, table_size
from .spectra import Spectrum, checked_mixture


class HadamardFrequencies(PreciseModule):
    """Structured orthogonal random features (Yu et al., 2016): give it in place of `freq`.

    It stands for a (D, d) matrix whose rows are close to standard normal, in O(D) memory and
    O(D log d) time for each row of x. Its one buffer is fixed: it has no gradient.

    Args:
        in_features: d, the number of columns of x.
        num_frequencies: D, the number of frequencies.
        scale_mixture: multiples of the scale that the frequencies take in turn.
        seed: None draws the frequencies from torch's global generator.

    Examples:
        >>> import torch
        >>> from genfast.functional import mean_embedding
        >>> mean_embedding(torch.randn(5, 784), HadamardFrequencies(784, 100_000), 0.03).shape
        torch.Size([200000])
    """

    table: Tensor
    _precise = ("table",)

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
        self._seed, size = seed, table_size(self.num_frequencies, block_size(self.in_features))
        like = self._adopt_type(device, dtype)
        require_memory(size * like.itemsize, "the frequencies", like.device)
        self.register_buffer("table", like.new_empty(size))
        self._label_tensors()
        self.reset_parameters()

    @property
    def shape(self) -> torch.Size:
        """The shape of the matrix, (D, d)."""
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
        require_storage("the table", self.table)
        size = self.num_frequencies * self.in_features * self.table.itemsize
        require_memory(size, "the dense matrix", self.table.device)
        return HadamardMatrix(self.table, self.in_features).dense()

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Tables for different widths can have one size, but their signs lie in other places."""
        table, errors = state.get(f"{prefix}table"), rest[-1]
        if isinstance(table, Tensor) and table.shape == self.table.shape and not table.is_meta:
            signs = HadamardMatrix(table, self.in_features).blocks()[:, :3]
            if (signs.abs() != 1).any():
                errors.append(f"{prefix}table is not for in_features={self.in_features}")
                return
        super()._load_from_state_dict(state, prefix, *rest)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(Tensor, name):
            raise AttributeError(f"HadamardFrequencies has no {name}, but its dense() tensor does")
        return super().__getattr__(name)

    def _matrix(self) -> HadamardMatrix:
        if self.table.shape != (table_size(self.num_frequencies, block_size(self.in_features)),):
            raise ValueError(f"freq's table does not have the size that {self.extra_repr()} needs")
        if self.table.requires_grad:
            raise ValueError("freq has no gradient when it is Hadamard; learn its dense() instead")
        matrix = HadamardMatrix(self.table, self.in_features)
        if self._half:
            matrix.counts_as = {"freq": self._half}
        return matrix

    def extra_repr(self) -> str:
        sizes = f"{self.in_features}, {self.num_frequencies}"
        return sizes if self._mixture in ((), (1.0,)) else f"{sizes}, scale_mixture={self._mixture}"
