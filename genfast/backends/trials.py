"""Compares a back end with the reference in float64, on small inputs.

The automatic choice does so before it first uses a GPU's kernels, and `genfast doctor` on request.
The back ends are called directly, so autograd and torch's random state take no part.
"""

from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple, get_args

import torch
from torch import Tensor

from genfast.frequencies.hadamard import block_size
from genfast.frequencies.spectra import Spectrum

from .loss import Loss
from .protocol import Backend, Planes, Projection
from .reference import ReferenceBackend

# Each includes its gradients, so that a backward pass can keep its forward pass's back end.
Family = Literal["features", "sums", "several sums", "losses", "signs"]
FAMILIES: tuple[Family, ...] = get_args(Family)

# Shares of a result's largest number. Plain float32 gives up to 4e-6 on these inputs.
_TOLERANCE, _TF32_TOLERANCE = 3e-5, 5e-3
# Several tiles each way, with ragged edges. Long rows take fewer, to keep the reference quick.
_ROWS, _FREQUENCIES, _MOST_COORDINATES = 200, 333, 1 << 15
_REFERENCE = ReferenceBackend()

# A method's name, and its arguments as float32 tensors on the CPU would give them.
Call = tuple[str, tuple[Any, ...]]


class Trial(NamedTuple):
    family: Family
    dims: int
    kind: str = "dense"
    dtype: torch.dtype = torch.float32  # of the features, or of the rows and their signs
    tf32: bool = False  # whether the back end's products may be that coarse

    @property
    def tolerance(self) -> float:
        return _TF32_TOLERANCE if self.tf32 else _TOLERANCE

    def __str__(self) -> str:
        precision = f"{str(self.dtype).removeprefix('torch.')}{', TF32' if self.tf32 else ''}"
        return f"{self.family} ({self.kind}, d = {self.dims}, {precision})"


def trials_at(backend: Backend, device: torch.device, dims: int, tf32: bool) -> list[Trial]:
    """All that the back end has kernels for, at this width and in float32."""
    every = [Trial(family, dims, tf32=tf32) for family in FAMILIES]
    every += [each._replace(kind="hadamard") for each in every if each.family != "signs"]
    return [each for each in every if not backend.refusal(device, torch.float32, dims, each.kind)]


def largest_error(backend: Backend, device: torch.device, trial: Trial) -> float:
    """Among the results and the gradients. It is infinite if any is NaN."""
    errors = []
    for method, arguments in _CALLS[trial.family](trial, torch.Generator().manual_seed(0)):
        found = _results(backend, method, _mapped(arguments, _copy_to(device)))
        # The last argument of `features` may be a type, which the reference does not take.
        plain = tuple(each for each in arguments if not isinstance(each, torch.dtype))
        exact = _results(_REFERENCE, method, _mapped(plain, _widened))
        errors += [_error(*pair) for pair in zip(_on_host(found, device), exact, strict=True)]
    return max(errors)


def _results(backend: Backend, method: str, arguments: tuple[Any, ...]) -> list[Tensor]:
    results = getattr(backend, method)(*arguments)
    if method == "signs":
        results = arguments[-1]
    elif method == "enclosing_loss":
        results = [*results[0], *results[1]]
    return [results] if isinstance(results, Tensor) else [t for t in results if t is not None]


def _mapped(value: Any, function: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(value, Tensor):
        return function(value)
    if not isinstance(value, tuple):
        return value
    items = [_mapped(item, function) for item in value]
    return tuple(items) if type(value) is tuple else type(value)(*items)


def _copy_to(device: torch.device) -> Callable[[Tensor], Tensor]:
    return lambda tensor: tensor.to(device, non_blocking=device.type == "cuda", copy=True)


def _widened(tensor: Tensor) -> Tensor:
    return tensor.double() if tensor.is_floating_point() else tensor.clone()


def _on_host(tensors: list[Tensor], device: torch.device) -> list[Tensor]:
    copies = [t.to("cpu", non_blocking=device.type == "cuda") for t in tensors]
    if device.type == "cuda":
        # Unlike a plain copy, this wait is no error under torch.cuda.set_sync_debug_mode.
        torch.cuda.current_stream(device).record_event().synchronize()
    return copies


def _error(found: Tensor, exact: Tensor) -> float:
    """Beyond the rounding to the result's own type."""
    if found.shape != exact.shape or not found.isfinite().all():
        return torch.inf
    if not found.is_floating_point():
        return 0.0 if found.equal(exact) else 1.0
    excess = (found - exact).abs() - torch.finfo(found.dtype).eps * exact.abs()
    return float(excess.max().clamp(min=0) / (float(exact.abs().max()) or 1.0))


def _normal(rng: torch.Generator, *shape: int) -> Tensor:
    return torch.randn(shape, generator=rng, dtype=torch.float32, device="cpu")


def _projection(trial: Trial, rng: torch.Generator) -> Projection:
    dims, rows, count = trial.dims, _ROWS, _FREQUENCIES
    if trial.kind == "hadamard":
        rows = min(rows, _MOST_COORDINATES // block_size(dims) + 1)
        count = max(count, block_size(dims) + 77)
    spectrum = Spectrum(sampling="independent" if trial.kind == "dense" else "hadamard")
    x, freq = _normal(rng, rows, dims), spectrum.draw(count, dims, rng)
    scale = (2 + _normal(rng, dims) / 4) / dims**0.5
    if trial.tf32:
        # Operands that TF32 holds exactly, so that it rounds only the gradients' products.
        x, freq, scale = x.bfloat16().float(), freq.bfloat16().float(), scale.log2().round().exp2()
    return Projection(x, freq, scale)


def _with_large_phases(p: Projection) -> Projection:
    """For their slower reduction. Each is a single product, which is exact even in TF32."""
    x = torch.zeros_like(p.x[:8])
    x[:, 0] = torch.tensor([2.0**power for power in range(15, 23)], device="cpu")
    return Projection(x, p.freq.bfloat16().float(), torch.ones_like(p.scale))


def _features(trial: Trial, rng: torch.Generator) -> Iterator[Call]:
    p, is_dense = _projection(trial, rng), trial.kind == "dense"
    dtype = () if trial.dtype == torch.float32 else (trial.dtype,)
    offsets, grad = _normal(rng, p.frequencies), _normal(rng, len(p.x), 2 * p.frequencies)
    yield "features", (p, None, 0.7, *dtype)
    yield "features", (p, offsets, 0.7, *dtype)
    yield "features_backward", (p, None, 0.7, grad.to(trial.dtype), [True, is_dense, True, False])
    on_cosines = grad[:, : p.frequencies].to(trial.dtype).contiguous()
    yield "features_backward", (p, offsets, 0.7, on_cosines, [True, is_dense, True, True])
    yield "features_backward", (p, offsets, 0.7, on_cosines, [False, False, False, True])
    if is_dense:
        yield "features", (_with_large_phases(p), None, 0.7, *dtype)


def _sums(trial: Trial, rng: torch.Generator) -> Iterator[Call]:
    p, is_dense = _projection(trial, rng), trial.kind == "dense"
    rank = 1 if trial.family == "sums" else 3
    weight, row_weight = _normal(rng, 2 * p.frequencies, rank), _normal(rng, len(p.x), rank)
    row_weight[::5] = 0  # Such rows may be left out.
    yield "contract", (p, weight, None, [False, False, False, False, True])
    yield "contract", (p, None, row_weight, [False, False, False, True, False])
    yield "contract", (p, weight, row_weight, [True, is_dense, True, True, True])
    if rank == 1:
        yield "contract", (p, weight, row_weight, [True, is_dense, True, True, False])
        yield "ball_distance_sq", (p, weight[:, 0] / weight.norm())
    if is_dense:
        yield "contract", (_with_large_phases(p), weight, None, [False, False, False, False, True])


def _losses(trial: Trial, rng: torch.Generator) -> Iterator[Call]:
    p = _projection(trial, rng)
    exact = _mapped(p, _widened)
    # Sums of some rows' features, so that the distances vary widely and no term cancels.
    weights = _normal(rng, len(p.x), 2).double()
    sums = _REFERENCE.contract(exact, None, weights, [False, False, False, True, False])[3]
    assert sums is not None
    center, target = (sums / sums.norm(dim=0)).T.float().contiguous()
    # In the widest gap between the middle distances, so that rounding moves no row across.
    middle = _REFERENCE.ball_distance_sq(exact, center.double()).sort().values
    middle = middle[len(middle) // 4 : -len(middle) // 4]
    gap = int(middle.diff().argmax())
    hinge = Loss(center, middle[gap : gap + 2].mean().float(), None, 0.7, unbiased=False)
    yield "enclosing_loss", (p, hinge, [False] * 6)
    for for_freq in (False, True) if trial.kind == "dense" else (False,):
        wanted = [True, for_freq, True, True, True]
        yield "enclosing_loss", (p, hinge, [*wanted, False])
        yield "enclosing_loss", (p, hinge._replace(target=target, unbiased=True), [*wanted, True])


def _signs(trial: Trial, rng: torch.Generator) -> Iterator[Call]:
    """Whole numbers that TF32 holds and bfloat16 does not, whose sums need no rounding."""
    x = (200 * _normal(rng, 1, _ROWS, trial.dims)).round().to(trial.dtype)
    normals = (200 * _normal(rng, 2, _FREQUENCIES, trial.dims)).round()
    planes = Planes(normals, (20_000 * _normal(rng, 2, _FREQUENCIES)).round() + 0.5)
    yield "signs", (x, planes, x.new_zeros(2, _ROWS, _FREQUENCIES))
    yield "signs", (x, planes, x.new_zeros(2, _ROWS, (_FREQUENCIES + 7) // 8, dtype=torch.uint8))


_CALLS = {
    "features": _features,
    "sums": _sums,
    "several sums": _sums,
    "losses": _losses,
    "signs": _signs,
}
