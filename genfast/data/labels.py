"""The classes that rows belong to. Within a fit, a label is its place in the sorted list."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

MOST_LABELS = 1000
_LISTED = 30


@dataclass(frozen=True)
class Labels:
    names: list[Any]
    counts: list[int]  # of the training rows

    @classmethod
    def of(cls, y: Any, rows: int) -> tuple[Self, Tensor]:
        """The labels in `y`, and the place of each row's."""
        values = _plain(y)
        if values.shape not in ((rows,), (rows, 1)):
            raise ValueError(
                f"y must hold one label for each of the {rows} rows, not have shape {values.shape}"
            )
        cells = values.ravel().tolist()
        for row, cell in enumerate(cells):
            if not isinstance(cell, (str, int, float)) or cell != cell:
                raise ValueError(f"a label must be text or a number, but row {row} has {cell!r}")
        cells = [int(c) if isinstance(c, float) and c.is_integer() else c for c in cells]
        names = sorted(set(cells), key=lambda name: (isinstance(name, str), name))
        if len(names) > MOST_LABELS:
            raise ValueError(
                f"y has {len(names):,} different labels, and the limit is {MOST_LABELS:,}; group "
                "numbers into classes"
            )
        place_of = {name: place for place, name in enumerate(names)}
        places = torch.tensor([place_of[cell] for cell in cells], device="cpu")
        counts = places.bincount().tolist()
        if 1 in counts:
            raise ValueError(
                f"the label {names[counts.index(1)]!r} has only one row, which samples would "
                "copy; each label needs at least two"
            )
        return cls(names, counts), places

    def __len__(self) -> int:
        return len(self.names)

    def places_of(self, given: Any, count: int) -> Tensor:
        """From one label, or one for each of `count` rows. A number also matches its text."""
        values = _plain(given)
        if values.shape not in ((), (count,), (count, 1)):
            raise ValueError(
                f"given must be one label, or one for each of the {count} rows, not have shape "
                f"{values.shape}"
            )
        known: dict[Any, int] = {str(name): place for place, name in enumerate(self.names)}
        known |= {name: place for place, name in enumerate(self.names)}
        places = []
        for cell in values.ravel().tolist():
            key = cell if isinstance(cell, (int, float)) and cell in known else str(cell)
            if key not in known:
                more = len(self) - _LISTED
                listed = ", ".join(map(repr, self.names[:_LISTED]))
                listed += f" and {more} more, in the model's `labels`" * (more > 0)
                raise ValueError(f"{cell!r} is not a known label; the labels are {listed}")
            places.append(known[key])
        return torch.tensor(places, dtype=torch.int64, device="cpu").expand(count)

    def draw(self, count: int, rng: torch.Generator | None) -> Tensor:
        """Places, each as often as in the training rows."""
        device = rng.device if rng else "cpu"
        ends = torch.tensor(self.counts, device="cpu").cumsum(0).to(device, non_blocking=True)
        rows = torch.randint(sum(self.counts), (count,), generator=rng, device=device)
        return torch.bucketize(rows, ends, right=True)


def _plain(labels: Any) -> np.ndarray[Any, Any]:
    """An array of Python's own values."""
    array = np.asarray(labels.detach().cpu() if isinstance(labels, Tensor) else labels, object)
    cells = [cell.item() if isinstance(cell, (np.generic, Tensor)) else cell for cell in array.flat]
    return np.fromiter(cells, object, array.size).reshape(array.shape)
