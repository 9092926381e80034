"""FINUFFT and cuFINUFFT behind one interface. Each is imported when a call first needs it."""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from genfast.backends.cpu import side_by_side


class Grid(NamedTuple):
    tolerance: float
    upsampling: float
    is_large: bool  # whether it outgrows the cache, so that the points are worth sorting


class Plan(NamedTuple):
    """Each takes and gives a vector in complex128."""

    to_frequencies: Callable[[Tensor], Tensor]  # Σ u exp(iP), down each column
    to_rows: Callable[[Tensor], Tensor]  # Σ c exp(-iP), along each row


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
    """The module, or None."""
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


class Finufft(Library):
    """Each plan runs on one of torch's threads. FINUFFT's own threads add in any order, and may
    belong to a second OpenMP runtime, which competes with torch's and does not survive a fork."""

    name = "finufft"

    def plan(self, rows: Tensor, freq: Tensor, grid: Grid) -> Plan:
        # A target costs far more to prepare than a source, so the targets are the fewer.
        from_rows = rows.shape[1] >= freq.shape[1]
        plan = installed(self.name).Plan(
            3,
            len(rows),
            eps=grid.tolerance,
            isign=1 if from_rows else -1,
            upsampfac=grid.upsampling,
            spread_sort=int(grid.is_large),
            nthreads=1,
            # Large phases limit the accuracy, as they do that of the direct kernels.
            allow_tol_too_small=1,
            showwarn=0,
        )
        sources, targets = (rows, freq) if from_rows else (freq, rows)
        plan.setpts(*_coordinates(sources.numpy()), *_coordinates(targets.numpy()))

        def forward(values: Tensor) -> Tensor:
            return torch.from_numpy(plan.execute(values.numpy()))

        def adjoint(values: Tensor) -> Tensor:
            return torch.from_numpy(plan.execute_adjoint(values.numpy()))

        return Plan(forward, adjoint) if from_rows else Plan(adjoint, forward)

    def threads(self) -> int:
        return torch.get_num_threads()

    def side_by_side(self, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
        return side_by_side(tasks)


class Cufinufft(Library):
    name = "cufinufft"

    def plan(self, rows: Tensor, freq: Tensor, grid: Grid) -> Plan:
        """It has no adjoint, so each direction has a plan of its own, from its first use."""

        @functools.cache
        def planned(sign: int) -> Any:
            plan = installed(self.name).Plan(
                3,
                len(rows),
                eps=grid.tolerance,
                isign=sign,
                dtype="complex128",
                upsampfac=grid.upsampling,
                gpu_device_id=rows.device.index,
                gpu_stream=torch.cuda.current_stream(rows.device).cuda_stream,
            )
            sources, targets = (rows, freq) if sign > 0 else (freq, rows)
            plan.setpts(*_coordinates(sources), *_coordinates(targets))
            return plan

        return Plan(lambda u: planned(1).execute(u), lambda c: planned(-1).execute(c))


def _coordinates(points: Any) -> list[Any]:
    return [*points, None, None][:3]
