"""What a PyTorch user would write without genfast.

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


def _keops(rows: Tensor, freq: Tensor, center: Tensor, mean: bool) -> tuple[Tensor, Any]:
    from pykeops.torch import LazyTensor

    phases = LazyTensor(rows[:, None]) | LazyTensor(freq[None])
    waves = phases.cos().concat(phases.sin())
    dots = (waves | LazyTensor(center.view(2, -1).T.contiguous()[None])).sum(1)[:, 0]
    return dots, waves.sum(0).T.flatten() / len(rows) if mean else None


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


def _features(x: Tensor, freq: Tensor, scale: Tensor) -> Tensor:
    phases = (x * scale) @ freq.T
    return torch.cat([phases.cos(), phases.sin()], 1) * len(freq) ** -0.5


def _compiled(function: Function) -> Function:
    return torch.compile(function, fullgraph=True, dynamic=False)


def formulas(operation: str, dims: int) -> Iterator[tuple[str, str, Function]]:
    """Each peer's name, with the name and the function of each of its formulas."""
    if operation == "fourier_features":
        yield "eager", "plain", _features
        yield "compile", "plain", _compiled(_features)
        return
    forms = {"two-waves": _two_waves}
    if operation == "ball_hinge_loss":
        forms["one-wave"] = _one_wave
    for name, form in forms.items():
        yield "eager", name, _loss(form(_product, False))
        yield "compile", name, _compiled(_loss(form(_product, True)))
        if dims <= _MOST_DIMS_TO_BROADCAST:
            yield "compile", f"{name}-broadcast", _compiled(_loss(form(_broadcast, True)))
    if importlib.util.find_spec("pykeops"):
        yield "KeOps", "two-waves", _loss(_keops)
