"""How a GPU kernel is given its work.

In a sweep, each program owns a block of x's rows or of freq's, streams a share of the other matrix
past it, and writes partial results of its own. A gather adds the shares in a fixed order. The
programs share out the work themselves, so the number of rows may be known on the device alone.
"""

import contextlib
import enum
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from genfast.backends.protocol import Planes

SCRATCH_BYTES = 64 << 20
# A gather adds an element's shares one after another.
MOST_SPLITS = 128
# Emulators pretend to this many multiprocessors: enough to split work, and few enough to loop.
_EMULATED_PROCESSORS = 1


class Kind(enum.IntEnum):
    """Who owns, what is summed, and the slopes ∂P whose product with the streamed matrix is the
    gradient. [a | b] is `wave`. Features are not normalised here."""

    ROWS = 0  # Σ over columns of [cos | sin] ⊙ weights; slopes b cos - a sin
    COLUMNS = 1  # Σ over rows of weights · cos and weights · sin; slopes weights (b cos - a sin)
    MATRIX_ROWS = 2  # no sums; slopes as for ROWS, with an [a | b] for each row in `weights`
    MATRIX_COLUMNS = 3  # the same slopes, for the columns

    @property
    def owns_rows(self) -> bool:
        return self in (Kind.ROWS, Kind.MATRIX_ROWS)

    @property
    def sums(self) -> int:
        return {Kind.ROWS: 1, Kind.COLUMNS: 2}.get(self, 0)


class Operands(NamedTuple):
    """The phases rows @ freq.T, both padded to the kernels' width.

    For Hadamard frequencies, `freq` is their table and the width is their block's. A gradient for
    their columns is one number, the sum of its slopes.
    """

    rows: Tensor
    freq: Tensor
    columns: int
    offsets: Tensor | None = None  # for Hadamard frequencies; a dense freq holds its own
    limit: Tensor | None = None  # int64, on the device: only so many leading rows count

    @property
    def is_hadamard(self) -> bool:
        return self.freq.ndim == 1

    @property
    def width(self) -> int:
        return self.rows.shape[1]

    def sides(self, kind: Kind) -> tuple[Tensor, Tensor]:
        """The owner and the stream."""
        return (self.rows, self.freq) if kind.owns_rows else (self.freq, self.rows)

    def counts(self, kind: Kind) -> tuple[int, int]:
        return (len(self.rows), self.columns) if kind.owns_rows else (self.columns, len(self.rows))

    def grad_width(self, kind: Kind) -> int:
        return 1 if self.is_hadamard and not kind.owns_rows else self.width


class Work(NamedTuple):
    """What a sweep and its gather both need in order to share out the work alike."""

    owners: int
    streamed: int
    limit: Tensor | None
    limited_side: int  # the count that `limit` replaces: 0 neither, 1 owners, 2 streamed
    programs: int
    block: int  # owners of a program
    tile: int  # streamed at a time


class Sweep(NamedTuple):
    kind: Kind
    operands: Operands
    weights: Tensor
    wave: Tensor | None
    sines: bool  # whether a matrix of weights has its second half
    sums: Tensor | None  # float64; a row for each owner of each program
    grads: Tensor | None  # float32; likewise


class Kernels(ABC):
    """A subclass launches each kernel on the current stream, and raises if a launch fails."""

    programs_per_processor: int

    @abstractmethod
    def width(self, dims: int) -> int:
        """The width that operands are padded to."""

    @abstractmethod
    def tile_shape(self, kind: Kind, o: Operands, with_grads: bool) -> tuple[int, int]: ...

    @abstractmethod
    def launch_features(self, o: Operands, norm: float, sines: bool, out: Tensor) -> None: ...

    @abstractmethod
    def launch_sweep(self, sweep: Sweep, work: Work) -> None: ...

    @abstractmethod
    def launch_gather(self, partial: Tensor, out: Tensor, work: Work) -> None: ...

    @abstractmethod
    def launch_signs(self, x: Tensor, planes: Planes, out: Tensor) -> None: ...

    def padded(self, matrix: Tensor) -> Tensor:
        if missing := self.width(matrix.shape[-1]) - matrix.shape[-1]:
            return torch.nn.functional.pad(matrix, (0, missing))
        return aligned(matrix)

    def sweep(
        self, kind: Kind, o: Operands, weights: Tensor, wave: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Each owner's sums and gradient. What was not asked for has no columns, and owners
        beyond the limit get zeros."""
        with_grads, owners = wave is not None or not kind.sums, o.counts(kind)[0]
        outputs = (kind.sums, torch.float64), (o.grad_width(kind) * with_grads, torch.float32)
        if not len(o.rows):
            sums, grads = (o.rows.new_zeros(owners, n, dtype=dtype) for n, dtype in outputs)
            return sums, grads
        work = self._plan(kind, o, with_grads)
        slots = work.programs * work.block
        sums, grads = (o.rows.new_empty(slots, n, dtype=dtype) for n, dtype in outputs)
        sines = weights.shape[-1] == 2 * o.columns
        wanted = sums if kind.sums else None, grads if with_grads else None
        with on_device(o.rows.device):
            self.launch_sweep(Sweep(kind, o, weights, wave, sines, *wanted), work)
            return self._gather(sums, work), self._gather(grads, work)

    def _plan(self, kind: Kind, o: Operands, with_grads: bool) -> Work:
        (owners, streamed), (block, tile) = o.counts(kind), self.tile_shape(kind, o, with_grads)
        blocks, tiles = -(-owners // block), -(-streamed // tile)
        processors = _processors(o.rows.device)
        wanted = processors * self.programs_per_processor
        affordable = SCRATCH_BYTES // (4 * block * o.grad_width(kind))
        if with_grads and affordable < wanted:
            wanted = affordable // processors * processors or affordable
        programs = min(max(blocks, wanted), blocks * min(tiles, MOST_SPLITS))
        side = 0 if o.limit is None else 1 if kind.owns_rows else 2
        return Work(owners, streamed, o.limit, side, programs, block, tile)

    def _gather(self, partial: Tensor, work: Work) -> Tensor:
        unsplit = work.limit is None and work.programs < 2 * -(-work.owners // work.block)
        if unsplit or not partial.numel():
            return partial[: work.owners]
        out = partial.new_empty(work.owners, partial.shape[1])
        self.launch_gather(partial, out, work)
        return out


def aligned(tensor: Tensor) -> Tensor:
    return tensor.clone() if tensor.data_ptr() % 16 else tensor


def on_device(device: torch.device) -> contextlib.AbstractContextManager[object]:
    return torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext()


@functools.cache
def _processors(device: torch.device) -> int:
    if device.type != "cuda":
        return _EMULATED_PROCESSORS
    return torch.cuda.get_device_properties(device).multi_processor_count


def probed_once(probe: Callable[..., str | None]) -> Callable[..., str | None]:
    """Caches a question about the machine, whose answer torch.compile then takes as a constant."""
    cached = functools.cache(probe)

    def constant(*args: object) -> str | None:
        return cached(*args)

    # torch.compiler.assume_constant_result, without its import of the whole compiler.
    constant._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return constant
