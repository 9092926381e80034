"""How fast the machine can multiply matrices, take cosines and move memory."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from genfast import functional as F

from . import trials


class Work(NamedTuple):
    """What no method can avoid. The same fields also hold the machine's rates, per second."""

    matrix: float  # floating-point operations in matrix products
    sine: float  # cosines and sines
    memory: float  # bytes of inputs and results

    def least_seconds(self, rates: "Work") -> tuple[float, str]:
        """At the rate that binds, and that rate's name."""
        return max((a / b, name) for a, b, name in zip(self, rates, self._fields, strict=True))


class Probe(NamedTuple):
    amount: float
    step: Callable[[], object]


@functools.cache
def probes() -> dict[str, Probe]:
    """For each field of Work, the fastest way that any library here has to do such work."""
    return {"matrix": _best(_products()), "sine": _best(_cosines()), "memory": _best(_transfers())}


def _best(candidates: list[Probe]) -> Probe:
    best = [0.0] * len(candidates)
    for _ in range(7):
        best = [
            max(rate, probe.amount / trials.seconds(probe.step))
            for rate, probe in zip(best, candidates, strict=True)
        ]
    return candidates[best.index(max(best))]


def _products() -> list[Probe]:
    size = 1152
    a, b, out = torch.randn(3, size, size)
    return [
        Probe(2 * size**3, lambda: torch.mm(a, b, out=out)),
        Probe(2 * size**3, lambda: np.matmul(a.numpy(), b.numpy(), out=out.numpy())),
    ]


def _cosines() -> list[Probe]:
    """With one column, a distance from the centre is little more than a sum of cosines."""
    phases, out = torch.randn(2, 1 << 18)
    x, freq, center = torch.randn(8192, 1), torch.randn(4096, 1), torch.randn(8192)
    return [
        Probe(32 * len(phases), lambda: [torch.cos(phases, out=out) for _ in range(32)]),
        Probe(len(x) * len(freq), lambda: F.ball_distance_sq(x, freq, 1.0, center)),
    ]


def _transfers() -> list[Probe]:
    whole = torch.ones(1 << 26)
    first, second = whole.chunk(2)
    steps: list[Callable[[], object]] = [whole.sum, whole.zero_, lambda: first.copy_(second)]
    return [Probe(whole.nbytes, step) for step in steps]
