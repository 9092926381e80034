"""What decides a grouped summary's form, which is no row of the data; and the summary itself."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from genfast._utils.memory import require_memory
from genfast.data import Standardizer
from genfast.io.image_layout import ImageLayout

from ..config import ResolvedSettings, seed_of
from . import views
from .embeddings import Embedding, frequencies_in, probe_of
from .views import Transform, View

_NUMBERS_IN_A_BLOCK = 1 << 21


class Targets(NamedTuple):
    """What a generator is trained to match."""

    to_unit: Callable[[Tensor], Tensor]
    embeddings: list[Embedding]
    means: list[Tensor]  # for each embedding, (groups, slices, positions, 2D)
    sizes: list[int]  # of the groups


@dataclass(frozen=True)
class Layout:
    settings: ResolvedSettings
    standardizer: Standardizer
    image: ImageLayout | None
    encoder: Transform | None = None
    encoded_width: int = 0

    def _range(self) -> tuple[Tensor, Tensor]:
        units = self.standardizer
        return units.whole_range() if self.image else (units.low, units.high - units.low)

    def to_unit(self, rows: Tensor) -> Tensor:
        """Flat, and with the data's range as 0..1."""
        low, span = self._range()
        return (rows.reshape(len(rows), -1) - low) / span

    def blocks(self, count: int) -> list[slice]:
        """The parts in which so many rows are read."""
        height = 1 + _NUMBERS_IN_A_BLOCK // max(len(self.standardizer.mean), self.encoded_width)
        return [slice(start, start + height) for start in range(0, count, height)]

    def _encoded(self, rows: Tensor) -> Tensor:
        assert self.encoder is not None
        low, span = self._range()
        return self.encoder(low + span * rows)

    def _views(self, slices: int) -> tuple[list[View], torch.Generator]:
        rng = torch.Generator().manual_seed(seed_of("views", self.settings))
        if self.image:
            found = views.of_images(self.image, slices, rng)
        else:
            found = views.of_columns(math.prod(self.standardizer.shape), slices, rng)
        if self.encoder:
            found.append(views.of_outputs(self._encoded, self.encoded_width, slices, rng))
        return found, rng

    def slices(self, groups: int, most_numbers: float = math.inf) -> int:
        """As many as the settings ask for, unless the summary would then have more numbers."""
        settings = self.settings
        counts = (
            view.places.shape[1] * frequencies_in(view, settings.step_frequencies)
            for view in self._views(1)[0]
        )
        numbers, asked = (
            2 * groups * sum(counts),
            settings.num_frequencies // settings.step_frequencies,
        )
        slices = max(1, int(min(asked, most_numbers / numbers)))
        what = f"{groups} groups with num_frequencies={settings.num_frequencies}"
        require_memory(16 * numbers * slices, what)
        return slices

    def probes(self) -> list[Embedding]:
        found, rng = self._views(1)
        return [probe_of(view, rng).to(self.standardizer.mean.device) for view in found]

    def embeddings(self, distances: Sequence[float], slices: int) -> list[Embedding]:
        """`distances` are what the probes measured."""
        (found, rng), count = self._views(slices), self.settings.step_frequencies
        return [
            Embedding.of(view, distance, count, rng).to(self.standardizer.mean.device)
            for view, distance in zip(found, distances, strict=True)
        ]

    def packed(
        self, distances: list[float], sums: list[Tensor], sizes: Tensor
    ) -> dict[str, Tensor]:
        """For a checkpoint. The frequencies are not stored, since the seed gives them."""
        counts = sizes.to(sums[0]).view(-1, 1, 1, 1)
        means = {f"means.{place}": (each / counts).float() for place, each in enumerate(sums)}
        return means | {"distances": torch.tensor(distances, dtype=torch.float64), "sizes": sizes}

    def unpacked(self, stored: dict[str, Tensor]) -> Targets:
        distances, device = stored["distances"].tolist(), self.standardizer.mean.device
        means = [stored[f"means.{place}"].to(device) for place in range(len(distances))]
        embeddings = self.embeddings(distances, means[0].shape[1])
        return Targets(self.to_unit, embeddings, means, stored["sizes"].tolist())
