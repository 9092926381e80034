"""What models call, beside PyTorch: groups, SIGReg, mixed precision and a Laplacian."""

import functools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

import genfast
from benchmarks.speed.peers import Function
from genfast import functional as F

from .speed import ratios
from .timing import BFLOAT16, FLOAT32, Bench, Contender, Line, largest_error

_KNOTS = 17


class Model(NamedTuple):
    name: str
    ours: Function
    plain: Function
    shapes: Mapping[str, tuple[int, ...]]  # of the inputs, apart from the scale
    gradients: tuple[str, ...]
    precision: str = FLOAT32
    compiles: bool = True  # torch.compile has no second derivatives
    is_captured: bool = True  # whether ours is timed in a CUDA graph too


def _features(x: Tensor, freq: Tensor, scale: Tensor) -> Tensor:
    phases = (x * scale) @ freq.mT
    return torch.cat([phases.cos(), phases.sin()], -1) * freq.shape[-2] ** -0.5


def _mean(x: Tensor, freq: Tensor, scale: Tensor) -> Tensor:
    phases = (x * scale) @ freq.mT
    return torch.cat([phases.cos().mean(-2), phases.sin().mean(-2)], -1) * freq.shape[-2] ** -0.5


def _matching(x: Tensor, freq: Tensor, scale: Tensor, target: Tensor) -> Tensor:
    mean = _mean(x, freq, scale)
    return (mean - target).square().sum(-1) - (1 - mean.square().sum(-1)) / (x.shape[-2] - 1)


def _dot(x: Tensor, freq: Tensor, scale: Tensor, weight: Tensor) -> Tensor:
    phases, (a, b) = (x * scale) @ freq.mT, weight.chunk(2, -2)
    return (phases.cos() @ a + phases.sin() @ b) * freq.shape[-2] ** -0.5


def _sum(x: Tensor, freq: Tensor, scale: Tensor, values: Tensor) -> Tensor:
    phases = freq @ (x * scale).mT
    return torch.cat([phases.cos() @ values, phases.sin() @ values], -2) * freq.shape[-2] ** -0.5


def _laplacian(dot: Function, x: Tensor, **others: Tensor) -> Tensor:
    x = x.detach().requires_grad_()
    (slopes,) = torch.autograd.grad(dot(x=x, **others).sum(), x, create_graph=True)
    seconds = (torch.autograd.grad(each.sum(), x, create_graph=True)[0] for each in slopes.T)
    return functools.reduce(torch.add, (each[:, k] for k, each in enumerate(seconds)))


class _GivenDirections(genfast.nn.SIGReg):
    """All contenders must have the same, so none is timed as it draws them."""

    directions: Tensor

    def draw_directions(self, z: Tensor) -> Tensor:
        return self.directions


@functools.cache
def _layer(slices: int) -> _GivenDirections:
    return _GivenDirections(slices)


def _sigreg(x: Tensor, freq: Tensor, scale: Tensor) -> Tensor:
    layer = _layer(len(freq))
    layer.directions = freq * scale
    return layer(x)


def _plain_sigreg(x: Tensor, freq: Tensor, scale: Tensor) -> Tensor:
    points = torch.linspace(0, 3, _KNOTS, dtype=x.dtype, device=x.device)
    phases, normal = (x @ (freq * scale).T)[..., None] * points, (-points.square() / 2).exp()
    errors = (phases.cos().mean(-3) - normal).square() + phases.sin().mean(-3).square()
    return 2 * x.shape[-2] * torch.trapezoid(errors * normal, points).mean()


def workloads(rehearse: bool) -> list[Model]:
    def sized(groups: int, rows: int, dims: int, count: int) -> tuple[int, ...]:
        return (2, 16, min(dims, 64), 30) if rehearse else (groups, rows, dims, count)

    g, n, d, f = sized(640, 16, 49, 256)
    patches = {"x": (g, n, d), "freq": (f, d)}
    mean, matching = (functools.partial(op, dim=-2) for op in (F.mean_embedding, F.matching_loss))
    found = [
        Model("mean_embedding", mean, _mean, patches, ("x",)),
        Model("matching_loss", matching, _matching, patches | {"target": (g, 2 * f)}, ("x",)),
    ]
    g, n, d, f = sized(64, 2048, 6, 1024)
    paths = {"x": (n, d), "freq": (g, f, d)}
    found += [
        Model("feature_dot", F.feature_dot, _dot, paths | {"weight": (g, 2 * f, 1)}, ("x",)),
        Model("feature_sum", F.feature_sum, _sum, paths | {"values": (g, n, 1)}, ("x", "freq")),
        Model("fourier_features", F.fourier_features, _features, paths, ("x",)),
    ]
    g, n, d, f = sized(8, 512, 128, 1024)
    views = {"x": (g, n, d), "freq": (f, d)}
    found.append(Model("SIGReg", _sigreg, _plain_sigreg, views, ("x",), is_captured=False))
    _, n, d, f = sized(1, 1024, 784, 4096)
    for outputs in 1, 10:
        layer = {"x": (n, d), "freq": (f, d), "weight": (2 * f, outputs)}
        found.append(Model("feature_dot", F.feature_dot, _dot, layer, ("x", "weight"), BFLOAT16))
    _, n, d, f = sized(1, 4096, 2, 4096)
    ours, plain = (functools.partial(_laplacian, dot) for dot in (F.feature_dot, _dot))
    poisson = {"x": (n, d), "freq": (f, d), "weight": (2 * f, 1)}
    return [*found, Model("Laplacian", ours, plain, poisson, ("weight",), compiles=False)]


class ModelProblem:
    """Seeded inputs, and the plain formula's results in float64."""

    def __init__(self, model: Model, device: str) -> None:
        self.model, rng = model, torch.Generator().manual_seed(0)
        inputs = {name: torch.randn(shape, generator=rng) for name, shape in model.shapes.items()}
        dims = inputs["x"].shape[-1]
        inputs["scale"] = torch.full([dims], dims**-0.5)
        self.inputs = {name: value.to(device) for name, value in inputs.items()}
        exact = self.leaves(torch.float64)
        self.incoming = 1 + torch.rand_like(model.plain(**exact), dtype=torch.float32)
        self.expected = [t.detach() for t in self.step(model.plain, exact)]

    def leaves(self, dtype: torch.dtype = torch.float32) -> dict[str, Tensor]:
        return {
            name: value.detach().to(dtype).requires_grad_(name in self.model.gradients)
            for name, value in self.inputs.items()
        }

    def step(self, function: Function, inputs: dict[str, Tensor]) -> list[Tensor]:
        result, leaves = function(**inputs), [inputs[name] for name in self.model.gradients]
        return [result, *torch.autograd.grad(result, leaves, self.incoming.to(result.dtype))]

    def error(self, found: list[Tensor]) -> float:
        return largest_error(found, self.expected)


def models(bench: Bench) -> Iterator[Line]:
    """In half precision, genfast fails if its error is above eager PyTorch's."""
    # Slow to import, so the other measurements go without.
    from torch._inductor import config

    config.autotune_local_cache = False  # as in `speed`
    for model in bench.mine(workloads(bench.rehearse)):
        problem, theirs = ModelProblem(model, bench.device), []
        shapes = (f"{name} {'×'.join(map(str, shape))}" for name, shape in model.shapes.items())
        named = {"workload": f"{model.name}: {', '.join(shapes)}", "products": model.precision}
        peers = {"eager": model.plain}
        if model.compiles and not bench.rehearse:
            torch.compiler.reset()
            peers["compile"] = torch.compile(model.plain, dynamic=False)
        for name, function in peers.items():
            theirs.append(bench.time(problem, Contender(name, function, model.precision)))
            yield named | {"contender": name} | theirs[-1]
        most = theirs[0].get("error", math.inf) if model.precision == BFLOAT16 else math.inf
        for backend in bench.backends(model.shapes["x"][-1]):
            name, waits = f"genfast {backend}", not model.is_captured
            line = bench.time(problem, Contender(name, model.ours, model.precision, backend, waits))
            if line.get("error", 0) > most:
                line = {"error": line["error"], "failure": "less accurate than PyTorch"}
            yield named | {"contender": name} | line | ratios(line, theirs, None)
