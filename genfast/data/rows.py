"""Checks numeric data, and serves it as floats: from memory if it is small, else piece by piece."""

import functools
import math
import zlib
from collections.abc import Callable, Iterator
from typing import Any, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from genfast._utils.memory import require_memory
from genfast._utils.tensors import require_storage

# Data with more numbers than this stays where it lies, in a memory map for instance.
_MOST_RESIDENT = 1 << 28
_CHUNK_ELEMENTS = 1 << 24
_KINDS = {"U": "text", "S": "text", "O": "Python objects", "c": "complex numbers", "V": "records"}

Transform = Callable[[Tensor], Tensor]


class Rows:
    """Examples along the first axis. float64 stays; so do integers too wide for float32."""

    def __init__(self, data: Any, device: torch.device | str | None = None) -> None:
        self._source = source = _checked(data)
        self._transform: Transform = lambda rows: rows
        if isinstance(source, Tensor):
            wide = source.dtype in (torch.float64, torch.int32, torch.int64)
            self.device = torch.device(device or source.device)
        else:
            wide = np.promote_types(source.dtype, np.float32) != np.float32
            self.device = torch.device(device or "cpu")
        self.are_bytes = source.dtype == (torch.uint8 if isinstance(source, Tensor) else np.uint8)
        self.dtype = torch.float64 if wide else torch.float32
        self.shape = tuple(source.shape[1:])
        # Even data that stays where it lies takes a row of floats, and two flags for each row.
        least = max(self.dtype.itemsize * math.prod(self.shape), 2 * len(source))
        require_memory(least, f"data of shape {tuple(source.shape)}", self.device)
        self.is_resident = math.prod(source.shape) <= _MOST_RESIDENT
        if self.is_resident:
            self._source = self._floats(source)

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, places: slice | Tensor) -> Tensor:
        source, where = self._source, cast(Any, places)
        if isinstance(places, Tensor):
            where = places.to(source.device) if isinstance(source, Tensor) else places.cpu().numpy()
        return self._transform(self._floats(source[where]))

    def chunks(self) -> Iterator[Tensor]:
        height = max(1, _CHUNK_ELEMENTS // math.prod(self.shape))
        for start in range(0, len(self), height):
            yield self[start : start + height]

    def draw(self, count: int, rng: torch.Generator) -> Tensor:
        """Random rows, or all of them if there are no more than `count`."""
        return self[:] if len(self) <= count else self[self.choose(count, rng)]

    def choose(self, count: int, rng: torch.Generator) -> Tensor:
        """The places of random rows, with replacement."""
        return torch.randint(len(self), (count,), generator=rng, device=rng.device)

    @functools.cached_property
    def in_memory(self) -> Tensor:
        """All rows if they are resident, and otherwise as many random ones as memory allows."""
        count = max(2, _MOST_RESIDENT // 4 // math.prod(self.shape))
        if self.is_resident or len(self) <= count:
            return self[:]
        places = self.choose(count, torch.Generator().manual_seed(0))
        # In parts, since reading and transforming rows makes several copies of them.
        first, height = self[places[:1]], max(1, _CHUNK_ELEMENTS // 4 // math.prod(self.shape))
        rows = first.new_empty(count, *first.shape[1:])
        for part, chosen in zip(rows.split(height), places.split(height), strict=True):
            part.copy_(self[chosen])
        return rows

    def mapped(self, transform: Transform, width: int = 0) -> "Rows":
        """These rows through a function; give its `width` if it may widen them. Unless it does,
        `shape` may stay as it was."""
        if self.is_resident and len(self) * width <= _MOST_RESIDENT:
            return Rows(torch.cat([transform(chunk) for chunk in self.chunks()]))
        return self.lazily(transform, width)

    def lazily(self, transform: Transform, width: int) -> "Rows":
        """As `mapped`, but each piece goes through the function when it is read."""
        rows = Rows(self._source, self.device)
        rows._transform, rows.is_resident = transform, False
        rows.shape = (width,) if width > math.prod(self.shape) else self.shape
        return rows

    def require_finite(self) -> Self:
        spoiled = torch.cat([~c.isfinite().reshape(len(c), -1).all(1) for c in self.chunks()])
        if spoiled.any():
            raise ValueError(
                f"the data has NaN or infinite values in {int(spoiled.sum())} of its {len(self)} "
                f"rows, first in row {int(spoiled.nonzero()[0])} (counting from 0)"
            )
        return self

    def checksum(self) -> int:
        value = zlib.crc32(repr(self.shape).encode())
        for chunk in self.chunks():
            value = zlib.crc32(chunk.cpu().contiguous().numpy().data, value)
        return value

    def _floats(self, part: Tensor | NDArray[Any]) -> Tensor:
        if not isinstance(part, Tensor):
            wide = self.dtype == torch.float64
            part = torch.from_numpy(np.array(part, np.float64 if wide else np.float32, order="C"))
        return part.to(self.device, self.dtype)


def _checked(data: Any) -> Tensor | NDArray[Any]:
    if isinstance(data, Tensor):
        if data.layout != torch.strided:
            raise ValueError("the data is a sparse tensor; pass its to_dense()")
        if data.is_complex():
            raise ValueError("the data must be real numbers, not complex numbers")
        require_storage("the data", data)
        data = data.detach()
    else:
        if np.ma.is_masked(data):
            raise ValueError("the data has masked values; fill them, or drop their rows")
        try:
            data = np.asarray(data)
        except ValueError as error:
            raise ValueError(f"the data is not a rectangular array: {error}") from None
        if data.dtype.kind not in "biuf":
            kind = _KINDS.get(data.dtype.kind, data.dtype)
            raise ValueError(f"the data must be real numbers, not {kind}")
    if data.ndim == 0:
        raise ValueError("the data is one number; it must have one row for each example")
    if 0 in data.shape:
        raise ValueError(f"the data is empty: its shape is {tuple(data.shape)}")
    return data
