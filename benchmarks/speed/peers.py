"""Plain PyTorch: what most users would write without genfast, with autograd's gradients.

No one formula is fastest at every shape, so each peer runs several and its best time counts.
"""

import functools
import importlib.util
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

Function = Callable[..., Tensor]
Phases = Callable[[Tensor, Tensor], Tensor]
# From rows, freq and the centre: √D·Φ·c for each row, and on request √D times the mean of Φ.
Sums = Callable[[Tensor, Tensor, Tensor, bool], tuple[Tensor, Tensor | None]]

# Up to this d, a compiler may do better to fuse the projection than to call a matrix product.
_MOST_DIMS_TO_BROADCAST = 8


def gaussian_encoding(**options: Any) -> torch.nn.Module:
    """random-fourier-features-pytorch's layer, without the torchvision that its loader imports."""
    if importlib.util.find_spec("torchvision"):
        return importlib.import_module("rff.layers").GaussianEncoding(**options)
    sys.modules["torchvision"] = types.ModuleType("torchvision")
    try:
        return importlib.import_module("rff.layers").GaussianEncoding(**options)
    finally:
        del sys.modules["torchvision"]


def _product(rows: Tensor, freq: Tensor) -> Tensor:
    return rows @ freq.T


def _broadcast(rows: Tensor, freq: Tensor) -> Tensor:
    terms = (rows[:, k, None] * freq[:, k] for k in range(freq.shape[1]))
    return functools.reduce(torch.add, terms)


def _two_waves(project: Phases, fusable: bool) -> Sums:
    def sums(rows: Tensor, freq: Tensor, center: Tensor, mean: bool) -> tuple[Tensor, Any]:
        phases, (a, b) = project(rows, freq), center.chunk(2)
        cos, sin = phases.cos(), phases.sin()
        dots = (cos * a + sin * b).sum(1) if fusable else cos @ a + sin @ b
        return dots, torch.cat([cos.mean(0), sin.mean(0)]) if mean else None

    return sums


def _one_wave(project: Phases, fusable: bool) -> Sums:
    """a cos p + b sin p = A cos(p - φ): half the trig, where no mean is needed."""

    def sums(rows: Tensor, freq: Tensor, center: Tensor, mean: bool) -> tuple[Tensor, None]:
        a, b = center.chunk(2)
        wave, amplitude = (project(rows, freq) - b.atan2(a)).cos(), a.hypot(b)
        return (wave * amplitude).sum(1) if fusable else wave @ amplitude, None

    return sums


def _loss(sums: Sums) -> Function:
    def loss(
        x: Tensor,
        freq: Tensor,
        scale: Tensor,
        center: Tensor,
        radius_sq: Tensor,
        target: Tensor | None = None,
    ) -> Tensor:
        norm = len(freq) ** -0.5
        dots, mean = sums(x * scale, freq, center, target is not None)
        hinge = torch.relu(1 + center @ center - 2 * norm * dots - radius_sq).mean()
        if mean is None or target is None:
            return hinge
        mean = mean * norm
        return hinge + (mean - target).square().sum() - (1 - mean @ mean) / (len(x) - 1)

    return loss


def fourier_features(x: Tensor, freq: Tensor, scale: Tensor) -> Tensor:
    phases = (x * scale) @ freq.T
    return torch.cat([phases.cos(), phases.sin()], 1) * freq.shape[0] ** -0.5


def _cosine_features(x: Tensor, freq: Tensor, scale: Tensor, offsets: Tensor) -> Tensor:
    return torch.addmm(offsets, x * scale, freq.T).cos() * (2 / len(freq)) ** 0.5


def _feature_dot(x: Tensor, freq: Tensor, scale: Tensor, weight: Tensor) -> Tensor:
    if weight.ndim == 1:
        dots = _one_wave(_product, torch.compiler.is_compiling())(x * scale, freq, weight, False)[0]
    else:
        phases, (a, b) = (x * scale) @ freq.T, weight.chunk(2)
        dots = phases.cos() @ a + phases.sin() @ b
    return dots * len(freq) ** -0.5


def _feature_sum(x: Tensor, freq: Tensor, scale: Tensor, values: Tensor) -> Tensor:
    phases = (x * scale) @ freq.T
    return torch.cat([values @ phases.cos(), values @ phases.sin()]) * len(freq) ** -0.5


def _mean_embedding(x: Tensor, freq: Tensor, scale: Tensor) -> Tensor:
    phases = (x * scale) @ freq.T
    return torch.cat([phases.cos().mean(0), phases.sin().mean(0)]) * len(freq) ** -0.5


def _ball_distance_sq(x: Tensor, freq: Tensor, scale: Tensor, center: Tensor) -> Tensor:
    return 1 + center @ center - 2 * _feature_dot(x, freq, scale, center)


def mmd_loss(x: Tensor, y: Tensor, freq: Tensor, scale: Tensor) -> Tensor:
    a, b = _mean_embedding(x, freq, scale), _mean_embedding(y, freq, scale)
    return (a - b).square().sum() - (1 - a @ a) / (len(x) - 1) - (1 - b @ b) / (len(y) - 1)


_ONE_FORMULA: dict[str, Function] = {
    "fourier_features": fourier_features,
    "cosine_features": _cosine_features,
    "feature_dot": _feature_dot,
    "feature_sum": _feature_sum,
    "mean_embedding": _mean_embedding,
    "ball_distance_sq": _ball_distance_sq,
    "mmd_loss": mmd_loss,
}


def _compiled(function: Function) -> Function:
    return torch.compile(function, fullgraph=True, dynamic=False)


def formulas(
    operation: str, dims: int, compiled: Callable[[Function], Function] = _compiled
) -> Iterator[tuple[str, str, Function]]:
    """Each peer's name, "eager" or "compile", with the name and the function of each formula."""
    if function := _ONE_FORMULA.get(operation):
        yield "eager", "plain", function
        yield "compile", "plain", compiled(function)
        return
    forms = {"two-waves": _two_waves}
    if operation == "ball_hinge_loss":
        forms["one-wave"] = _one_wave
    for name, form in forms.items():
        yield "eager", name, _loss(form(_product, False))
        yield "compile", name, compiled(_loss(form(_product, True)))
        if dims <= _MOST_DIMS_TO_BROADCAST:
            yield "compile", f"{name}-broadcast", compiled(_loss(form(_broadcast, True)))
