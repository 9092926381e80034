"""The recipe for rows that have the shape of an image."""

import torch
from torch import Tensor

from genfast.io.image_layout import ImageLayout

from .arrays import MOST_UNCODED, ArrayRecipe
from .rows import Rows
from .standardizer import Standardizer

# Nine in ten of an image's varying pixels span at least this share of the whole range.
_LEAST_SPAN = 0.1


class ImageRecipe(ArrayRecipe):
    def __init__(
        self, standardizer: Standardizer, as_tensors: bool, as_bytes: bool, layout: ImageLayout
    ) -> None:
        super().__init__(standardizer, as_tensors)
        self.as_bytes, self.code_dim = as_bytes, 64 if layout.channels > 1 else 32
        # Pixels share one range. A table's columns do not, nor a recording's channels.
        spans = (standardizer.high - standardizer.low).double()
        _, whole = standardizer.whole_range()
        if as_bytes or spans[spans > 0].quantile(0.1) >= _LEAST_SPAN * whole:
            self.convolved = layout

    def _is_smooth(self, rows: Rows) -> bool:
        return bool(len(rows.shape) > 1 and self.convolved) or super()._is_smooth(rows)

    def cast(self, generated: Tensor) -> Tensor:
        # Smaller images are sampled as floats whatever they were, and programs rely on that.
        if self.as_bytes and len(self.standardizer.mean) > MOST_UNCODED:
            return generated.round().clamp(0, 255).to(self.standardizer.mean.device, torch.uint8)
        return super().cast(generated)

    def pixel_range(self) -> tuple[float, float]:
        low, span = (0, 255) if self.as_bytes else map(float, self.standardizer.whole_range())
        return low, low + span
