"""The back ends that compute a sum by transforms where that is faster, and directly elsewhere."""

import logging
import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from genfast.backends import blocks
from genfast.backends.cpu import CpuBackend, instruction_set
from genfast.backends.loss import Loss
from genfast.backends.protocol import (
    DOTS,
    SUMS,
    Backend,
    Gradients,
    Projection,
    Wanted,
    rank_of,
)

from .costs import Job, Rates, best_layout, could_pay
from .libraries import Finufft, Library, installed
from .transforms import Transforms, transforms_for

MOST_DIMS = 3
# No call with fewer phases and columns of weights can gain, and it should not pay for asking.
_LEAST_PHASES = 1 << 22
# Nanoseconds for a phase, on one core in float32 with AVX-512: for its cosine and sine, for each
# column of x, and for each product with a column of weights.
_PHASE, _COORDINATE, _PRODUCT = 0.24, 0.05, 0.04
_SLOWDOWNS, _FLOAT64_SLOWDOWN = {"avx512": 1.0, "avx2": 1.8, "baseline": 5.0}, 3.0
# Shares of a plain sum's time: for the estimate that tells which rows lie outside a ball, and for
# what a sum may cost if it is to beat the fused matching loss.
_SHARE_FOR_SCREENING, _SHARE_FOR_MATCHING = 0.35, 0.5

_log = logging.getLogger("genfast")
_DIRECT = "N = %d, D = %d, d = %d: direct kernels, since %s"
_TRANSFORMS = "N = %d, D = %d, d = %d: transforms on %s"

# The number of columns of weights in a call of `contract`, and what is wanted of it.
Step = tuple[int, Wanted]


class WithTransforms(Backend):
    """Comes before a back end in a class's bases. `direct` is such a back end, without it."""

    direct: Backend
    rates: Rates
    library: Library

    @abstractmethod
    def slowdown(self, p: Projection) -> float:
        """The direct kernels' time, over that of one core in float32 with AVX-512."""

    def obstacle(self, p: Projection) -> str | None:
        """Why the library cannot be used now."""
        return None if installed(self.library.name) else f"{self.library.name} is not installed"

    def prefers_blocks(self, p: Projection, rank: int, wanted: Wanted) -> bool:
        prefers = self.direct.prefers_blocks(p, rank, wanted)
        return prefers and not self._could_pay(p, [(rank, wanted)])

    def contract(
        self,
        p: Projection,
        weight: Tensor | None,
        row_weight: Tensor | None,
        wanted: Wanted,
        *kept: Any,
    ) -> Gradients:
        steps, share = [(rank_of(weight, row_weight), wanted)], 1.0
        if not self._could_pay(p, steps):
            return self.direct.contract(p, weight, row_weight, wanted, *kept)
        if p.groups:
            return blocks.contract_groups(self.contract, p, weight, row_weight, wanted)
        # Unless their own sums are wanted, the direct kernels skip rows of weight zero.
        if row_weight is not None and not wanted[4]:
            share = int(row_weight.any(1).count_nonzero()) / len(row_weight)
        chosen = self._faster(p, steps, [weight, row_weight], share)
        return blocks.contract(chosen, p, weight, row_weight, wanted, *kept)

    def matching_loss(
        self, p: Projection, target: Tensor, unbiased: bool, wanted: Wanted
    ) -> tuple[Tensor, Gradients]:
        if self._could_pay(p, steps := [(1, SUMS)]):
            first = Projection(*(t[0] if t.ndim == 3 else t for t in p))
            # The fused kernel's gradient costs little more, and a transform's d times as much.
            share = _SHARE_FOR_MATCHING if wanted[0] else 1
            if self._faster(first, steps, [target], share) is not self.direct:
                return Backend.matching_loss(self, p, target, unbiased, wanted)
        return self.direct.matching_loss(p, target, unbiased, wanted)

    def harmonic_means(
        self, p: Projection, harmonics: int, weight: Tensor | None, wanted: Wanted
    ) -> Gradients:
        return self.direct.harmonic_means(p, harmonics, weight, wanted)

    def ball_distance_sq(self, p: Projection, center: Tensor) -> Tensor:
        if not self._could_pay(p, steps := [(1, DOTS)]):
            return self.direct.ball_distance_sq(p, center)
        return self._faster(p, steps, [center]).ball_distance_sq(p, center)

    def enclosing_loss(
        self, p: Projection, loss: Loss, wanted: Wanted
    ) -> tuple[list[Tensor], Gradients]:
        matches = loss.target is not None
        steps: list[Step] = [(1, [False, False, False, matches, True])]
        if any(wanted):
            steps.append((1 + matches, [*wanted[:4], False]))
        # The direct kernels' second pass takes only the rows outside, unless it is for matching.
        share = 1 if matches and any(wanted[:3]) else 1 / len(steps)
        share *= 1 if matches else _SHARE_FOR_SCREENING
        if not self._could_pay(p, steps, share):
            return self.direct.enclosing_loss(p, loss, wanted)
        chosen = self._faster(p, steps, [loss.center, loss.target], share)
        return chosen.enclosing_loss(p, loss, wanted)

    def _could_pay(self, p: Projection, steps: Sequence[Step], share: float = 1) -> bool:
        """For each group, before any value is read. `share` is how much of their work for those
        steps the direct kernels would do."""
        shape, stored = p.x.shape, p.freq.shape
        if shape[-1] > MOST_DIMS or len(stored) < 2:
            return False
        if shape[-2] * stored[-2] * steps[0][0] < _LEAST_PHASES:
            return False
        job, direct = self._job(p, steps)
        reason = self.obstacle(p) if could_pay(job, share * direct) else "the sizes are too small"
        if reason:
            _log.debug(_DIRECT, *job[:3], reason)
        return not reason

    def _job(self, p: Projection, steps: Sequence[Step]) -> tuple[Job, float]:
        """With the direct kernels' time for it."""
        (rows, dims), count = p.x.shape[-2:], p.frequencies
        transforms = sum(rank * transforms_for(dims, wanted) for rank, wanted in steps)
        products = sum(rank * (any(w[:3]) + w[3] + w[4]) for rank, w in steps)
        phase = len(steps) * (_PHASE + _COORDINATE * dims) + _PRODUCT * products
        job = Job(rows, count, dims, p.x.dtype, transforms, self.library.threads(), self.rates)
        return job, rows * count * phase * self.slowdown(p)

    def _faster(
        self,
        p: Projection,
        steps: Sequence[Step],
        weights: Sequence[Tensor | None],
        share: float = 1,
    ) -> Backend:
        job, direct = self._job(p, steps)
        found = best_layout(job, share * direct, p)
        # A transform would spread such a weight over other results than a plain sum does.
        if not (isinstance(found, str) or all(map(_is_finite, weights))):
            found = "a weight is not finite"
        if isinstance(found, str):
            _log.debug(_DIRECT, *job[:3], found)
            return self.direct
        _log.debug(_TRANSFORMS, *job[:3], found[0])
        return Transforms(*found, self.library, self.direct)


def _is_finite(weight: Tensor | None) -> bool:
    return weight is None or math.isfinite(weight.detach().sum())


class CpuWithFinufft(WithTransforms, CpuBackend):
    # Measured on Zen 4.
    rates = Rates(1e6, 1.8e5, 14, 9.5, 3.2, 0.42, 19, 22, upsamplings=(3, 2, 1.5, 1.25))
    library = Finufft()

    def __init__(self, half: torch.dtype | None = None) -> None:
        super().__init__(half)
        self.direct = CpuBackend(half)

    def slowdown(self, p: Projection) -> float:
        precision = _FLOAT64_SLOWDOWN if p.x.dtype is torch.float64 else 1
        return precision * _SLOWDOWNS[instruction_set()] / torch.get_num_threads()
