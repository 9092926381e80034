"""Three calls beside the few lines of eager PyTorch that they replace, at any size."""

import functools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from benchmarks.harness.comparisons import Comparison, Contest, Steps, agree, with_gradients
from genfast import functional as F
from genfast.nn import FourierFeatures, FourierLinear

from . import peers
from .contenders import EAGER, OURS

# So few projections are close enough to zero for rounding to decide their sign.
_MOST_SIGNS_IN_DOUBT = 1e-4

Forward = Callable[[], Tensor]


@functools.lru_cache(maxsize=8)
def _normal(*shape: int) -> Tensor:
    """Drawing the largest inputs takes as long as the work on them."""
    return torch.randn(shape)


def _rows(rows: int, dims: int, gradients: bool = False) -> Tensor:
    return _normal(rows, dims).detach().requires_grad_(gradients)


def _pair(
    ours: Forward,
    eager: Forward,
    leaves: list[Tensor],
    incoming: Tensor | None = None,
    same: Callable[[list[Tensor], list[Tensor]], bool] = agree,
) -> Contest:
    """The two share no code, so each is the other's check. The first to run sets the standard."""
    forwards = {EAGER: eager, OURS: ours}
    steps: Steps = {n: with_gradients(f, *leaves, incoming=incoming) for n, f in forwards.items()}
    first: dict[None, list[Tensor]] = {}
    return Contest(steps, lambda _, found: same(found, first.setdefault(None, found)))


def features(rows: int, dims: int, count: int, gradients: bool) -> Contest:
    x, freq, scale = (
        _rows(rows, dims, gradients),
        torch.randn(count, dims),
        torch.tensor(dims**-0.5),
    )
    return _pair(
        lambda: F.fourier_features(x, freq, scale),
        lambda: peers.fourier_features(x, freq, scale),
        [x] * gradients,
        _normal(rows, 1).expand(rows, 2 * count).contiguous() if gradients else None,
    )


def linear(rows: int, dims: int, outputs: int, gradients: bool, count: int) -> Contest:
    layer = FourierLinear(FourierFeatures(dims, count, scale=dims**-0.5), outputs)
    x, weight, bias = _rows(rows, dims, gradients), layer.weight, layer.bias
    freq, scale = layer.features.freq, layer.features.scale
    return _pair(
        lambda: layer(x),
        lambda: torch.nn.functional.linear(peers.fourier_features(x, freq, scale), weight, bias),
        [x, *layer.parameters()] * gradients,
        _normal(rows, outputs) if gradients else None,
    )


def signs(rows: int, dims: int, planes: int, packed: bool) -> Contest:
    x, normals, offsets = _rows(rows, dims), torch.randn(planes, dims), torch.randn(planes)

    def eager() -> Tensor:
        above = torch.nn.functional.linear(x, normals, offsets) >= 0
        if packed:
            return torch.from_numpy(np.packbits(above.numpy(), axis=-1, bitorder="little"))
        return above.float().mul_(2).sub_(1)

    def same(found: list[Tensor], exact: list[Tensor]) -> bool:
        a, b = found[0], exact[0]
        return a.shape == b.shape and int((a != b).sum()) <= _MOST_SIGNS_IN_DOUBT * a.numel()

    return _pair(
        lambda: F.sign_projection(x, normals, offsets, packed=packed), eager, [], same=same
    )


def _small(name: str, label: str, prepare: Callable[[int], Contest], target: float) -> Comparison:
    return Comparison(name, label, prepare, {EAGER: target}, gradients=False)


def _wide_linear(rows: int, most: int) -> Contest:
    return linear(rows, min(700, most), min(900, most), False, min(2000, most))


SMALL_CALLS = [
    _small(
        "features", "`fourier_features`, 1 × 24, D = 300", lambda _: features(1, 24, 300, False), 1
    ),
    _small(
        "planes", "`sign_projection`, 1 × 24, 300 planes", lambda _: signs(1, 24, 300, False), 0.8
    ),
    *(
        _small(
            f"linear-{rows}",
            f"`FourierLinear`, {rows} × 700, D = 2000, 900 outputs",
            functools.partial(_wide_linear, rows),
            0.95,
        )
        for rows in (1, 128)
    ),
]
