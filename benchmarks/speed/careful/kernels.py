"""The element-wise work on one tile of phases, for torch.compile to fuse."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# A tile's rows and its transposed frequencies, where the projection is fused as well.
Factors = tuple[Tensor, Tensor]


def compiled(function: Callable[..., Any], dynamic: bool = True) -> Callable[..., Any]:
    """With `dynamic`, one compilation serves every size, so tuning a tile's size costs none."""
    # Otherwise the first call's sizes would decide whether later ones get threads.
    options = {"cpp.dynamic_threads": dynamic, "cpp.threads": torch.get_num_threads()}
    settings: dict[str, Any] = {"options": options, "recompile_limit": 256}
    return torch.compile(function, fullgraph=True, dynamic=dynamic, **settings)


kernel = functools.cache(compiled)


def _phases(tile: Tensor | Factors) -> Tensor:
    if isinstance(tile, Tensor):
        return tile
    rows, columns = tile
    return functools.reduce(torch.add, (rows[:, k, None] * each for k, each in enumerate(columns)))


def reductions(
    tile: Tensor | Factors,
    shift: Tensor,
    amplitude: Tensor,
    values: Tensor | None,
    dots: bool,
    slopes: bool,
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """Those of Phases.sweep. Without Factors the slopes are by phase, and await their product."""
    phases = _phases(tile) + shift
    cos, sin = phases.cos(), phases.sin()
    along = (cos * amplitude).sum(1) if dots else None
    down = (
        None if values is None else torch.stack([(w * values[:, None]).sum(0) for w in (cos, sin)])
    )
    if not slopes:
        return along, down, None
    if isinstance(tile, Tensor):
        return along, down, sin * amplitude
    return along, down, torch.stack([(sin * amplitude * each).sum(1) for each in tile[1]], 1)


def waves(phases: Tensor) -> tuple[Tensor, Tensor]:
    return phases.cos(), phases.sin()


def cosines(phases: Tensor) -> Tensor:
    return phases.cos()


def sines_times(phases: Tensor, factors: Tensor) -> Tensor:
    return phases.sin() * factors


def phase_slopes(waves: Tensor, by_waves: Tensor) -> Tensor:
    """Both have shape (rows, 2, D), with the cosines first."""
    return waves[:, 0] * by_waves[:, 1] - waves[:, 1] * by_waves[:, 0]


def signs(projections: Tensor, thresholds: Tensor) -> Tensor:
    return torch.where(projections >= thresholds, 1.0, -1.0)


def bits(projections: Tensor, thresholds: Tensor) -> Tensor:
    return projections >= thresholds
