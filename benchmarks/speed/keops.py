"""KeOps under careful PyTorch's formulas: one shifted cosine, and no gradient for rows inside.

It does reductions along one axis, so it cannot store features or pack signs.
"""

import functools
import importlib.util
from collections.abc import Callable

from torch import Tensor

from . import careful
from .careful.tiles import Phases, Request, Swept


class _LazyPhases(Phases):
    def accumulate(self, found: Swept, request: Request) -> None:
        from pykeops.torch import Vi, Vj

        freq, amplitude = Vj(self.freq.contiguous()), Vj(request.amplitude[:, None])
        phases = (Vi(self.rows) | freq) + Vj(request.shift[:, None])
        if request.dots:
            found.dots.add_((phases.cos() * amplitude).sum(1)[:, 0])
        if request.values is not None:
            waves = phases.cos().concat(phases.sin())
            found.sums.add_((waves * Vi(request.values[:, None])).sum(0).T)
        if request.slopes:
            found.slopes.add_((phases.sin() * amplitude * freq).sum(1))


class _LazyPlan(careful.Plan):
    def phases(self, rows: Tensor, freq: Tensor, kept: Tensor | None = None) -> Phases:
        return _LazyPhases(rows, freq, self)


def formula(operation: str, outputs: int = 1) -> Callable[..., Tensor] | None:
    """None if KeOps is not installed, or is not meant for the work."""
    if not importlib.util.find_spec("pykeops") or operation.endswith("features") or outputs > 1:
        return None
    return functools.partial(careful.OPERATIONS[operation], _LazyPlan("eager", 0, 0))
