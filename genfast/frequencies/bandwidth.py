"""The rules that give a kernel its scale: from a user's numbers, or from distances in the data."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from genfast._utils.checks import require_choice
from genfast._utils.tensors import positive, require_storage, viewed

from .spectra import Spectrum

Numbers = float | Sequence[float] | Tensor

_ROWS_COMPARED = 2000
# The finest bandwidth of a mixture is the distance within which this share of all pairs lies.
_CLOSE_PAIRS = 0.02
# Bounds the phases when rows come in clumps of near copies.
_MOST_OCTAVES = 6
# The exponents that `adaptive_gamma` tries for a pair of rows at the median distance.
_EXPONENTS, _EDGE_ROWS = np.geomspace(6, 1, 36), (20, 100)
# A far row scores 0, give or take ‖c‖ / √n_components, and a ball's boundary scores about ‖c‖².
# We aim for this many such deviations between the two.
_WANTED_MARGIN = 5


def _quantile(distances: Tensor, share: float = 0.5, interpolate: bool = True) -> float:
    """The median by default. Unlike torch's quantile, it takes linear time."""
    if not len(distances):
        return math.nan
    place = distances.new_tensor(share) * (len(distances) - 1)
    ranks = [int(place.floor()), int(place.ceil())]
    low, high = torch.from_numpy(np.partition(distances.numpy(), ranks)[ranks])
    return float(low.lerp(high, place.frac()) if interpolate else low)


def given_scale(spectrum: Spectrum, dims: int, **values: Numbers | None) -> Tensor:
    """`values` are the scale, the lengthscale and gamma."""
    named = {name: value for name, value in values.items() if value is not None} or {"scale": 1.0}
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


def fitted_scale(
    x: Tensor, dims: int, per_dimension: bool, rule: str, spectrum: Spectrum
) -> Tensor:
    require_choice("rule", rule, ("median", "scale"))
    if not isinstance(x, Tensor):
        raise TypeError(f"x must be a tensor, not {type(x).__name__}")
    if x.shape[-1:] != (dims,):
        raise ValueError(f"x must have shape (..., {dims}), not {tuple(x.shape)}")
    require_storage("x", x)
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
    norm = 1 if spectrum.kernel == "laplacian" else 2
    distances = torch.pdist((some if len(rows) > _ROWS_COMPARED else rows).detach(), norm)
    return evening / _quantile(distances[distances > 0], interpolate=False)


def scale_and_octaves(rows: Tensor, rng: torch.Generator) -> tuple[float, float]:
    """1 / the median distance, and how many octaves finer than twice that the close pairs are."""
    chosen = torch.randperm(len(rows), generator=rng, device=rng.device)[:_ROWS_COMPARED]
    distances = torch.pdist(rows[chosen].detach().cpu())
    # Nearly all rows can be the same one; standardised, the others are about 1 away.
    distances = distances[distances > 0] if distances.any() else distances.new_ones(1)
    median, close = _quantile(distances), _quantile(distances, _CLOSE_PAIRS)
    return 1 / median, min(_MOST_OCTAVES, max(0, math.log2(median / close / 2)))


def adaptive_gamma(rows: NDArray[Any], compared: int, width: int, norm: int) -> float:
    """Narrow kernels find more outliers, until the boundary's score sinks into the noise.

    The kernel is exp(-gamma Σ |x - y| ** norm).
    """
    from scipy.spatial.distance import squareform

    pairs = torch.pdist(viewed(rows[:compared], np.float64), norm) ** norm
    if not pairs.any():
        return 1.0
    if not 0 < (median := _quantile(pairs)) < math.inf:
        return math.nan
    # The centre is about the mean of the loneliest rows. A new row like them then scores their mean
    # kernel, and ‖c‖² adds each row's product with itself.
    matrix = squareform(pairs.numpy() / median)
    edge = np.exp(-2 * matrix).sum(1).argsort()[: np.clip(len(matrix) // 5, *_EDGE_ROWS)]
    between = squareform(matrix[np.ix_(edge, edge)])
    scores = np.exp(-_EXPONENTS[:, None] * between).mean(1)
    clear = _EXPONENTS[scores >= _WANTED_MARGIN * np.sqrt((scores + 1 / len(rows)) / width)]
    return clear.max(initial=_EXPONENTS[-1]) / median
