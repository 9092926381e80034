"""`genfast doctor`: compares what can run here with the reference back end in float64."""

import functools
import platform
from collections.abc import Iterator

import torch
import typer
from torch import Tensor

from genfast import functional as F
from genfast._utils.version import __version__
from genfast.backends import BACKENDS, backend, select
from genfast.backends.gpu.triton import MOST_HADAMARD_DIMS
from genfast.frequencies import HadamardFrequencies

# Far above float32's rounding at these sizes, and far below any real fault.
_TOLERANCE = 1e-4
_TF32_TOLERANCE = 5e-2
_SHAPES = (150, 3, 333), (70, 90, 200)


def doctor() -> None:
    """Show which back ends run here, and check each against float64."""
    healthy = True
    for line, passed in examine():
        print(line, flush=True)
        healthy &= passed
    raise typer.Exit(0 if healthy else 1)


def examine() -> Iterator[tuple[str, bool]]:
    """Lines of a report, each with whether it is good news."""
    versions = f"genfast {__version__}, torch {torch.__version__}"
    yield f"{versions}, Python {platform.python_version()}, {platform.machine()}", True
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    for device in filter(None, [torch.device("cpu"), accelerator]):
        narrow, wide = (select(device, torch.float32, dims) for _, dims, _ in _SHAPES)
        exception = "" if narrow == wide else f", or {narrow} for small d"
        yield f"\nTensors on {device} use the {wide} back end{exception}.", True
        for name in BACKENDS:
            yield _check(name, device)
    yield "\nSecond and forward-mode derivatives, and float64 on a GPU, use the reference.", True
    yield f"So do Hadamard frequencies on a GPU, for d above {MOST_HADAMARD_DIMS}.", True


def _check(name: str, device: torch.device) -> tuple[str, bool]:
    refusal = functools.partial(BACKENDS[name].refusal, device, torch.float32, kind="dense")
    if not (shapes := [shape for shape in _SHAPES if not refusal(shape[1])]):
        return f"  {name}: not available: {refusal(_SHAPES[0][1])}", True
    try:
        largest = largest_error(name, device, shapes)
    except Exception as error:  # A broken back end must not hide the others.
        return f"  {name}: FAILED: {error!r}", False
    reduced = device.type == "cuda" and torch.backends.cuda.matmul.fp32_precision == "tf32"
    passed = largest < (_TF32_TOLERANCE if reduced else _TOLERANCE)
    verdict = "ok" if passed else "WRONG"
    return f"  {BACKENDS[name].describe()}: {verdict}, relative error {largest:.1e}", passed


def largest_error(name: str, device: torch.device, shapes: list[tuple[int, int, int]]) -> float:
    """Over every kernel's results and gradients, at each N, d and D."""
    errors = []
    for kind, shape in [*(("dense", shape) for shape in shapes), ("hadamard", shapes[-1])]:
        if kind == "dense" or not BACKENDS[name].refusal(device, torch.float32, shape[1], kind):
            found = _results(name, torch.empty(0, device=device, dtype=torch.float32), kind, shape)
            exact = _results("reference", torch.empty(0, dtype=torch.float64), kind, shape)
            errors += [(a.cpu() - b).norm() / b.norm() for a, b in zip(found, exact, strict=True)]
    return float(torch.stack(errors).max())


def _results(name: str, like: Tensor, kind: str, sizes: tuple[int, int, int]) -> list[Tensor]:
    """The value and the gradients of one operation on each kernel."""
    (rows, dims, frequencies), rng = sizes, torch.Generator().manual_seed(0)
    x, freq, scale, weight = leaves = [
        torch.randn(shape, generator=rng).to(like).requires_grad_()
        for shape in [(rows, dims), (frequencies, dims), (dims,), (2 * frequencies,)]
    ]
    waves: Tensor | HadamardFrequencies = freq
    if kind == "hadamard":
        waves = HadamardFrequencies(dims, frequencies, seed=0).to(like)
        del leaves[1]
    projection, center = (x, waves, scale / dims**0.5), weight / (2 * frequencies) ** 0.5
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
        # Small whole numbers, whose products leave nothing to rounding.
        planes = [(2 * t.detach()).round() for t in (x, freq, weight[:frequencies])]
        results = [F.sign_projection(*planes, packed=p).to(like) for p in (False, True)]
    for output in outputs:
        results += [output.detach(), *torch.autograd.grad(output.sum(), leaves, retain_graph=True)]
    return results
