"""What each GPU kernel computes, and its arguments. Triton and CUDA both implement these.

A tensor that is None reaches a kernel as a null pointer, and the work that needs it is left out.
With groups, a matrix of x's rows or of freq's holds one group's after another, unless it is shared.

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
# The harmonics whose sums one sweep takes. For a gradient it takes any number.
MOST_HARMONICS = 16
# Groups with fewer rows would leave most of a tile empty, and so they get lower tiles.
_FEW_ROWS = 64
# The programs of prepare, hinge and finish, which each loop over their part of the work.
MOST_WORKERS = 256


class Kind(enum.IntEnum):
    """Who owns, what is summed, and the slopes ∂P whose product with the streamed matrix is the
    gradient. [a | b] is `wave`, and u is `row_weights`. Features are not normalised here.

    With several columns of weights, each has its own sums, and the slopes are Σ u (b cos - a sin).
    For harmonics, column h has the cosines and sines of h P, and a sweep gives sums or a gradient.
    """

    ROWS = 0  # Σ over columns of [cos | sin] ⊙ weights; slopes u (b cos - a sin)
    COLUMNS = 1  # Σ over rows of u cos and u sin; the same slopes
    MATRIX_ROWS = 2  # no sums; slopes b cos - a sin, with an [a | b] for each row in `weights`
    MATRIX_COLUMNS = 3  # the same slopes, for the columns, and their sum
    HARMONIC_ROWS = 4  # no sums; slopes Σ h (b cos - a sin)
    HARMONIC_COLUMNS = 5  # Σ over rows of cos and sin; or the same slopes

    @property
    def owns_rows(self) -> bool:
        return self % 2 == 0

    @property
    def has_matrix(self) -> bool:
        return self in (Kind.MATRIX_ROWS, Kind.MATRIX_COLUMNS)

    @property
    def is_harmonic(self) -> bool:
        return self >= Kind.HARMONIC_ROWS

    @property
    def sums(self) -> int:
        return (1, 2, 0, 1, 0, 2)[self]


def has_few_rows(p: Projection) -> bool:
    return bool(p.groups) and p.x.shape[-2] < _FEW_ROWS


class Packing(NamedTuple):
    """How prepare stores a row: as `pieces` runs of `width` numbers, which add up to it."""

    width: int
    pieces: int = 1
    dtype: torch.dtype = torch.float32
    packs_freq: bool = False  # otherwise kernels read freq where it is
    half: torch.dtype | None = None  # products round to this, unless the phases are large


class Operands(NamedTuple):
    """What prepare writes, from which the other kernels find the phases."""

    p: Projection
    offsets: Tensor | None
    groups: int  # 1 without any
    row_count: int  # of one group, like the columns
    columns: int
    packing: Packing
    rows: Tensor  # x * scale, packed
    half_rows: Tensor | None  # the same, rounded to packing.half
    freq: Tensor  # packed, or p's own
    # float64, 6 × workers: the largest squared lengths of a row and of a frequency, the largest
    # offset, and parts of ‖center‖². The first three bound the phases, for kernels that need that.
    # With half_rows, the largest sums of fourth powers in a row and in a frequency follow.
    statistics: Tensor
    tickets: Tensor  # int32 zeros, which each kernel leaves as it found them
    workers: int
    room: int  # bytes of scratch memory that are left

    @property
    def is_hadamard(self) -> bool:
        return self.p.freq.ndim == 1

    @property
    def steps(self) -> tuple[int, int]:
        """The rows of x, and of freq, from one group to the next."""
        x, freq, _ = self.p
        return self.row_count if x.ndim == 3 else 0, self.columns if freq.ndim == 3 else 0

    @property
    def all_columns(self) -> int:
        """The rows of freq in all groups."""
        return self.groups * self.steps[1] or self.columns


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
    # N × rank for each group. COLUMNS takes them in the order of any picked rows. None is ones.
    row_weights: Tensor | None
    weights: Tensor | None  # 2D × rank for each group; or a matrix of any type, N × 2D or N × D
    wave: Tensor | None  # 2D × rank for each group
    sums: Shares  # float64; a share is kind.sums × owners × rank for each group
    grads: Shares  # float32
    matching: Matching
    out: Tensor | None  # gain times the sums, in float32, if the work is not split
    # Whether the groups share the owners. A program then streams past them one group after another.
    pooled: bool
    # Whether the weights are rank × N and rank × 2D instead, as Hadamard frequencies need.
    transposed: bool
    skipped: int  # the harmonics before the first that is summed


class Discrepancy(NamedTuple):
    """From each group's mean features: its matching term, and the term's slopes."""

    means: Tensor  # G × 2D, replaced by the slopes by a row's features
    target: Tensor
    target_grad: Tensor | None
    losses: Tensor  # out
    unbiased: int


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
    def gather(self, sums: Shares, owners: int, out: Tensor | None, gain: float) -> None:
        """Adds up a sweep's sums: into `out`, times the gain, or else into their first share."""

    @abstractmethod
    def discrepancy(self, o: Operands, terms: Discrepancy) -> None: ...

    @abstractmethod
    def hinge(self, o: Operands, hinge: HingeTerms) -> None: ...

    @abstractmethod
    def finish(self, o: Operands, finish: Finish) -> None: ...

    @abstractmethod
    def signs(self, x: Tensor, planes: Planes, out: Tensor) -> None: ...
