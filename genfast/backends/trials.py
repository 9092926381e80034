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
from .protocol import DOTS, SUMS, Backend, Planes, Projection
from .reference import ReferenceBackend

# Each includes its gradients, so that a backward pass can keep its forward pass's back end.
Family = Literal[
    "features", "sums", "several sums", "losses", "signs", "matching", "harmonics", "transforms"
]
Groups = Literal["", "small", "large"]
_WITHOUT_GROUPS: tuple[Family, ...] = "features", "sums", "several sums", "losses", "signs"
_WITH_GROUPS: tuple[Family, ...] = "features", "sums", "several sums", "matching", "harmonics"

# Shares of a result's largest number. Plain float32 gives up to 4e-6 on these inputs.
_TOLERANCE, _TF32_TOLERANCE, _BFLOAT16_TOLERANCE = 3e-5, 5e-3, 2e-2
# Several tiles each way, with ragged edges. Long rows take fewer, to keep the reference quick.
_ROWS, _FREQUENCIES, _MOST_COORDINATES = 200, 333, 1 << 15
# G, N and D.
_GROUPS = {"small": (3, 21, 141), "large": (3, 77, 141)}
# So few frequencies leave programs to spare, which then split the rows.
_FEW_FREQUENCIES = 60
# More than one sweep takes.
_HARMONICS = 19
_REFERENCE = ReferenceBackend()

# A method's name, and its arguments as float32 tensors on the CPU would give them.
Call = tuple[str, tuple[Any, ...]]


class Trial(NamedTuple):
    family: Family
    dims: int
    kind: str = "dense"
    dtype: torch.dtype = torch.float32  # of the features, or of the rows and their signs
    tf32: bool = False  # whether the back end's products may be that coarse
    half: torch.dtype | None = None  # if it rounds their operands to that
    groups: Groups = ""

    @property
    def tolerance(self) -> float:
        """float16 has as many digits as TF32."""
        if self.half is torch.bfloat16:
            return _BFLOAT16_TOLERANCE
        return _TF32_TOLERANCE if self.tf32 or self.half else _TOLERANCE

    def __str__(self) -> str:
        parts = [self.kind, f"d = {self.dims}", self.groups and f"{self.groups} groups"]
        parts += [f"{self.dtype}", f"{self.half} products" if self.half else "", "TF32" * self.tf32]
        return f"{self.family} ({', '.join(filter(None, parts)).replace('torch.', '')})"


def trials_at(
    backend: Backend, device: torch.device, dims: int, tf32: bool, half: torch.dtype | None = None
) -> list[Trial]:
    """All that the back end has kernels for, at this width and in float32; or all that round."""
    every = [
        Trial(family, dims, kind, tf32=tf32, half=half, groups=groups)
        for groups in get_args(Groups)
        for kind in (["dense"] if half else ["dense", "hadamard"])
        for family in (_WITH_GROUPS if groups else _WITHOUT_GROUPS)
        if not (family == "signs" and half)
        and not (family in ("signs", "harmonics") and kind == "hadamard")
    ]
    return [each for each in every if not backend.refusal(device, torch.float32, dims, each.kind)]


def largest_error(backend: Backend, device: torch.device, trial: Trial) -> float:
    """Among the results and the gradients. It is infinite if any is NaN."""
    errors, rng = [], torch.Generator().manual_seed(0)
    for method, arguments in _CALLS[trial.family](trial, rng):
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
    elif method == "matching_loss":
        results = [results[0], *results[1]]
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


def _projections(trial: Trial, rng: torch.Generator) -> Iterator[Projection]:
    """With groups, they first share freq, and then x."""
    dims = trial.dims
    groups, rows, count = _GROUPS.get(trial.groups, (1, _ROWS, _FREQUENCIES))
    if trial.kind == "hadamard":
        rows = min(rows, _MOST_COORDINATES // block_size(dims) + 1)
        count = max(count, block_size(dims) + 77)
    spectrum = Spectrum(sampling="independent" if trial.kind == "dense" else "hadamard")
    x, freq = _normal(rng, groups, rows, dims), spectrum.draw(count, dims, rng)
    scale = (2 + _normal(rng, dims) / 4) / dims**0.5
    if trial.tf32 or trial.half:
        # Operands that are held exactly, so that only the gradients' products are rounded.
        x, freq, scale = x.bfloat16().float(), freq.bfloat16().float(), scale.log2().round().exp2()
    yield Projection(x if trial.groups else x[0], freq, scale)
    if trial.groups and trial.kind == "dense":
        own = [freq.roll(group, 0)[:_FEW_FREQUENCIES] for group in range(groups)]
        yield Projection(x[0], torch.stack(own), scale)


def _with_few_frequencies(p: Projection) -> Projection:
    return p._replace(freq=p.freq[:_FEW_FREQUENCIES]) if p.freq.ndim == 2 else p


def _with_large_phases(p: Projection) -> Projection:
    """For their slower reduction, and which mixed precision must not round. Each is a single
    product, which is exact even in TF32."""
    x = torch.zeros_like(p.x if p.groups else p.x[:8])  # Fewer rows could change a group's tiles.
    x[..., :8, 0] = torch.tensor([513 * 2.0**power for power in range(6, 14)], device="cpu")
    return Projection(x, p.freq.bfloat16().float(), torch.ones_like(p.scale))


def _features(trial: Trial, rng: torch.Generator) -> Iterator[Call]:
    dtype = () if trial.dtype == torch.float32 else (trial.dtype,)
    wanted = [True, trial.kind == "dense", True]
    for p in _projections(trial, rng):
        offsets = _normal(rng, *p.freq.shape[:-2], p.frequencies)
        grad = _normal(rng, *p.groups, p.x.shape[-2], 2 * p.frequencies).to(trial.dtype)
        yield "features", (p, None, 0.7, *dtype)
        yield "features", (p, offsets, 0.7, *dtype)
        yield "features_backward", (p, None, 0.7, grad, [*wanted, False])
        on_cosines = grad[..., : p.frequencies].contiguous()
        yield "features_backward", (p, offsets, 0.7, on_cosines, [*wanted, True])
        few = _with_few_frequencies(p)
        offsets, on_cosines = (t[..., : few.frequencies].contiguous() for t in (offsets, grad))
        yield "features_backward", (few, offsets, 0.7, on_cosines, [False, False, False, True])
        if p.freq.ndim == 2:
            large = _with_large_phases(p)
            grad = grad[..., : large.x.shape[-2], :]
            yield "features", (large, None, 0.7, *dtype)
            if trial.half:
                yield "features_backward", (large, None, 0.7, grad, [True, True, False, False])


def _sums(trial: Trial, rng: torch.Generator) -> Iterator[Call]:
    rank, wanted = 1 if trial.family == "sums" else 3, [True, trial.kind == "dense", True, True]
    for p in _projections(trial, rng):
        weight, row_weight = (
            _normal(rng, *p.groups, count, rank) for count in (2 * p.frequencies, p.x.shape[-2])
        )
        row_weight[..., ::5, :] = 0  # Such rows may be left out.
        yield "contract", (p, weight, None, DOTS)
        yield "contract", (p, None, row_weight, SUMS)
        yield "contract", (p, weight, row_weight, [*wanted, True])
        if rank == 1 and not p.groups:
            yield "contract", (p, weight, row_weight, [*wanted, False])
            yield "ball_distance_sq", (p, weight[:, 0] / weight.norm())
        if p.freq.ndim == 2:
            large, rounds = _with_large_phases(p), trial.half is not None
            weights = weight, row_weight[..., : large.x.shape[-2], :]
            yield "contract", (large, *weights, [rounds, rounds, False, True, True])


def _transforms(trial: Trial, rng: torch.Generator) -> Iterator[Call]:
    """Without large phases, whose grid would not fit in memory."""
    p = next(_projections(trial, rng))
    weights = (_normal(rng, count, 2) for count in (2 * p.frequencies, len(p.x)))
    yield "contract", (p, *weights, [True] * 5)


def _matching(trial: Trial, rng: torch.Generator) -> Iterator[Call]:
    for p in _projections(trial, rng):
        if p.x.ndim == 2:
            p = p._replace(x=p.x.repeat(*p.groups, 1, 1))
        target = _normal(rng, *p.groups, 2 * p.frequencies) / (4 * p.frequencies**0.5)
        yield "matching_loss", (p, target, p.freq.ndim < 3, [True, False, False, True])
        if trial.half and p.freq.ndim == 2:
            yield "matching_loss", (_with_large_phases(p), target, True, [True] + [False] * 3)


def _harmonics(trial: Trial, rng: torch.Generator) -> Iterator[Call]:
    p = next(_projections(trial, rng))
    p = p._replace(scale=p.scale / 4)  # The multiples of a phase multiply its error.
    weight = _normal(rng, *p.groups, 2 * p.frequencies, _HARMONICS)
    yield "harmonic_means", (p, _HARMONICS, weight, [True] * 4)
    yield "harmonic_means", (_with_few_frequencies(p), 2, None, SUMS[:4])
    if trial.half:
        yield "harmonic_means", (_with_large_phases(p), 2, weight[..., :2].contiguous(), [True] * 4)


def _losses(trial: Trial, rng: torch.Generator) -> Iterator[Call]:
    p = next(_projections(trial, rng))
    exact = _mapped(p, _widened)
    # Sums of some rows' features, so that the distances vary widely and no term cancels.
    weights = _normal(rng, len(p.x), 2).double()
    sums = _REFERENCE.contract(exact, None, weights, SUMS)[3]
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
    "matching": _matching,
    "harmonics": _harmonics,
    "transforms": _transforms,
}
