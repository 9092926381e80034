"""An operation at a size, and its seeded inputs."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import genfast
from benchmarks.harness.limits import Work
from genfast import functional as F

from .peers import Function

HINGE, GENERATOR, FEATURES = "ball_hinge_loss", "generator_loss", "fourier_features"
LOSSES = HINGE, GENERATOR
# Any other operation has gradients for x and the scale.
_GRADIENTS = {
    HINGE: ("x", "scale", "center", "radius_sq"),
    GENERATOR: ("x",),
    "mmd_loss": ("x",),
    "feature_dot": ("x", "scale", "weight"),
    "feature_sum": ("x", "scale", "values"),
    "ball_distance_sq": ("x", "scale", "center"),
}
# Their forward pass needs one cosine for each phase. The others need its sine too.
_ONE_WAVE = HINGE, "cosine_features", "feature_dot", "ball_distance_sq"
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
    outputs: int = 1  # of feature_dot

    def __str__(self) -> str:
        shape = f"{self.rows}x{self.dims}x{self.frequencies}"
        if self.operation in LOSSES:
            return f"{self.operation}-{shape}-outside{self.outside:.0%}"
        shape += f"x{self.outputs}" * (self.outputs > 1)
        return f"{self.operation}-{shape}-{'backward' if self.backward else 'forward'}"

    @property
    def label(self) -> str:
        parts = [f"`{self.operation}`", f"{self.rows} × {self.dims}", f"D = {self.frequencies}"]
        parts += [f"{self.outside:.0%} outside"] * (self.operation in LOSSES)
        parts += [f"{self.outputs} outputs"] * (self.outputs > 1)
        return ", ".join(parts + ["forward only"] * (not self.backward))

    @property
    def gradients(self) -> tuple[str, ...]:
        return _GRADIENTS.get(self.operation, ("x", "scale")) if self.backward else ()

    def at_most(self, size: int) -> "Workload":
        rows, dims, count = (min(n, size) for n in (self.rows, self.dims, self.frequencies))
        return dataclasses.replace(self, rows=rows, dims=dims, frequencies=count)


class Problem:
    """A workload's seeded inputs."""

    def __init__(
        self, workload: Workload, device: str = "cpu", is_hadamard: bool = False, freq: Any = None
    ) -> None:
        self.workload = workload
        rng = torch.Generator().manual_seed(0)
        operation, rows, dims = workload.operation, workload.rows, workload.dims
        count, outputs = workload.frequencies, (workload.outputs,) * (workload.outputs > 1)

        def normal(*shape: int) -> Tensor:
            return torch.randn(shape, generator=rng).to(device)

        x = normal(rows, dims)
        if is_hadamard:
            freq = genfast.HadamardFrequencies(dims, count, seed=0).to(device)
        elif freq is None:
            freq = normal(count, dims)
        scale = ((0.5 + torch.rand(dims, generator=rng)) / dims**0.5).to(device)
        self.inputs: dict[str, Any] = {"x": x, "freq": freq, "scale": scale}
        if operation in (*LOSSES, "ball_distance_sq"):
            self.inputs["center"] = center = F.mean_embedding(normal(256, dims) + 0.3, freq, scale)
        if operation in LOSSES:
            distances = F.ball_distance_sq(x, freq, scale, center)
            self.inputs["radius_sq"] = _radius_sq(distances, workload.outside)
        if operation == GENERATOR:
            self.inputs["target"] = 0.9 * center
        if operation == "mmd_loss":
            self.inputs["y"] = normal(rows, dims) + 0.5
        for user, name, shape in [
            ("cosine_features", "offsets", (count,)),
            ("feature_dot", "weight", (2 * count, *outputs)),
            ("feature_sum", "values", (rows,)),
        ]:
            if operation == user:
                self.inputs[name] = normal(*shape)
        result = {
            FEATURES: (rows, 2 * count),
            "cosine_features": (rows, count),
            "feature_dot": (rows, *outputs),
            "ball_distance_sq": (rows,),
            "feature_sum": (2 * count,),
            "mean_embedding": (2 * count,),
        }.get(operation)
        self.incoming = normal(*result) if result and workload.backward else None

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

    @property
    def work(self) -> Work:
        w = self.workload
        phases = w.rows * w.frequencies
        backward = w.outside if w.operation == HINGE else w.backward
        forward = 2 if w.operation == "mmd_loss" else 1
        flops = 2 * phases * w.dims * (forward + backward)
        waves = 1 + backward if w.operation in _ONE_WAVE else 2 * forward
        if w.outputs > 1:
            flops, waves = flops + 4 * phases * w.outputs * (1 + 2 * backward), 2
        tensors = [*self.inputs.values(), self.incoming, *self.expected]
        return Work(
            flops, waves * phases, 4 * sum(t.numel() for t in tensors if torch.is_tensor(t))
        )


class LargeProblem(Problem):
    """A loss too large for float64. Its rows repeat, so that a few give all its exact results."""

    _DISTINCT_ROWS = 31

    def __init__(self, workload: Workload, is_hadamard: bool = False) -> None:
        few = dataclasses.replace(workload, rows=self._DISTINCT_ROWS)
        super().__init__(few, is_hadamard=is_hadamard)
        self._exact_inputs = self.leaves(torch.float64)
        rng = torch.Generator().manual_seed(0)
        self._sources = torch.randperm(workload.rows, generator=rng) % few.rows
        self.workload, self.inputs["x"] = workload, self.inputs["x"][self._sources]

    @functools.cached_property
    def expected(self) -> list[Tensor]:
        rows, counts = self.workload.rows, self._sources.bincount().double()

        def loss(target: Tensor | None = None, **inputs: Any) -> Tensor:
            hinge = F.ball_hinge_loss(**inputs, reduction="none") @ counts / rows
            if target is None:
                return hinge
            mean = F.mean_embedding(inputs["x"], inputs["freq"], inputs["scale"], weights=counts)
            return hinge + (mean - target).square().sum() - (1 - mean @ mean) / (rows - 1)

        with genfast.backend("reference"):
            value, by_x, *rest = self.step(loss, self._exact_inputs)
        return [value.detach(), (by_x / counts[:, None])[self._sources], *rest]


def _radius_sq(distances: Tensor, outside: float) -> Tensor:
    """In the wider of two gaps at the quantile, so that rounding decides no row's side."""
    if outside == 1:
        return distances.min() / 2
    first = round(len(distances) * (1 - outside)) - 2
    around = distances.sort().values[first : first + 3]
    gap = int(around.diff().argmax())
    return around[gap : gap + 2].mean()
