"""FourierLinear under bfloat16 autocast, beside plain PyTorch under the same autocast."""

import functools

import torch
from torch import Tensor

from benchmarks.harness.comparisons import Comparison, Contest, Step, Steps, with_gradients
from genfast.nn import FourierFeatures, FourierLinear

from . import peers
from .careful import kernels
from .contenders import COMPILED, EAGER, OURS

# Of a baseline. bfloat16 has 8 bits, and the phases are a few radians.
_TOLERANCE = 0.03
# Rows, columns, frequencies and outputs, and the target.
_SHAPES = {
    (1024, 784, 4096, 10): 1.2,
    (1021, 781, 4099, 11): 1.2,
    (1024, 128, 4096, 10): 2,
    (1021, 131, 4099, 11): 2,
    (512, 768, 1024, 1000): 1,
    (509, 771, 1027, 1001): 1,
}


def _plain(x: Tensor, freq: Tensor, scale: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.nn.functional.linear(peers.fourier_features(x, freq, scale), weight, bias)


def _contest(shape: tuple[int, ...], most: int) -> Contest:
    rows, dims, count, outputs = (min(each, most) for each in shape)
    layer = FourierLinear(FourierFeatures(dims, count, scale=dims**-0.5), outputs)
    x, incoming = torch.randn(rows, dims, requires_grad=True), torch.randn(rows, outputs).bfloat16()
    assert layer.bias is not None
    inputs = [x, layer.features.freq, layer.features.scale, layer.weight, layer.bias]

    def step_of(function: peers.Function, given: list[Tensor] = inputs) -> Step:
        forward = torch.autocast("cpu", torch.bfloat16)(lambda: function(*given))
        return with_gradients(forward, given[0], *given[3:], incoming=incoming)

    plain = step_of(_plain)
    exact = step_of(_plain, [t.detach().double().requires_grad_(t.requires_grad) for t in inputs])()

    def errors(found: list[Tensor]) -> Tensor:
        pairs = zip(found, exact, strict=True)
        return torch.stack([torch.dist(a.double(), b) / b.norm() for a, b in pairs])

    def is_right(name: str, found: list[Tensor]) -> bool:
        allowed = errors(plain()).clamp(max=_TOLERANCE) if name == OURS else _TOLERANCE
        return found[0].dtype == torch.bfloat16 and bool((errors(found) <= allowed).all())

    ours, compiled = step_of(lambda x, *_: layer(x)), step_of(kernels.kernel(_plain))
    steps: Steps = {OURS: ours, EAGER: plain, COMPILED: compiled}
    return Contest(steps, is_right)


MIXED_PRECISION = [
    Comparison(
        f"{rows}x{dims}x{count}x{outputs}",
        f"`FourierLinear`, {rows} × {dims}, D = {count}, {outputs} outputs",
        functools.partial(_contest, (rows, dims, count, outputs)),
        {EAGER: target},
    )
    for (rows, dims, count, outputs), target in _SHAPES.items()
]
