"""A kernel two-sample test, in time linear in the rows."""

import math
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from genfast import functional as F
from genfast._utils.checks import require_count
from genfast._utils.tensors import seeded_generator, without_autocast
from genfast.frequencies import FrequencyMatrix, from_stored, hadamard
from genfast.frequencies.bandwidth import scale_and_octaves
from genfast.frequencies.spectra import Sampling, Spectrum

from .deviations import deviation_quantile, middle_and_rounding

# The smaller sample makes this many bins, which is enough to keep nearly all the power.
_BINS, _MOST_BINS = 128, 896
_ROWS_COMPARED, _NUMBERS_AT_ONCE, _PERMUTATIONS_AT_ONCE = 300, 1 << 21, 1000
_LEAST_FREQUENCIES = 512
# In a column's units. Distances up to this do not overflow float32.
_FARTHEST = 1e15
# Small bins share a call, but each adds to the work for every row in it.
_BINS_AT_ONCE, _ENOUGH_ROWS = 6, 512
# In standard deviations. The finer kernels then take little power from the one at the median.
_HEAD_START = 0.7
# Statistics that differ by less than this are equal but for rounding: a kernel's, and a column's.
_ROUNDING, _COLUMN_ROUNDING = 1e-14, 1e-5
# A column's unit is its root mean square deviation, with those beyond this quantile cut back to it.
_CUT = 0.99
# sigmoid(this × median deviations) - ½ spreads a usual column about evenly between -½ and ½.
_SLOPE = math.log(3)
# Legendre's polynomials from the powers 1 to 4. On such a column they have variance 1.
_LEGENDRE = (3.46, 0, 0, 0), (0, 13.4, 0, 0), (-7.94, 0, 52.9, 0), (0, -45, 0, 210)
# Added to their variances, so that a column's few rare values do not drown the other columns.
_RIDGE = 0.05
_COLUMNS_AT_ONCE, _NAMING_LEVEL = 64, 0.05


class _Pair(NamedTuple):
    statistic: float
    pvalue: float


class MMDTestResult(_Pair):
    """It unpacks as `statistic, pvalue`."""

    column: Hashable | None = None

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, column={self.column!r})"


@torch.no_grad()
def mmd_test(
    x: Tensor | ArrayLike, y: Tensor | ArrayLike, *, n_resamples: int = 999, seed: int | None = None
) -> MMDTestResult:
    """Tests whether two samples come from one distribution, by their maximum mean discrepancy.

    It is a permutation test on the random features of Gaussian kernels with several bandwidths,
    which it takes from the data, and on each column alone. The columns' units do not matter. Rows
    must be independent.

    Args:
        x: an array, tensor or data frame of m ≥ 2 rows. Each row is flattened.
        y: n ≥ 2 rows of the same shape. Data frames are matched by their columns' names.
        n_resamples: the number of permutations. The least p-value is 1 / (n_resamples + 1).
        seed: makes the result repeatable. None uses torch's global generator.

    Returns:
        `statistic`, an unbiased estimate of the squared discrepancy between the standardised
            samples, averaged over the bandwidths; and `pvalue`, which is small if they differ at
            any bandwidth or in any column. The attribute `column` is the one that differs most: a
            data frame's name for it, or its place in a flattened row. It is None unless both the
            samples and that column differ at the 5% level, allowing for the number of columns.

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
    sums, powers, leftovers = [], [], []
    for sample, count in zip(samples, counts, strict=True):
        order = torch.randperm(len(sample), generator=rng, device="cpu")
        for bins in _groups(order[: count * size].view(count, size)):
            feature_sums, power_sums = features.summed(sample, bins)
            sums.append(feature_sums)
            powers.append(power_sums)
        leftovers.append(features.summed(sample, order[None, count * size :])[0])
    parts = torch.cat([*sums, *leftovers]).cpu().unflatten(1, (2, features.kernels, -1))
    _require_finite(parts.sum())
    parts = parts.movedim(2, 0).to(torch.float64, memory_format=torch.contiguous_format).flatten(2)
    products, (m, n) = parts @ parts.mT * features.kernels, map(len, samples)
    shapes = _whitened(torch.cat(powers).cpu(), size)

    by_kernel, by_column = [], []
    for in_x in _splits(counts, n_resamples, rng):
        by_kernel.append(_discrepancies(products, in_x, m, n))
        by_column.append(_largest_differences(shapes, in_x[:, :-2]))
    found, largest = torch.cat(by_kernel, 1), torch.cat(by_column)
    result = MMDTestResult(float(found[:, 0].mean()), _pvalue(found, largest))
    column_pvalue = float((largest + _COLUMN_ROUNDING >= largest[0]).double().mean())
    if max(result.pvalue, column_pvalue) <= _NAMING_LEVEL:
        place = int(shapes[..., : counts[0]].sum(2).square().sum(0).argmax())
        names = getattr(x, "columns", getattr(y, "columns", None))
        result.column = place if names is None else list(names)[place]
    return result


def _groups(bins: Tensor) -> tuple[Tensor, ...]:
    return bins.split(min(_BINS_AT_ONCE, max(1, _ENOUGH_ROWS // bins.shape[1])))


def _splits(counts: list[int], resamples: int, rng: torch.Generator | None) -> Iterator[Tensor]:
    """Batches of rows with a 1 for each bin of x: the given split, and then random ones.

    The last two bins are the leftovers of x and of y, which stay where they are.
    """
    bins, given = sum(counts), np.repeat([1.0, 0, 1, 0], [*counts, 1, 1])
    shuffler = np.random.default_rng(int(torch.randint(1 << 62, (), generator=rng, device="cpu")))
    for start in range(0, resamples + 1, _PERMUTATIONS_AT_ONCE):
        height = min(_PERMUTATIONS_AT_ONCE, resamples + 1 - start)
        splits = np.tile(given, (height, 1))
        moved = splits[0 if start else 1 :, :bins]
        shuffler.permuted(moved, axis=1, out=moved)
        yield torch.from_numpy(splits)


def _discrepancies(products: Tensor, in_x: Tensor, m: int, n: int) -> Tensor:
    """The unbiased MMD² for each kernel and split, from the products of the bins' sums."""
    xx = torch.stack([(in_x @ each).mul_(in_x).sum(1) for each in products])
    xy = products.sum(2) @ in_x.T - xx
    yy = products.sum((1, 2))[:, None] - xx - 2 * xy
    return (xx - m) / (m * (m - 1)) + (yy - n) / (n * (n - 1)) - 2 * xy / (m * n)


def _whitened(powers: Tensor, size: int) -> Tensor:
    """(4, columns, bins): each column's polynomials, centred and uncorrelated over the bins.

    `powers` has shape (bins, 4, columns), and holds sums over `size` rows.
    """
    centered = powers.permute(2, 1, 0).to(torch.float64, memory_format=torch.contiguous_format)
    centered -= centered.mean(2, keepdim=True)
    legendre = centered.new_tensor(_LEGENDRE)
    scatter = legendre @ (centered @ centered.mT) @ legendre.T
    scatter.diagonal(dim1=1, dim2=2).add_(_RIDGE * len(powers) * size)
    whitened = torch.linalg.cholesky(scatter).inverse() @ legendre @ centered
    return whitened.transpose(0, 1).to(torch.float32, memory_format=torch.contiguous_format)


def _largest_differences(shapes: Tensor, in_x: Tensor) -> Tensor:
    """For each split, the largest of the columns' statistics. These are Neyman's smooth tests."""
    in_x, largest = in_x.float(), []
    with without_autocast(in_x.device):
        for some in shapes.split(_COLUMNS_AT_ONCE, 1):
            largest.append((some.contiguous() @ in_x.T).square_().sum(0).amax(0))
    return torch.stack(largest).amax(0).double().sqrt()


def _pvalue(by_kernel: Tensor, by_column: Tensor) -> float:
    """Of the strongest evidence. All splits are treated alike, which keeps the level exact."""
    found = torch.cat([by_kernel, by_column[None]])
    rounding = torch.full_like(found[:, :1], _ROUNDING)
    rounding[-1] = _COLUMN_ROUNDING
    spread = found.std(1, keepdim=True).clamp(min=1000 * rounding)
    scores = (found - found.mean(1, keepdim=True)) / spread
    scores[0] += _HEAD_START
    return float(((scores + rounding / spread).amax(0) >= scores[:, 0].max()).double().mean())


class _Features:
    """Of several kernels, an octave apart, from the median distance down to that of close rows."""

    def __init__(self, samples: list[Any], rng: Any, device: torch.device) -> None:
        m, self._device = len(samples[0]), device
        order = torch.randperm(m + len(samples[1]), generator=rng, device="cpu")
        pooled = order[:_ROWS_COMPARED]
        pairs = zip(samples, (pooled[pooled < m], pooled[pooled >= m] - m), strict=True)
        some = torch.cat([self._rows(*pair).cpu() for pair in pairs])
        _require_finite(some)
        origin, units, medians = map(torch.from_numpy, _origin_and_units(some.numpy(), samples))
        compared = ((some - origin) / units).clamp(-_FARTHEST, _FARTHEST).float()
        scale, octaves = scale_and_octaves(compared, rng or torch.default_generator)
        # The origin is made of the data's own values, so float32 data needs nothing wider.
        is_single = (
            all(map(_is_float32, samples)) and units.log10().nan_to_num(0, 0).abs().max() < 20
        )
        dtype = torch.float32 if is_single else torch.float64
        self._origin, self._scale = origin.to(device, dtype), (scale / units).to(device, dtype)
        slopes = (_SLOPE / scale * units / medians).nan_to_num(0).clamp(max=_FARTHEST)
        self._slopes = slopes.to(device, torch.float32)
        self.kernels = 2 + math.ceil(1.5 * octaves)
        self._freq = _frequencies(some.shape[1], self.kernels, rng, device)

    def _rows(self, sample: Any, places: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
        if isinstance(sample, Tensor):
            rows = sample.index_select(0, places.to(sample.device))
        else:
            rows = sample[places.numpy()]
        width = math.prod(sample.shape[1:])
        return _converted(rows, dtype).to(self._device).reshape(len(rows), width)

    def summed(self, sample: Any, bins: Tensor) -> tuple[Tensor, Tensor]:
        """For each row of `bins`, which holds places in the sample: the sum of the features, and
        the sums of four powers of each squashed column."""
        parts = bins.split(max(1, _NUMBERS_AT_ONCE // self._freq.dims // len(bins)), 1)
        features, powers = self._sums(sample, parts[0])
        for part in parts[1:]:
            more_features, more_powers = self._sums(sample, part)
            features, powers = features + more_features, powers + more_powers
        return features, powers

    def _sums(self, sample: Any, bins: Tensor) -> tuple[Tensor, Tensor]:
        rows = self._rows(sample, bins.flatten(), self._origin.dtype)
        x = rows.sub_(self._origin).mul_(self._scale).float()
        in_bin = torch.eye(len(bins), dtype=x.dtype, device=x.device).repeat_interleave(
            bins.shape[1], 0
        )
        with without_autocast(x.device):
            features = F.feature_sum(x, self._freq, 1.0, in_bin).T
        squashed = x.mul_(self._slopes).sigmoid_().sub_(0.5).view(*bins.shape, x.shape[1])
        power = squashed * squashed
        powers = [squashed.sum(1), power.sum(1)]
        powers += [power.mul_(squashed).sum(1) for _ in range(2)]
        return features, torch.stack(powers, 1)


def _origin_and_units(some: NDArray[Any], samples: list[Any]) -> tuple[NDArray[Any], ...]:
    """Each column's median, its unit and its median deviation, from rows of both samples.

    The last two are infinite for a constant column.
    """
    origin, rounding = middle_and_rounding(some, np.logical_or(*map(_was_float32, samples)))
    differences = some - origin
    medians, cuts = (deviation_quantile(differences, rounding, share) for share in (0.5, _CUT))
    is_flat = cuts == 0
    shares = np.minimum(np.abs(differences), cuts) / np.where(is_flat, 1, cuts)
    units = cuts * np.sqrt(np.square(shares).mean(0))
    if len(flat := np.flatnonzero(is_flat)):
        # Nearly all of a column can be one value, and only the others show its unit.
        farthest = np.zeros(len(flat))
        for sample in samples:
            for start in range(0, len(sample), step := max(1, _NUMBERS_AT_ONCE // len(flat))):
                rows = sample[start : start + step]
                values = _converted(rows.reshape(len(rows), -1)[:, flat]).cpu().numpy()
                farthest = np.maximum(farthest, np.abs(values - origin[flat]).max(0))
        _require_finite(torch.from_numpy(farthest))
        units[flat] = medians[flat] = np.where(farthest > rounding[flat], farthest, np.inf)
    return origin, units, medians


def _converted(values: Any, dtype: torch.dtype = torch.float64) -> Tensor:
    if isinstance(values, Tensor):
        return values.to(dtype)
    kind = np.float32 if dtype == torch.float32 else np.float64
    return torch.from_numpy(values.astype(kind, copy=False))


def _is_float32(sample: Any) -> bool:
    return str(sample.dtype).endswith("float32")


def _was_float32(sample: Any) -> NDArray[np.bool_]:
    """For each column, whatever its type is now. Whole numbers fit float32 without having been."""
    head = _converted(sample[np.arange(min(len(sample), _ROWS_COMPARED))]).cpu()
    fits = (head.float() == head).all(0) & (head.round() != head).any(0)
    return (fits | _is_float32(sample)).flatten().numpy()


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
