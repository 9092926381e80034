"""The recipe for arrays of plain numbers. The other recipes change what differs for their kind."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from genfast.io.image_depth import Levels
from genfast.io.image_layout import ImageLayout, image_layout

from .rows import Rows
from .standardizer import Standardizer
from .views import View, WholeRow

Form = Literal["array", "table", "grid", "folder"]  # of a file of samples

# Smooth rows of more numbers than this get a code space.
MOST_UNCODED = 128
_NO_IMAGES = "the model was not trained on images, so it cannot read a folder"
_SMOOTH = 0.5  # the mean correlation of neighbouring columns


def is_frame(data: object) -> bool:
    """Without importing pandas."""
    return "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame)


def evident_layout(shape: tuple[int, ...]) -> ImageLayout | None:
    """By the shape alone. A short flat row is more likely a table's than a square image."""
    return image_layout(shape) if len(shape) > 1 or math.prod(shape) > MOST_UNCODED else None


class Defaults(NamedTuple):
    """What suits some data, where the user has not chosen."""

    clustered: bool = False  # whether the generator is a mixture that starts from clusters
    code_dim: int = 0
    hadamard_frequencies: int | None = None  # D, if the frequencies are of that kind
    settings: Mapping[str, Any] = {}  # any others
    own_loss: bool = False  # whether the recipe has its own loss, and so needs only the ball


class ArrayRecipe:
    """Takes data to rows of numbers, and generated rows back to that kind of data."""

    as_bytes, code_dim = False, 32
    column_names: list[str] | None = None  # of a frame that was taken as an array
    # Only tables have these. Their types are in `genfast.tables`, which lies above this package.
    schema: Any = None
    rules: Sequence[Any] | None = None
    text_columns: Sequence[str] = ()
    decimals: Mapping[Any, int] = {}

    def __init__(self, standardizer: Standardizer, as_tensors: bool = False) -> None:
        self.standardizer, self.as_tensors = standardizer, as_tensors

    def defaults(self, rows: Rows, code_dim: int | None) -> Defaults:
        """`code_dim` is the user's, which is 0 to do without a code space."""
        if not (code_dim or (math.prod(rows.shape) > MOST_UNCODED and self._is_smooth(rows))):
            return Defaults()
        if code_dim == 0:
            return Defaults(True, hadamard_frequencies=1 << 16, settings={"batch_size": 256})
        return Defaults(clustered=True, code_dim=self.code_dim)

    def views(self, rows: Rows) -> list[View]:
        """What a generator's loss should see of a row. The first is the whole standardised row."""
        return [WholeRow(self.standardizer.to_standard)]

    def pixel_layout(self) -> ImageLayout | None:
        """None, unless rows are images that suit convolutions."""
        return None

    def _is_smooth(self, rows: Rows) -> bool:
        some = self.standardizer.to_standard(rows.draw(256, torch.Generator().manual_seed(0)))
        return bool((some[:, 1:] * some[:, :-1]).mean() > _SMOOTH * some.square().mean())

    def encode(self, data: Any) -> Rows:
        """New data. Its rows may be flat where the training rows were not, or the reverse."""
        if (names := self.column_names) and is_frame(data):
            found = [*map(str, data.columns)]
            if missing := [name for name in names if name not in found]:
                raise ValueError(
                    f"the model was trained on the columns {missing}, which are not among {found}; "
                    "rename the columns, or pass an array to match them by position"
                )
            if found != names:
                if len({*names}) < len(names) or any(found.count(name) > 1 for name in names):
                    raise ValueError(f"the columns {found} cannot be matched, since names repeat")
                data = data.iloc[:, [*map(found.index, names)]]
        rows = Rows(data, self.standardizer.mean.device).require_finite()
        trained, given = self.standardizer.shape, rows.shape
        same_size = math.prod(given) == math.prod(trained)
        if given != trained and not (same_size and min(len(given), len(trained)) <= 1):
            raise ValueError(
                f"the model was trained on rows of shape {trained or (1,)}, "
                f"but these have shape {given or (1,)}"
            )
        return rows

    def cast(self, generated: Tensor) -> Tensor:
        """To the type and device of samples."""
        return generated.to(self.standardizer.mean)

    def calibrate(self, generated: Callable[[int], Tensor]) -> None:
        """Learns what `decode` must know of the trained generator, from any number of its rows."""

    def decode(self, rows: Tensor) -> Any:
        return rows if self.as_tensors else rows.cpu().numpy()

    def describe(self) -> dict[str, Any]:
        """For a model file: what `recipe_of` needs."""
        return {"as_tensors": self.as_tensors, "as_bytes": self.as_bytes, "table": None}

    def export(self, samples: Any, form: Form) -> Any:
        """Samples as that kind of file takes them. One that cannot hold them is refused."""
        shape = self.standardizer.shape
        if form == "array" or (form == "table" and len(shape) <= 1):
            return torch.as_tensor(samples).cpu().numpy()
        kind = "a table's" if form == "table" else "images"
        raise ValueError(f"rows of shape {shape} are not {kind}; write them to a .npy file")

    def pixel_range(self) -> tuple[float, float]:
        """The values of black and of white."""
        raise ValueError(_NO_IMAGES)

    def file_levels(self) -> Levels:
        """The values of black and of white in image files of more than 8 bits, where known."""
        raise ValueError(_NO_IMAGES)
