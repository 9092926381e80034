"""The level, power and speed of `mmd_test`, beside the exact quadratic-time test.

python -m benchmarks.quality.two_sample [TRIALS]
"""

import sys
import time
import timeit
from collections.abc import Callable
from functools import partial

import torch
from scipy.stats import ks_2samp
from torch import Tensor

import genfast
from benchmarks.harness.tables import markdown, verdict

_LEVEL, _MOST_POWER_LOST, _LEAST_SPEEDUP = 0.05, 0.1, 8
_HEIGHT = 512


def exact_test(x: Tensor, y: Tensor, resamples: int = 199) -> float:
    """The p-value of the unbiased statistic, for a Gaussian kernel at the median distance.

    It takes the kernel matrix's upper triangle in blocks, and all permutations in one product.
    """
    pooled, m, n = torch.cat([x, y]), len(x), len(y)
    some = pooled[torch.randperm(m + n)[:1000]]
    pooled = (pooled - some.mean(0)) / torch.cdist(some, some).median()
    orders = [torch.arange(m + n), *(torch.randperm(m + n) for _ in range(resamples))]
    in_x, halves = (torch.stack(orders, 1) < m).float(), pooled.square().sum(1) / -2
    xx, row_sums = torch.zeros(resamples + 1, dtype=torch.float64), torch.zeros(m + n)
    # The statistic ignores a constant in the kernel, and float32 is more exact without it.
    usual = torch.tensor(-0.5).exp()
    for start in range(0, m + n, _HEIGHT):
        rows = slice(start, start + _HEIGHT)
        kernel = torch.addmm(halves[start:], pooled[rows], pooled[start:].T)
        kernel.add_(halves[rows, None]).exp_().sub_(usual)[:, :_HEIGHT].triu_(1)
        xx += 2 * (kernel @ in_x[start:] * in_x[rows]).sum(0)
        row_sums[rows] += kernel.sum(1)
        row_sums[start:] += kernel.sum(0)
    xy = row_sums @ in_x - xx
    yy = row_sums.sum() - xx - 2 * xy
    found = xx / (m * (m - 1)) + yy / (n * (n - 1)) - 2 * xy / (m * n)
    return float((found >= found[0]).double().mean())


def column_tests(x: Tensor, y: Tensor) -> float:
    """The p-value of a Kolmogorov-Smirnov test on each column, with Bonferroni's correction."""
    return x.shape[1] * float(ks_2samp(x.numpy(), y.numpy(), method="asymp").pvalue.min())


def _blobs(count: int, correlation: float) -> Tensor:
    noise = torch.randn(count, 2)
    noise[:, 1] = correlation * noise[:, 0] + (1 - correlation**2) ** 0.5 * noise[:, 1]
    return 10 * torch.randint(3, (count, 2)) + noise


def _one_shifted(count: int, dims: int, shift: float) -> Tensor:
    return torch.randn(count, dims) + shift * torch.eye(1, dims)


def _heavy(count: int, dims: int) -> Tensor:
    return torch.randn(count, dims) / torch.randn(count, 1)


def _one_stuck(count: int, dims: int, share: float) -> Tensor:
    x = torch.randn(count, dims)
    x[: round(share * count), 0] = 0
    return x


def _discrete(count: int) -> Tensor:
    """Ten columns of flags, from common to rare, ten of counts and ten constant ones."""
    flags = torch.rand(count, 10) < torch.logspace(-0.3, -3, 10)
    return torch.cat([flags, torch.randn(count, 10).round(), torch.ones(count, 10)], 1)


Pair = Callable[[], tuple[Tensor, Tensor]]
_normal = torch.randn
NULLS: dict[str, Pair] = {
    "500 + 500 × 10": lambda: (_normal(500, 10), _normal(500, 10)),
    "30 + 2,000 × 100, heavy tails": lambda: (_heavy(30, 100), _heavy(2000, 100)),
    "300 + 700 × 2, counts": lambda: (_normal(300, 2).round(), _normal(700, 2).round()),
    "50 + 500 × 30, flags and constants": lambda: (_discrete(50), _discrete(500)),
}
ALTERNATIVES: dict[str, Pair] = {
    "shift, 500 + 500 × 1": lambda: (_normal(500, 1), _one_shifted(500, 1, 0.16)),
    "shift, 500 + 500 × 10": lambda: (_normal(500, 10), _one_shifted(500, 10, 0.23)),
    "shift, 500 + 500 × 384": lambda: (_normal(500, 384), _one_shifted(500, 384, 0.47)),
    "shift, 50 + 2,000 × 50": lambda: (_normal(50, 50), _one_shifted(2000, 50, 0.7)),
    "spread, 500 + 500 × 10": lambda: (_normal(500, 10), 1.08 * _normal(500, 10)),
    "spread, 500 + 500 × 384": lambda: (_normal(500, 384), 1.037 * _normal(500, 384)),
    "blobs, 500 + 500 × 2": lambda: (_blobs(500, 0), _blobs(500, 0.7)),
    "a column stuck, 30 + 30 × 128": lambda: (_normal(30, 128), _one_stuck(30, 128, 1)),
    "a quarter of one, 500 + 500 × 128": lambda: (_normal(500, 128), _one_stuck(500, 128, 0.25)),
}


def rejections(draw: Pair, trials: int) -> list[float]:
    """Our share, the exact test's and that of the columns' tests, on the same samples."""
    pairs = (draw() for _ in range(trials))
    pvalues = [(genfast.mmd_test(*p).pvalue, exact_test(*p), column_tests(*p)) for p in pairs]
    return (torch.tensor(pvalues) <= _LEVEL + 1e-6).double().mean(0).tolist()


def main(trials: int = 400) -> None:
    torch.manual_seed(0)
    lines = []
    for name, draw in (NULLS | ALTERNATIVES).items():
        ours, exact, by_column = rejections(draw, trials)
        error = 3 * (_LEVEL * (1 - _LEVEL) / trials) ** 0.5
        target = verdict(f"{_LEVEL} ± {error:.3f}", abs(ours - _LEVEL) <= error)
        if name in ALTERNATIVES:
            target = verdict(f"≥ exact - {_MOST_POWER_LOST}", ours >= exact - _MOST_POWER_LOST)
        shares = {"mmd_test": f"{ours:.3f}", "exact test": f"{exact:.3f}"}
        shares["each column"] = f"{by_column:.3f}"
        lines.append({"samples": "none, " * (name in NULLS) + name, **shares, "target": target})
    print(markdown(lines), flush=True)
    speed()


def speed() -> None:
    x, y = torch.randn(2, 5000, 384)
    for counts in (999, 199), (199, 199), (999, 999):
        calls = (
            partial(genfast.mmd_test, x, y, n_resamples=counts[0]),
            partial(exact_test, x, y, counts[1]),
        )
        turns = torch.tensor([[timeit.timeit(call, number=1) for call in calls] for _ in range(15)])
        ours, exact = turns.median(0).values.tolist()
        met = verdict(f"≥ {_LEAST_SPEEDUP}×", exact >= _LEAST_SPEEDUP * ours)
        times = f"{ours:.3f} s against {exact:.3f} s, {exact / ours:.1f}×"
        print(f"5,000 + 5,000 × 384, {counts} permutations: {times}; {met}")
    for dims in 20, 384:
        (x, y), started = torch.randn(2, 500_000, dims), time.perf_counter()
        genfast.mmd_test(x, y)
        print(f"500,000 + 500,000 × {dims}: {time.perf_counter() - started:.1f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
