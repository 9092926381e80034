"""What each GPU kernel computes, and its arguments. Triton and CUDA both implement these.

A tensor that is None reaches a kernel as a null pointer, and the work that needs it is left out.

Some work must follow that of several programs. Each takes a ticket when it is done, and the one
that gets the last does that work, in a fixed order. So no result depends on which program that is.
"""

import enum
import sys
from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from genfast.backends.protocol import Planes, Projection

# An element's shares are added one after another.
MOST_SPLITS = 128
# The columns of weights that one sweep takes.
MOST_RANK = 8
# The programs of prepare, hinge and finish, which each loop over their part of the work.
MOST_WORKERS = 256


class Kind(enum.IntEnum):
    """Who owns, what is summed, and the slopes ∂P whose product with the streamed matrix is the
    gradient. [a | b] is `wave`, and u is `row_weights`. Features are not normalised here.

    With several columns of weights, each has its own sums, and the slopes are Σ u (b cos - a sin).
    """

    ROWS = 0  # Σ over columns of [cos | sin] ⊙ weights; slopes b cos - a sin
    COLUMNS = 1  # Σ over rows of u cos and u sin; slopes u (b cos - a sin)
    MATRIX_ROWS = 2  # no sums; slopes as for ROWS, with an [a | b] for each row in `weights`
    MATRIX_COLUMNS = 3  # the same slopes, for the columns, and their sum

    @property
    def owns_rows(self) -> bool:
        return self in (Kind.ROWS, Kind.MATRIX_ROWS)

    @property
    def has_matrix(self) -> bool:
        return self >= Kind.MATRIX_ROWS

    @property
    def sums(self) -> int:
        return (1, 2, 0, 1)[self]


class Packing(NamedTuple):
    """How prepare stores a row: as `pieces` runs of `width` numbers, which add up to it."""

    width: int
    pieces: int = 1
    dtype: torch.dtype = torch.float32
    packs_freq: bool = False  # otherwise kernels read freq where it is


class Operands(NamedTuple):
    """What prepare writes, from which the other kernels find the phases."""

    p: Projection
    offsets: Tensor | None
    columns: int
    packing: Packing
    rows: Tensor  # x * scale, packed
    freq: Tensor  # packed, or p's own
    # float64, 4 × workers: the largest squared lengths of a row and of a frequency, the largest
    # offset, and parts of ‖center‖². The first three bound the phases, for kernels that need that.
    statistics: Tensor
    tickets: Tensor  # int32 zeros, which each kernel leaves as it found them
    workers: int
    room: int  # bytes of scratch memory that are left

    @property
    def is_hadamard(self) -> bool:
        return self.p.freq.ndim == 1


class Picked(NamedTuple):
    """Some of the rows. All are int64, and the host never learns the count."""

    size: Tensor | None = None  # their count
    order: Tensor | None = None  # starts with the picked rows' numbers
    places: Tensor | None = None  # each row's place in that order, or -1


class Shares(NamedTuple):
    """A sweep's results: for each split of the streamed rows, a row for each owner."""

    first: Tensor | None = None  # the first split's; it can be the gradient itself
    rest: Tensor | None = None  # the others'; without it they follow in `first`
    layout: Tensor | None = None  # int64: the number of splits, and the rows from one to the next


class Matching(NamedTuple):
    """Makes a sweep of the columns go on from its sums to the loss's matching term."""

    center: Tensor | None = None
    target: Tensor | None = None
    waves: Tensor | None = None  # out, 2 × 2D: the slopes by a row's features, of hinge and term
    target_grad: Tensor | None = None
    parts: Tensor | None = None  # out, float64: the term's part from each block of columns
    slope: float = 0.0  # Loss.hinge_slope
    unbiased: int = 0


class Sweep(NamedTuple):
    kind: Kind
    programs: int
    rank: int
    gain: float  # multiplies the gradient
    picked: Picked
    # rank × N, in the order of any picked rows. None is ones. ROWS ignores it for a rank of 1.
    row_weights: Tensor | None
    weights: Tensor | None  # rank × 2D; or a matrix of any floating type, N × 2D or N × D
    wave: Tensor | None  # rank × 2D
    sums: Shares  # float64; an owner's are kind.sums × rank
    grads: Shares  # float32
    matching: Matching


class HingeTerms(NamedTuple):
    """From the rows' products with the centre: the rows outside the ball, and the loss's terms."""

    dots: Shares
    grads: Shares  # added up into their first share, to free the rest
    radius_sq: Tensor
    matching_parts: Tensor | None
    outside: Tensor  # out, 2 × N: 1 or 0 for each row, and then ones
    picked: Picked  # out; only its count is always there
    parts: Tensor  # float64 scratch, 2 × workers
    terms: list[Tensor]  # out
    radius_grad: Tensor | None
    weight: float
    averaged: int
    unbiased: int


class Finish(NamedTuple):
    """Adds up shares into gradients. That of x * scale is `known` + row_weights ⊙ `rows`."""

    known: Tensor | None
    rows: Shares
    row_weights: Tensor | None
    picked: Picked  # which rows those are; its count is that of the rows outside
    x_grad: Tensor | None  # may be `known`, or the first share of `rows`
    scale_grad: Tensor | None
    scale_parts: Tensor | None  # float64 scratch, with a row of d for each group of workers
    columns: Shares  # added up into their first share, which is freq's gradient
    sums: Shares  # of the features of the rows outside, in the first of `rank` columns
    center: Tensor | None
    center_grad: Tensor | None
    rank: int
    slope: float


class Kernels(ABC):
    """A subclass launches each kernel on the current stream, and raises if a launch fails."""

    programs_per_processor: int
    finish_width: int  # the coordinates that a worker of finish takes at a time
    # A trial lowers these, to run on a small input the code that a large one would.
    most_processors, may_pack_freq = sys.maxsize, True

    @abstractmethod
    def packing(self, p: Projection, room: int) -> Packing:
        """A packed freq may take `room` bytes."""

    @abstractmethod
    def tile_shape(self, kind: Kind, o: Operands, with_grads: bool, rank: int) -> tuple[int, int]:
        """The owners of a program, and the rows that it streams at a time."""

    @abstractmethod
    def prepare(self, o: Operands, center: Tensor | None) -> None: ...

    @abstractmethod
    def features(self, o: Operands, norm: float, out: Tensor) -> None: ...

    @abstractmethod
    def sweep(self, o: Operands, sweep: Sweep) -> None: ...

    @abstractmethod
    def gather(self, sums: Shares, owners: int) -> None:
        """Adds up a sweep's sums into their first share."""

    @abstractmethod
    def hinge(self, o: Operands, hinge: HingeTerms) -> None: ...

    @abstractmethod
    def finish(self, o: Operands, finish: Finish) -> None: ...

    @abstractmethod
    def signs(self, x: Tensor, planes: Planes, out: Tensor) -> None: ...
