"""The timed work and its targets."""

import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import genfast
from genfast import functional as F

from .peers import Function

HINGE, GENERATOR, FEATURES = "ball_hinge_loss", "generator_loss", "fourier_features"
_GRADIENTS = {HINGE: ("x", "scale", "center", "radius_sq"), GENERATOR: ("x",)}
# Beyond this many phases the expected results are computed in float32, to finish in minutes.
_MOST_PHASES_IN_FLOAT64 = 1 << 28


@dataclass(frozen=True)
class Workload:
    operation: str
    rows: int
    dims: int
    frequencies: int
    outside: float = 0.1
    backward: bool = True
    target: float | None = 1  # the least ratio to the fastest peer; None runs no peers
    against: str | None = None  # the one peer that the target refers to, if not the fastest

    def __str__(self) -> str:
        shape = f"{self.rows}x{self.dims}x{self.frequencies}"
        if self.operation == FEATURES:
            return f"{self.operation}-{shape}-{'backward' if self.backward else 'forward'}"
        return f"{self.operation}-{shape}-outside{self.outside:.0%}"

    @property
    def gradients(self) -> tuple[str, ...]:
        return _GRADIENTS.get(self.operation, ("x", "scale")) if self.backward else ()

    @property
    def product_flops(self) -> float:
        """In the matrix products that no method can avoid. Trig is not counted."""
        backward = self.outside if self.operation == HINGE else self.backward
        return 2 * self.rows * self.dims * self.frequencies * (1 + backward)


def _both_losses(*shape: int, outside: float = 0.1, target: float | None = 1) -> list[Workload]:
    rows, dims, frequencies = shape
    return [Workload(op, rows, dims, frequencies, outside, target=target) for op in _GRADIENTS]


_TARGETS = {
    (4096, 2, 4096): (20, 8),
    (1024, 32, 16384): (8, 4),
    (256, 784, 5000): (1.7, 1.1),
    (64, 1, 100): (1, 1),
}
_BETWEEN = [(2048, 8, 8192), (512, 128, 8192), (1001, 13, 3001), (333, 301, 2503), (17, 5, 259)]
HEADLINE = [
    Workload(operation, *shape, target=target)
    for shape, targets in _TARGETS.items()
    for operation, target in zip(_GRADIENTS, targets, strict=True)
]
# At 8192 × 32 with D = 2^20, the feature matrix would take 64 GiB.
SCALING = [
    workload
    for rows, frequencies in [(512, 16), (2048, 16), (8192, 16), (8192, 18), (8192, 20)]
    for workload in _both_losses(rows, 32, 2**frequencies, target=None)
]
WORKLOADS = [
    *HEADLINE,
    *(
        Workload(FEATURES, 4096, 32, 4096, backward=b, target=2, against="eager")
        for b in (False, True)
    ),
    *(workload for shape in _TARGETS for workload in _both_losses(*shape, outside=1)),
    *(workload for shape in _BETWEEN for workload in _both_losses(*shape)),
    *SCALING,
]


class Problem:
    """A workload's seeded inputs."""

    def __init__(self, workload: Workload, device: str = "cpu", is_hadamard: bool = False) -> None:
        self.workload = workload
        rng = torch.Generator().manual_seed(0)
        rows, dims = workload.rows, workload.dims
        x = torch.randn(rows, dims, generator=rng)
        freq: Any = (
            genfast.HadamardFrequencies(dims, workload.frequencies, seed=0)
            if is_hadamard
            else torch.randn(workload.frequencies, dims, generator=rng)
        )
        scale = (0.5 + torch.rand(dims, generator=rng)) / dims**0.5
        x, freq, scale = x.to(device), freq.to(device), scale.to(device)
        self.inputs: dict[str, Any] = {"x": x, "freq": freq, "scale": scale}
        self.incoming = None
        if workload.operation == FEATURES:
            self.incoming = torch.randn(rows, 2 * workload.frequencies, generator=rng).to(device)
            return
        center = F.mean_embedding(
            torch.randn(256, dims, generator=rng).to(device) + 0.3, freq, scale
        )
        distances = F.ball_distance_sq(x, freq, scale, center)
        self.inputs |= {"center": center, "radius_sq": _radius_sq(distances, workload.outside)}
        if workload.operation == GENERATOR:
            self.inputs["target"] = 0.9 * center

    def step(self, function: Function, inputs: dict[str, Tensor]) -> list[Tensor]:
        """One forward and backward pass: the result, then the gradients."""
        result = function(**inputs)
        leaves = [inputs[name] for name in self.workload.gradients]
        return [result, *(torch.autograd.grad(result, leaves, self.incoming) if leaves else ())]

    def leaves(self, dtype: torch.dtype = torch.float32) -> dict[str, Tensor]:
        return {
            name: value.detach().to(dtype).requires_grad_(name in self.workload.gradients)
            if isinstance(value, Tensor)
            else value
            for name, value in self.inputs.items()
        }

    @functools.cached_property
    def expected(self) -> list[Tensor]:
        small = self.workload.rows * self.workload.frequencies <= _MOST_PHASES_IN_FLOAT64
        inputs = self.leaves(torch.float64 if small else torch.float32)
        with genfast.backend("reference"):
            return [t.detach() for t in self.step(getattr(F, self.workload.operation), inputs)]


def _radius_sq(distances: Tensor, outside: float) -> Tensor:
    """In the wider of two gaps at the quantile, so that rounding decides no row's side."""
    if outside == 1:
        return distances.min() / 2
    first = round(len(distances) * (1 - outside)) - 2
    around = distances.sort().values[first : first + 3]
    gap = int(around.diff().argmax())
    return around[gap : gap + 2].mean()
