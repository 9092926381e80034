"""A training step for Δu = f: the mean squared residual, and its gradients for u's parameters."""

import copy
import functools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from benchmarks.harness.comparisons import Comparison, Contest, Step, Steps, agreeing
from genfast.nn import FourierFeatures, FourierLinear

from . import careful
from .contenders import BLOCKED, EAGER, FASTEST, OURS
from .peers import Function

# A block has about this many phases.
_BLOCK_ELEMENTS = 1 << 19, 1 << 20, 1 << 21
_SCALE = 5.0


def _laplacian(u: Function, x: Tensor) -> Tensor:
    x = x.detach().requires_grad_()
    (slopes,) = torch.autograd.grad(u(x).sum(), x, create_graph=True)
    curvatures = (
        torch.autograd.grad(slopes[:, k].sum(), x, create_graph=True)[0][:, k]
        for k in range(x.shape[1])
    )
    return functools.reduce(torch.add, curvatures)


def _step(u: Function, leaves: Sequence[Tensor], x: Tensor, f: Tensor, height: int) -> list[Tensor]:
    """In blocks of `height` rows, each with a backward pass of its own."""
    total: list[Tensor] = []
    for rows, source in zip(x.split(height), f.split(height), strict=True):
        loss = (_laplacian(u, rows) - source).square().sum() / len(x)
        found = [loss.detach(), *torch.autograd.grad(loss, leaves)]
        total = [a.add_(b) for a, b in zip(total, found, strict=True)] if total else found
    return total


def _heights(rows: int, width: int) -> list[int]:
    """At least two blocks, since the whole is a baseline of its own."""
    return sorted({max(1, min(-(-rows // 2), each // width)) for each in _BLOCK_ELEMENTS})


def _two_waves(freq: Tensor, weight: Tensor, x: Tensor) -> Tensor:
    phases, (a, b) = x @ freq.T, weight[0].chunk(2)
    return phases.cos() @ a + phases.sin() @ b


def _one_wave(freq: Tensor, weight: Tensor, x: Tensor) -> Tensor:
    a, b = weight[0].chunk(2)
    return torch.addmm(-b.atan2(a), x, freq.T).cos() @ a.hypot(b)


def _by_hand(
    freq: Tensor, weight: Tensor, x: Tensor, f: Tensor, plan: careful.Plan
) -> list[Tensor]:
    """The Laplacian of a wave is that wave times -‖ω‖², so this needs no autograd."""
    factors, phases = -freq.square().sum(1).repeat(2), plan.phases(x, freq)
    curved = weight.detach()[0] * factors
    if plan.mode == "eager" and plan.width == len(freq):
        # A tile has whole rows, so one pass gives their residuals and their gradients.
        (a, b), residuals, sums = curved.chunk(2), -f, x.new_zeros(2, len(freq))
        for down, _, cos, sin in phases.waves():
            own = residuals[down].addmv_(cos, a).addmv_(sin, b)
            sums[0].addmv_(cos.T, own)
            sums[1].addmv_(sin.T, own)
    else:
        residuals = phases.sweep(curved, None, dots=True).dots - f
        sums = phases.sweep(None, residuals).sums
    return [residuals.square().mean(), sums.view(1, -1) * factors * (2 / len(x))]


def _linear(shape: tuple[int, ...], most: int) -> Contest:
    rows, dims, count = (min(each, most) for each in shape)
    x, f = torch.rand(rows, dims), torch.randn(rows)
    features = FourierFeatures(dims, count, scale=_SCALE, normalize=False)
    layer, freq = FourierLinear(features, 1, bias=False), features.freq * _SCALE
    heights, leaves = _heights(rows, count), [layer.weight]

    def step_of(formula: Function, height: int) -> Step:
        u = functools.partial(formula, freq, layer.weight)
        return functools.partial(_step, u, leaves, x, f, height)

    def by_hand(is_eager: bool) -> Iterator[tuple[str, Step]]:
        for plan in careful.plans(rows, dims, count):
            if plan.mode == ("eager" if is_eager else "fused"):
                yield str(plan), functools.partial(_by_hand, freq, layer.weight, x, f, plan)

    formulas = {"two waves": _two_waves, "one wave": _one_wave}
    steps: Steps = {
        OURS: functools.partial(_step, layer, leaves, x, f, rows),
        EAGER: step_of(_two_waves, rows),
        BLOCKED: {f"{n}, {h} rows": step_of(u, h) for n, u in formulas.items() for h in heights},
        "hand-derived eager": dict(by_hand(True)),
        "hand-derived compiled": dict(by_hand(False)),
    }
    weight = layer.weight.detach().double().requires_grad_()
    u = functools.partial(_two_waves, freq.double(), weight)
    exact = _step(u, [weight], x.double(), f.double(), heights[0])
    return agreeing(steps, [t.float() for t in exact])


def _encoded(freq: Tensor, network: nn.Module, x: Tensor) -> Tensor:
    phases = x @ freq.T
    return network(torch.cat([phases.cos(), phases.sin()], 1))


def _perceptron(shape: tuple[int, ...], most: int) -> Contest:
    rows, dims, count, width = (min(each, most) for each in shape)
    x, f = torch.rand(rows, dims), torch.randn(rows)
    features = FourierFeatures(dims, count, scale=_SCALE, normalize=False)
    hidden = nn.Linear(2 * count, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh()
    network, freq = nn.Sequential(*hidden, nn.Linear(width, 1, bias=False)), features.freq * _SCALE

    def step_of(u: Function, height: int) -> Step:
        return functools.partial(_step, u, list(network.parameters()), x, f, height)

    plain, heights = functools.partial(_encoded, freq, network), _heights(rows, 2 * count)
    steps: Steps = {OURS: step_of(nn.Sequential(features, network), rows)}
    steps[EAGER] = step_of(plain, rows)
    steps[BLOCKED] = {f"{height} rows": step_of(plain, height) for height in heights}
    double = copy.deepcopy(network).double()
    u = functools.partial(_encoded, freq.double(), double)
    exact = _step(u, list(double.parameters()), x.double(), f.double(), heights[-1])
    return agreeing(steps, [t.float() for t in exact])


POISSON = [
    *(
        Comparison(
            f"linear-{rows}x{dims}x{count}",
            f"`FourierLinear`, {rows} × {dims}, D = {count}",
            functools.partial(_linear, (rows, dims, count)),
            {FASTEST: 5},
        )
        for rows, dims, count in [(4096, 2, 4096), (4099, 2, 4001)]
    ),
    *(
        Comparison(
            f"perceptron-{rows}x{dims}x{count}x{width}",
            f"`FourierFeatures`, {rows} × {dims}, D = {count}, and two layers of {width}",
            functools.partial(_perceptron, (rows, dims, count, width)),
            {FASTEST: 1},
        )
        for rows, dims, count, width in [
            (1024, 2, 64, 64),
            (4096, 2, 256, 128),
            (4099, 3, 251, 127),
            (4096, 2, 1024, 64),
        ]
    ),
]
