"""`genfast doctor`: compares what can run here with the reference back end in float64."""

import platform
from collections.abc import Iterator

import torch
import typer

from genfast._utils.matmul import allows_tf32
from genfast._utils.precision import HALVES
from genfast._utils.version import __version__
from genfast.backends import BACKENDS, NAMES, mixed, select, trials
from genfast.backends.gpu.automatic import fault_of
from genfast.backends.gpu.backend import GpuBackend
from genfast.backends.gpu.triton import MOST_HADAMARD_DIMS
from genfast.backends.nufft.backend import MOST_DIMS
from genfast.backends.nufft.libraries import Cufinufft, Finufft, installed
from genfast.backends.nufft.transforms import OneTransform

_WIDTHS = 3, 75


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
        narrow, wide = (select(device, torch.float32, dims) for dims in _WIDTHS)
        exception = "" if narrow == wide else f", or {narrow} for small d"
        yield f"\nTensors on {device} use the {wide} back end{exception}.", True
        for name in NAMES:
            yield from _check(name, device)
        yield _check_transforms(device)
        if not BACKENDS["triton"].refusal(device, torch.float32, _WIDTHS[-1], "dense"):
            for half in HALVES:
                yield from _check("triton", device, half)
    yield "\nForward-mode derivatives, and float64 on a GPU, use the reference.", True
    yield f"So do Hadamard frequencies on a GPU, for d above {MOST_HADAMARD_DIMS}.", True


def _check_transforms(device: torch.device) -> tuple[str, bool]:
    library = Cufinufft() if device.type == "cuda" else Finufft()
    if device.type not in ("cpu", "cuda") or not installed(library.name):
        return f"  {library.name}: not available, so few columns use the direct kernels", True
    every = (trials.Trial("transforms", dims) for dims in range(1, MOST_DIMS + 1))
    faults = [fault for each in every if (fault := fault_of(OneTransform(library), device, each))]
    verdict = f"faulty: its transforms {faults[0]}" if faults else "ok"
    return f"  {library.name}: {verdict}", not faults


def _check(
    name: str, device: torch.device, half: torch.dtype | None = None
) -> Iterator[tuple[str, bool]]:
    """A line for the back end, and one for each trial that it fails."""
    backend, errors, faults = BACKENDS[mixed(name, half) if half else name], [], []
    if refusal := backend.refusal(device, torch.float32, _WIDTHS[0], "dense"):
        yield f"  {name}: not available: {refusal}", True
        return
    tried = backend.for_trial() if isinstance(backend, GpuBackend) else backend
    tf32 = name in ("triton", "reference") and allows_tf32(device)
    for dims in _WIDTHS[-1:] if half else _WIDTHS:  # Only wide rows are rounded.
        for trial in trials.trials_at(backend, device, dims, tf32, half):
            try:
                errors.append(trials.largest_error(tried, device, trial))
            except Exception as error:  # A broken kernel must not hide the others.
                faults.append(f"{trial}: FAILED: {repr(error)[:300]}")
                continue
            if errors[-1] >= trial.tolerance:
                faults.append(f"{trial}: WRONG, relative error {errors[-1]:.1e}")
    verdict = "faulty" if faults else f"ok, relative error {max(errors):.1e}"
    yield f"  {backend.describe()}: {verdict}", not faults
    for fault in faults:
        yield f"    {fault}", False
