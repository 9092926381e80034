"""FINUFFT and cuFINUFFT behind one interface. Each is imported when a call first needs it."""

import functools
import importlib
import platform
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from genfast._utils.fork import delaying_forks
from genfast.backends.cpu import INSTRUCTION_SETS, side_by_side


class Grid(NamedTuple):
    tolerance: float
    upsampling: float
    is_large: bool  # whether it outgrows the cache, so that the points are worth sorting


class Plan(Protocol):
    """Each method takes and gives a vector in complex128."""

    def to_frequencies(self, u: Tensor) -> Tensor:
        """Σ u exp(iP), down each column."""

    def to_rows(self, c: Tensor) -> Tensor:
        """Σ c exp(-iP), along each row."""


class Library(Protocol):
    name: str

    def plan(self, rows: Tensor, freq: Tensor, grid: Grid) -> Plan:
        """For finite rows (d × N) and frequencies (d × D) in float64, whose grid fits in memory."""

    def threads(self) -> int:
        return 1

    def side_by_side(self, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
        return [task() for task in tasks]


@functools.cache
def installed(name: str) -> Any:
    """The module, or None if it is missing or cannot run here."""
    # FINUFFT's x86 wheels end the process with an illegal instruction on such a processor.
    is_x86 = platform.machine() in ("x86_64", "AMD64")
    if name == Finufft.name and is_x86 and "avx2" not in INSTRUCTION_SETS:
        return None
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


class _FinufftPlan:
    def __init__(self, rows: Tensor, freq: Tensor, grid: Grid) -> None:
        # A target costs far more to prepare than a source, so the targets are the fewer.
        self._from_rows = rows.shape[1] >= freq.shape[1]
        sources, targets = (rows, freq) if self._from_rows else (freq, rows)
        # FFTW's planner has a lock, which it also takes to destroy a plan.
        self._delay = delaying_forks()
        with self._delay:
            self._plan = installed(Finufft.name).Plan(
                3,
                len(rows),
                eps=grid.tolerance,
                isign=1 if self._from_rows else -1,
                upsampfac=grid.upsampling,
                spread_sort=int(grid.is_large),
                nthreads=1,
                # Large phases limit the accuracy, as they do that of the direct kernels.
                allow_tol_too_small=1,
                showwarn=0,
            )
            self._plan.setpts(*_coordinates(sources.numpy()), *_coordinates(targets.numpy()))

    def __del__(self) -> None:
        with self._delay:
            self._plan = None

    def to_frequencies(self, u: Tensor) -> Tensor:
        return self._run(u, not self._from_rows)

    def to_rows(self, c: Tensor) -> Tensor:
        return self._run(c, self._from_rows)

    def _run(self, values: Tensor, is_adjoint: bool) -> Tensor:
        execute = self._plan.execute_adjoint if is_adjoint else self._plan.execute
        return torch.from_numpy(execute(values.numpy()))


class Finufft(Library):
    """Each plan runs on one of torch's threads. FINUFFT's own threads add in any order, and may
    belong to a second OpenMP runtime, which competes with torch's and does not survive a fork."""

    name = "finufft"

    def plan(self, rows: Tensor, freq: Tensor, grid: Grid) -> Plan:
        return _FinufftPlan(rows, freq, grid)

    def threads(self) -> int:
        return torch.get_num_threads()

    def side_by_side(self, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
        return side_by_side(tasks)


class _CufinufftPlan:
    """It has no adjoint, so each direction has a plan of its own. Only one is held at a time."""

    def __init__(self, rows: Tensor, freq: Tensor, grid: Grid) -> None:
        self._rows, self._freq, self._grid, self._sign = rows, freq, grid, 0
        self._plan: Any = None

    def to_frequencies(self, u: Tensor) -> Tensor:
        return self._planned(1, self._rows, self._freq).execute(u)

    def to_rows(self, c: Tensor) -> Tensor:
        return self._planned(-1, self._freq, self._rows).execute(c)

    def _planned(self, sign: int, sources: Tensor, targets: Tensor) -> Any:
        if sign != self._sign:
            self._plan, self._sign = None, 0
            self._plan = installed(Cufinufft.name).Plan(
                3,
                len(sources),
                eps=self._grid.tolerance,
                isign=sign,
                dtype="complex128",
                upsampfac=self._grid.upsampling,
                gpu_device_id=sources.device.index,
            )
            self._plan.setpts(*_coordinates(sources), *_coordinates(targets))
            self._sign = sign
        return self._plan


class Cufinufft(Library):
    """On the default stream."""

    name = "cufinufft"

    def plan(self, rows: Tensor, freq: Tensor, grid: Grid) -> Plan:
        return _CufinufftPlan(rows, freq, grid)


def _coordinates(points: Any) -> list[Any]:
    return [*points, None, None][:3]
