"""The classes that rows belong to. Within a fit, a label is its place in the sorted list."""

from collections.abc import Iterable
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
        cells = one_for_each(y, rows)
        if None in (found := [*map(as_label, cells)]):
            row = found.index(None)
            raise ValueError(f"a label must be text or a number, but row {row} has {cells[row]!r}")
        cells = found
        names = in_order(set(cells))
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
        values = plain_values(given)
        if values.shape not in ((), (count,), (count, 1)):
            raise ValueError(
                f"given must be one label, or one for each of the {count} rows, not have shape "
                f"{values.shape}"
            )
        known: dict[Any, int] = {}
        known |= {f"{n}.0": place for place, n in enumerate(self.names) if isinstance(n, int)}
        known |= {str(name): place for place, name in enumerate(self.names)}
        known |= {name: place for place, name in enumerate(self.names)}
        places = []
        for cell in values.ravel().tolist():
            key = cell if isinstance(cell, (int, float)) and cell in known else str(cell)
            if key not in known:
                listed = ", ".join(map(repr, self.names[:_LISTED]))
                if len(self) > _LISTED:
                    listed += f" and {len(self) - _LISTED} more, in the model's `labels`"
                raise ValueError(f"{cell!r} is not a known label; the labels are {listed}")
            places.append(known[key])
        return torch.tensor(places, dtype=torch.int64, device="cpu").expand(count)

    def draw(self, count: int, rng: torch.Generator | None, only: int | None = None) -> Tensor:
        """Places, each as often as in the training rows, or `only` that one."""
        device = rng.device if rng else "cpu"
        if only is not None:
            return torch.full((count,), only, device=device)
        ends = torch.tensor(self.counts, device="cpu").cumsum(0).to(device, non_blocking=True)
        rows = torch.randint(sum(self.counts), (count,), generator=rng, device=device)
        return torch.bucketize(rows, ends, right=True)


def one_for_each(y: Any, rows: int) -> list[Any]:
    values = plain_values(y)
    if values.shape not in ((rows,), (rows, 1)):
        raise ValueError(
            f"y must hold one label for each of the {rows} rows, not have shape {values.shape}"
        )
    return values.ravel().tolist()


def in_order(names: Iterable[Any]) -> list[Any]:
    return sorted(names, key=lambda name: (isinstance(name, str), name))


def as_label(cell: Any) -> str | int | float | None:
    """None unless it is text or a number."""
    if not isinstance(cell, (str, int, float)) or cell != cell:
        return None
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def plain_values(labels: Any) -> np.ndarray[Any, Any]:
    """An array of Python's own values."""
    labels = labels.numpy(force=True) if isinstance(labels, Tensor) else labels
    array = np.asarray(labels, None if hasattr(labels, "__array__") else object)
    return np.fromiter(map(_plain_value, array.flat), object, array.size).reshape(array.shape)


def _plain_value(cell: Any) -> Any:
    cell = cell.numpy(force=True)[()] if isinstance(cell, Tensor) else cell
    if isinstance(cell, np.floating):
        return float(str(cell))  # so that float32's 0.1 is 0.1
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    # A date's item() can be an integer.
    return cell.item() if isinstance(cell, np.generic) and cell.dtype.kind not in "mM" else cell
