"""A kernel two-sample test, in time linear in the rows."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from genfast import functional as F
from genfast._utils.checks import require_count
from genfast._utils.tensors import seeded_generator
from genfast.frequencies import FrequencyMatrix, from_stored, hadamard
from genfast.frequencies.bandwidth import scale_and_octaves
from genfast.frequencies.spectra import Sampling, Spectrum

# The smaller sample makes this many bins, which is enough to keep nearly all the power.
_BINS, _MOST_BINS = 128, 896
_ROWS_COMPARED, _NUMBERS_AT_ONCE, _PERMUTATIONS_AT_ONCE = 300, 1 << 21, 1000
_LEAST_FREQUENCIES = 512
# In units of a usual row's size. Distances up to this do not overflow float32.
_FARTHEST = 1e15
# Small bins share a call, but each adds to the work for every row in it.
_BINS_AT_ONCE, _ENOUGH_ROWS = 6, 512
# In standard deviations. The finer kernels then take little power from the one at the median.
_HEAD_START = 0.7
# Statistics that differ by less than this are equal but for rounding.
_ROUNDING = 1e-14


class MMDTestResult(NamedTuple):
    statistic: float
    pvalue: float


@torch.no_grad()
def mmd_test(
    x: Tensor | ArrayLike, y: Tensor | ArrayLike, *, n_resamples: int = 999, seed: int | None = None
) -> MMDTestResult:
    """Tests whether two samples come from one distribution, by their maximum mean discrepancy.

    It is a permutation test on the random features of Gaussian kernels with several bandwidths,
    which it takes from the data. Rows must be independent, and columns should have like units.

    Args:
        x: an array, tensor or data frame of m ≥ 2 rows. Each row is flattened.
        y: n ≥ 2 rows of the same shape. Data frames are matched by their columns' names.
        n_resamples: the number of permutations. The least p-value is 1 / (n_resamples + 1).
        seed: makes the result repeatable. None uses torch's global generator.

    Returns:
        `statistic`, an unbiased estimate of the squared discrepancy, averaged over the bandwidths;
            and `pvalue`, which is small if the samples differ at any one of them.

    Examples:
        >>> x, y = np.random.default_rng(0).normal(size=(2, 500, 3))
        >>> mmd_test(x, y + 0.5, seed=0).pvalue
        0.001
    """
    require_count("n_resamples", n_resamples)
    rng, samples = seeded_generator(seed), _checked(x, y)
    device = next((each.device for each in samples if isinstance(each, Tensor)), "cpu")
    features = _Features(samples, rng, torch.device(device))
    size = -(-min(map(len, samples)) // _BINS)
    counts = [min(len(each) // size, _MOST_BINS) for each in samples]
    sums, leftovers = [], []
    for sample, count in zip(samples, counts, strict=True):
        order = torch.randperm(len(sample), generator=rng, device="cpu")
        sums.append(features.summed(sample, order[: count * size].view(count, size)))
        leftovers.append(features.summed(sample, order[None, count * size :]))
    parts = torch.cat([*sums, *leftovers]).cpu().unflatten(1, (2, features.kernels, -1))
    _require_finite(parts.sum())
    parts = parts.movedim(2, 0).to(torch.float64, memory_format=torch.contiguous_format).flatten(2)
    m, n = map(len, samples)
    found = _discrepancies(parts @ parts.mT * features.kernels, counts, m, n, n_resamples, rng)
    # All permutations are treated alike, the given one too, which keeps the level exact.
    spread = found.std(1, keepdim=True).clamp(min=1000 * _ROUNDING)
    scores = (found - found.mean(1, keepdim=True)) / spread
    scores[0] += _HEAD_START
    as_extreme = (scores + _ROUNDING / spread).amax(0) >= scores[:, 0].max()
    return MMDTestResult(float(found[:, 0].mean()), int(as_extreme.sum()) / (n_resamples + 1))


def _discrepancies(
    products: Tensor, counts: list[int], m: int, n: int, resamples: int, rng: torch.Generator | None
) -> Tensor:
    """For each kernel, the unbiased MMD² of the given split of the bins, and then of random ones.

    `products` are those of the bins' sums. Its last two bins are the leftovers of x and of y, which
    stay where they are.
    """
    found, bins, given = [], sum(counts), np.repeat([1.0, 0, 1, 0], [*counts, 1, 1])
    shuffler = np.random.default_rng(int(torch.randint(1 << 62, (), generator=rng, device="cpu")))
    for start in range(0, resamples + 1, _PERMUTATIONS_AT_ONCE):
        height = min(_PERMUTATIONS_AT_ONCE, resamples + 1 - start)
        splits = np.tile(given, (height, 1))
        moved = splits[0 if start else 1 :, :bins]
        shuffler.permuted(moved, axis=1, out=moved)
        in_x = torch.from_numpy(splits)
        xx = torch.stack([(in_x @ each).mul_(in_x).sum(1) for each in products])
        xy = products.sum(2) @ in_x.T - xx
        yy = products.sum((1, 2))[:, None] - xx - 2 * xy
        found.append((xx - m) / (m * (m - 1)) + (yy - n) / (n * (n - 1)) - 2 * xy / (m * n))
    return torch.cat(found, 1)


class _Features:
    """Of several kernels, an octave apart, from the median distance down to that of close rows."""

    def __init__(self, samples: list[Any], rng: Any, device: torch.device) -> None:
        m, self._device = len(samples[0]), device
        order = torch.randperm(m + len(samples[1]), generator=rng, device="cpu")
        some = torch.empty(0, device="cpu")
        # Nearly all rows can be the same one, and only the others show the data's unit.
        for pooled in order.split(_ROWS_COMPARED):
            pairs = zip(samples, (pooled[pooled < m], pooled[pooled >= m] - m), strict=True)
            some = torch.cat([*(self._rows(*pair).cpu() for pair in pairs), some[:1]])
            if (some != some[0]).any():
                break
        _require_finite(some)
        # The kernel sees differences alone, and float32 would lose them under a large offset.
        origin = some.median(0).values
        sizes = (some - origin).abs().amax(1)
        unit = float(sizes[sizes > 0].median().nan_to_num(1))
        compared = ((some - origin) / unit).clamp(-_FARTHEST, _FARTHEST).float()
        scale, octaves = scale_and_octaves(compared, rng or torch.default_generator)
        # The origin is made of the data's own values, so float32 data needs nothing wider.
        is_single = all(str(each.dtype).endswith("float32") for each in samples)
        dtype = torch.float32 if is_single and 1e-20 < unit < 1e20 else torch.float64
        self._origin, self._scale = origin.to(device, dtype), scale / unit
        self.kernels = 2 + math.ceil(1.5 * octaves)
        self._freq = _frequencies(some.shape[1], self.kernels, rng, device)

    def _rows(self, sample: Any, places: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
        if isinstance(sample, Tensor):
            rows = sample.index_select(0, places.to(sample.device))
        else:
            kind = np.float32 if dtype == torch.float32 else np.float64
            rows = torch.from_numpy(sample[places.numpy()].astype(kind, copy=False))
        return rows.to(self._device, dtype).reshape(len(rows), math.prod(sample.shape[1:]))

    def summed(self, sample: Any, bins: Tensor) -> Tensor:
        """The features' sum for each row of `bins`, which holds places in the sample."""
        most_rows = max(1, _NUMBERS_AT_ONCE // self._freq.dims)
        groups = bins.split(min(_BINS_AT_ONCE, max(1, _ENOUGH_ROWS // max(1, bins.shape[1]))))
        sums = []
        for group in groups:
            parts = group.split(max(1, most_rows // len(group)), 1)
            sums.append(functools.reduce(torch.add, (self._sums(sample, part) for part in parts)))
        return torch.cat(sums)

    def _sums(self, sample: Any, bins: Tensor) -> Tensor:
        rows = self._rows(sample, bins.flatten(), self._origin.dtype)
        x = rows.sub_(self._origin).mul_(self._scale).float()
        in_bin = torch.eye(len(bins), dtype=x.dtype, device=x.device).repeat_interleave(
            bins.shape[1], 0
        )
        return F.feature_sum(x, self._freq, 1.0, in_bin).T


def _frequencies(dims: int, kernels: int, rng: Any, device: torch.device) -> FrequencyMatrix:
    """Each kernel gets whole orthogonal bases, so that no direction of a shift is missed."""
    sampling: Sampling = "quasi-random" if dims <= 8 else "orthogonal" if dims <= 64 else "hadamard"
    count = max(_LEAST_FREQUENCIES, hadamard.block_size(dims))
    spectra = (Spectrum(sampling=sampling, mixture=(2.0**octave,)) for octave in range(kernels))
    return from_stored(
        torch.cat([each.draw(count, dims, rng) for each in spectra]).to(device), dims
    )


def _checked(x: Any, y: Any) -> list[Any]:
    if all(hasattr(each, "columns") for each in (x, y)) and list(x.columns) != list(y.columns):
        if unmatched := set(x.columns) ^ set(y.columns):
            raise ValueError(f"only one of x and y has the columns {sorted(map(str, unmatched))}")
        y = y[list(x.columns)]
    samples = [_numbers(name, each) for name, each in (("x", x), ("y", y))]
    shapes = [tuple(each.shape[1:]) or (1,) for each in samples]
    if shapes[0] != shapes[1]:
        raise ValueError(f"x's rows have shape {shapes[0]}, but y's have shape {shapes[1]}")
    return samples


def _numbers(name: str, given: Any) -> Any:
    is_masked = isinstance(given, np.ma.MaskedArray) and np.ma.is_masked(given)
    if is_masked or (isinstance(given, Tensor) and given.layout != torch.strided):
        raise TypeError(f"{name} must be dense, and have no masked values")
    sample = given if isinstance(given, Tensor) else np.asarray(given)
    if isinstance(sample, np.ndarray) and sample.dtype == object:
        try:
            sample = sample.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise TypeError(f"{name} must be a dense array of real numbers: {error}") from None
    if sample.is_complex() if isinstance(sample, Tensor) else sample.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {sample.dtype}")
    if not sample.ndim or len(sample) < 2 or 0 in sample.shape:
        raise ValueError(f"{name} needs two rows and a column, but has shape {tuple(sample.shape)}")
    return sample


def _require_finite(values: Tensor) -> None:
    if not values.isfinite().all():
        raise ValueError("x or y has NaN or infinite values, or some that dwarf all the others")
