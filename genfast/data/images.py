"""The recipe for rows that have the shape of an image."""

from typing import Any

import torch
from torch import Tensor

from genfast.io.image_depth import Levels
from genfast.io.image_layout import ImageLayout, as_pixels

from .arrays import ArrayRecipe, Form
from .rows import Rows
from .standardizer import Standardizer
from .views import Patches, View

# Nine in ten of an image's varying pixels span at least this share of the whole range.
_LEAST_SPAN = 0.1


class ImageRecipe(ArrayRecipe):
    def __init__(
        self,
        standardizer: Standardizer,
        as_tensors: bool,
        as_bytes: bool,
        layout: ImageLayout,
        levels: Levels | None,
    ) -> None:
        super().__init__(standardizer, as_tensors)
        self.as_bytes, self._layout, self._levels = as_bytes, layout, levels
        self.rounds = as_bytes  # whether samples are bytes too
        self.code_dim = 64 if layout.channels > 1 else 32

    def views(self, rows: Rows) -> list[View]:
        # A mean over whole images hardly sees static or blur.
        patches = Patches(self._layout, self.standardizer)
        has_patches = patches.per_row > 1 and self.pixel_layout() and self._is_smooth(rows)
        return [*super().views(rows), patches] if has_patches else super().views(rows)

    def pixel_layout(self) -> ImageLayout | None:
        # Pixels share one range. A table's columns do not, nor a recording's channels.
        spans = (self.standardizer.high - self.standardizer.low).double()
        least = _LEAST_SPAN * self.standardizer.whole_range()[1]
        return self._layout if self.as_bytes or spans[spans > 0].quantile(0.1) >= least else None

    def _is_smooth(self, rows: Rows) -> bool:
        return bool(len(rows.shape) > 1 and self.pixel_layout()) or super()._is_smooth(rows)

    def cast(self, generated: Tensor) -> Tensor:
        if self.rounds:
            return generated.round().clamp(0, 255).to(self.standardizer.mean.device, torch.uint8)
        return super().cast(generated)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"levels": self._levels, "rounds": self.rounds}

    def export(self, samples: Any, form: Form) -> Any:
        if form in ("grid", "folder"):
            return as_pixels(super().export(samples, "array"), *self.pixel_range())
        return super().export(samples, form)

    def pixel_range(self) -> tuple[float, float]:
        low, span = (0, 255) if self.as_bytes else map(float, self.standardizer.whole_range())
        return low, low + span

    def file_levels(self) -> Levels:
        if self.as_bytes:
            return self._levels or {}
        # The model was trained on an array, in the files' own units if its range allows that.
        own = self.pixel_range()
        return {"float": own, "integer": own} if own[1] > 255 else {"float": own}
