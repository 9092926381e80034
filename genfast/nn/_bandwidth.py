"""A layer's scale: from whichever of its names was given, or from data."""

from collections.abc import Sequence

import torch
from torch import Tensor

from genfast._checks import require_choice
from genfast._spectra import Spectrum
from genfast._tensors import positive

_ROWS_COMPARED = 2000


def given(
    spectrum: Spectrum, dims: int, *values: float | Sequence[float] | Tensor | None
) -> Tensor:
    """`values` are the scale, the lengthscale and gamma."""
    pairs = zip(("scale", "lengthscale", "gamma"), values, strict=True)
    named = {name: value for name, value in pairs if value is not None} or {"scale": 1.0}
    if len(named) > 1:
        raise ValueError(f"{' and '.join(named)} say the same thing; give one of them")
    ((name, value),) = named.items()
    if isinstance(value, str):
        raise TypeError(
            f"{name} must be numbers; to take it from data, call fit_scale(x, rule=...)"
        )
    numbers = positive(name, value)
    if numbers.shape not in ((), (1,), (dims,)):
        raise ValueError(f"{name} must be one number or {dims}, not of shape {(*numbers.shape,)}")
    if name == "gamma":
        return spectrum.scale_of_gamma(numbers)
    return numbers if name == "scale" else 1 / numbers


def fitted(x: Tensor, dims: int, per_dimension: bool, rule: str, spectrum: Spectrum) -> Tensor:
    require_choice("rule", rule, ("median", "scale"))
    if not isinstance(x, Tensor):
        raise TypeError(f"x must be a tensor, not {type(x).__name__}")
    if x.shape[-1:] != (dims,):
        raise ValueError(f"x must have shape (..., {dims}), not {tuple(x.shape)}")
    rows = x.reshape(-1, dims).to("cpu", torch.float64)
    if not rows.isfinite().all():
        raise ValueError("x has NaN or infinite values")
    differs = rows != rows[:1]
    if not differs.any():
        raise ValueError("x needs at least two different rows to give a scale")
    evening = torch.ones((), dtype=torch.float64, device="cpu")
    if per_dimension:
        evening = torch.where(differs.any(0), 1 / rows.std(0, correction=0), 1)
        rows = (rows - rows.mean(0)) * evening
    if rule == "scale":
        gamma = 1 / (dims * rows.var(correction=0))
        of = Spectrum() if spectrum.kernel == "matern" else spectrum
        return evening * of.scale_of_gamma(gamma)
    chosen = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0), device="cpu")
    # With two rows that differ, in case nearly all are the same.
    some = torch.cat([rows[chosen[:_ROWS_COMPARED]], rows[:1], rows[differs.any(1)][:1]])
    distances = torch.pdist(
        some if len(rows) > _ROWS_COMPARED else rows, p=1 if spectrum.kernel == "laplacian" else 2
    )
    return evening / distances[distances > 0].median()
