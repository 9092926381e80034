"""Finds what can run here, and compares it with the reference back end in float64."""

import platform
from collections.abc import Iterator

import torch
from torch import Tensor

from . import functional as F
from ._version import __version__
from .backends import BACKENDS, backend, select

# Far above float32's rounding at these sizes, and far below any real fault.
_TOLERANCE = 1e-4
_SHAPES = (150, 3, 333), (70, 90, 200)


def examine() -> Iterator[tuple[str, bool]]:
    """Lines of a report, each with whether it is good news."""
    versions = f"genfast {__version__}, torch {torch.__version__}"
    yield f"{versions}, Python {platform.python_version()}, {platform.machine()}", True
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    for device in filter(None, [torch.device("cpu"), accelerator]):
        yield f"\nTensors on {device} use the {select(device, torch.float32)} back end.", True
        for name, candidate in BACKENDS.items():
            if refusal := candidate.refusal(device, torch.float32):
                yield f"  {name}: not available: {refusal}", True
                continue
            error = _largest_error(name, device)
            passed = error < _TOLERANCE
            verdict = "ok" if passed else "WRONG"
            yield f"  {candidate.describe()}: {verdict}, relative error {error:.1e}", passed
    yield "\nSecond and forward-mode derivatives always use the reference back end.", True


def _largest_error(name: str, device: torch.device) -> float:
    errors = []
    for shape in _SHAPES:
        found = _results(name, device, torch.float32, *shape)
        exact = _results("reference", torch.device("cpu"), torch.float64, *shape)
        errors += [(a.cpu() - b).norm() / b.norm() for a, b in zip(found, exact, strict=True)]
    return float(torch.stack(errors).max())


def _results(
    name: str, device: torch.device, dtype: torch.dtype, rows: int, dims: int, frequencies: int
) -> list[Tensor]:
    """The value and the gradients of one operation on each kernel."""
    rng = torch.Generator().manual_seed(0)
    x, freq, scale, weight = leaves = [
        torch.randn(shape, generator=rng).to(device, dtype).requires_grad_()
        for shape in [(rows, dims), (frequencies, dims), (dims,), (2 * frequencies,)]
    ]
    projection, center = (x, freq, scale / dims**0.5), weight / (2 * frequencies) ** 0.5
    with backend(name):
        outputs = [
            F.fourier_features(*projection) * weight,
            F.cosine_features(*projection, weight[:frequencies]),
            F.feature_dot(*projection, weight),
            F.mean_embedding(*projection) * weight,
            F.ball_distance_sq(*projection, center),
            F.ball_hinge_loss(*projection, center, 2.0),
            F.generator_loss(*projection, center, 2.0, target=center.flip(0)),
        ]
    results = []
    for output in outputs:
        results += [output.detach(), *torch.autograd.grad(output.sum(), leaves, retain_graph=True)]
    return results
