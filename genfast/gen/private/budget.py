"""The noise and the accounting, which are both OpenDP's."""

import functools
import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import opendp.prelude as dp
import torch
from torch import Tensor

# The discrete Gaussian has none of the leaks of floating-point noise. Sums count in these units.
UNIT = 2**24
# Of delta: the chance that a label shows although only one row has it.
_LABELS_SHARE_OF_DELTA = 0.1
_NUMBERS_AT_ONCE = 1 << 16


def _gaussian(scale: float) -> dp.Measurement:
    integers = dp.vector_domain(dp.atom_domain(T="i64"))
    return dp.m.make_gaussian(integers, dp.l2_distance(T="f64"), scale)


def _thresholded(scale: float, threshold: float) -> dp.Measurement:
    counts = dp.map_domain(dp.atom_domain(T=str), dp.atom_domain(T="i32"))
    metric = dp.l02inf_distance(dp.absolute_distance(T="f64"))
    return dp.m.make_gaussian_threshold(counts, metric, scale, int(threshold))


class Budget:
    """Divides (epsilon, delta) among named releases, for adding or removing one row.

    Each can be made once. Its noise comes from the operating system, and no seed repeats it.
    """

    def __init__(self, epsilon: float, delta: float, shares: Mapping[str, float]) -> None:
        dp.enable_features("contrib")
        self._labels_delta = _LABELS_SHARE_OF_DELTA * delta

        def epsilon_at(scale: float) -> float:
            parts = [_gaussian(scale / math.sqrt(share)) for share in shares.values()]
            whole = dp.c.make_zCDP_to_approxDP(dp.c.make_composition(parts))
            return whole.map(1.0).epsilon(delta - self._labels_delta)

        try:
            scale = dp.binary_search(lambda scale: epsilon_at(scale) <= epsilon, (0.05, 1e5))
        except ValueError:
            raise ValueError(f"epsilon must be between 0.001 and 200, not {epsilon!r}") from None
        # Of each release's noise, over the length that one row adds.
        self.deviations = {name: scale / math.sqrt(share) for name, share in shares.items()}
        self._unspent = dict(self.deviations)

    def counts(self, name: str, counts: Mapping[str, int]) -> dict[str, int]:
        """Only those so large that their keys do not give a row away, in the keys' order."""
        at = functools.partial(_thresholded, self._unspent.pop(name))
        threshold = dp.binary_search(
            lambda threshold: at(threshold).map((1, 1.0, 1.0))[1] <= self._labels_delta,
            (2, 1 << 24),
        )
        # OpenDP keeps a count that is far from zero on either side.
        return {key: n for key, n in sorted(at(threshold)(dict(counts)).items()) if n > 0}

    def sums(self, name: str, sums: Tensor, sensitivity: float) -> Tensor:
        """One row must change these float64 sums by at most `sensitivity` in length."""
        # Rounding moves each difference by at most 1.
        length = UNIT * sensitivity + math.sqrt(sums.numel())
        add_noise = _gaussian(self._unspent.pop(name) * length)
        parts = (UNIT * sums.cpu()).round().long().flatten().split(_NUMBERS_AT_ONCE)
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            noisy = [*threads.map(lambda part: np.array(add_noise(part.numpy())), parts)]
        return torch.from_numpy(np.concatenate(noisy) / UNIT).view(sums.shape).to(sums.device)
