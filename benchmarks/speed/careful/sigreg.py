"""SIGReg from one cosine and one sine for each projection, by Chebyshev's recurrence."""

import functools
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from . import kernels
from .operations import Backward, by_hand
from .tiles import Plan, slices

_POINTS = 16
_TILE_ELEMENTS = 1 << 17, 1 << 18, 1 << 19
# With these signs, each step of the recurrence is one operation in place.
_SIGNS = [1.0 if h % 4 < 2 else -1.0 for h in range(1, _POINTS + 1)]


def _signed_waves(phases: Tensor) -> Iterator[Tensor]:
    """The sign times [cos hP, sin hP] for h = 1, 2, ..., in two buffers that take turns."""
    before, now = phases.new_empty(2, 2, *phases.shape)
    before[0], before[1] = 1, 0
    torch.sin(phases, out=now[1])
    now[0] = cos = phases.cos_()
    for h in range(1, _POINTS):
        yield now
        before, now = now, before.addcmul_(cos, now, value=-2 if h % 2 else 2)
    yield now


def _waves(phases: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    now = phases.cos(), phases.sin()
    before, twice = (torch.ones_like(phases), torch.zeros_like(phases)), 2 * now[0]
    for _ in range(_POINTS):
        yield now
        before, now = now, (twice * now[0] - before[0], twice * now[1] - before[1])


def _sums(phases: Tensor) -> list[Tensor]:
    return [wave.sum(1) for pair in _waves(phases) for wave in pair]


def _slopes(phases: Tensor, weight: Tensor) -> Tensor:
    terms = (
        cos * weight[2 * h, :, None] + sin * weight[2 * h + 1, :, None]
        for h, (cos, sin) in enumerate(_waves(phases))
    )
    return functools.reduce(torch.add, terms)


def _harmonic_sums(plan: Plan, freq: Tensor, z: Tensor) -> tuple[Tensor, Backward]:
    """Of shape (G, H, 2, D). A tile has plan.height directions, and all the rows of one group."""
    out, signs = z.new_empty(len(z), _POINTS, 2, len(freq)), z.new_tensor(_SIGNS)[:, None, None]
    tiles = [(g, down) for g in range(len(z)) for down in slices(len(freq), plan.height)]
    is_eager = plan.mode == "eager"
    for g, down in tiles:
        phases = freq[down] @ z[g].T
        if is_eager:
            sums = torch.stack([waves.sum(2) for waves in _signed_waves(phases)]) * signs
        else:
            sums = torch.stack(kernels.kernel(_sums)(phases)).unflatten(0, (_POINTS, 2))
        out[g, ..., down] = sums

    def backward(grad: Tensor, needs: Sequence[bool]) -> Sequence[Tensor | None]:
        by_z, multiples = torch.zeros_like(z), torch.arange(1, _POINTS + 1)[:, None, None]
        weight = torch.stack([grad[:, :, 1], -grad[:, :, 0]], 2)
        weight *= multiples * signs if is_eager else multiples
        for g, down in tiles:
            phases, own = freq[down] @ z[g].T, weight[g, ..., down]
            if is_eager:
                both = phases.new_zeros(2, *phases.shape)
                for waves, factors in zip(_signed_waves(phases), own[..., None], strict=True):
                    both.addcmul_(waves, factors)
                slopes = both[0].add_(both[1])
            else:
                slopes = kernels.kernel(_slopes)(phases, own.flatten(0, 1).contiguous().detach())
            by_z[g].addmm_(slopes.T, freq[down])
        return [by_z]

    return out, backward


def sigreg(plan: Plan, z: Tensor, directions: Tensor) -> Tensor:
    step, rows = 3 / _POINTS, z.shape[1]
    normal = (-(torch.arange(1, _POINTS + 1) * step).square() / 2).exp()
    weights, target = 2 * step * normal, torch.stack([normal, 0 * normal], 1)[..., None]
    weights[-1] /= 2
    gaps = by_hand(_harmonic_sums, plan, directions * step)(z) - rows * target
    return gaps.square().sum((0, 2, 3)) @ weights / (rows * len(z) * len(directions))


def sigreg_formulas(rows: int, count: int) -> Iterator[tuple[Plan, Callable[..., Tensor]]]:
    for height in sorted({min(count, max(2, each // rows)) for each in _TILE_ELEMENTS}):
        for plan in Plan("eager", height, rows), Plan("compiled", height, rows):
            yield plan, functools.partial(sigreg, plan)
