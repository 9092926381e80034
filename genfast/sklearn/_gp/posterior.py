"""A fitted Gaussian process. It holds only arrays, so its pickles load on any machine."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from genfast import functional as F
from genfast._utils.tensors import viewed, without_autocast

from .kernel import Warping
from .rows import Array, batches

# In length scales beyond the training rows' range. The kernel has all but vanished there.
_REACH = 3.0


@dataclass(frozen=True)
class Posterior:
    knots: Array
    table: Array
    freq: Array
    weight: Array
    center: Array
    unit: Array
    noise_std: Array
    # For the first frequencies: ‖Φ @ inverse_root‖² is the mean's variance over the noise's.
    inverse_root: Array | None
    ridge: float

    def mean(self, X: Array, device: torch.device) -> Array:
        """N × k. In float64, so that a row's result hardly depends on the rows beside it."""
        freq, weight = (viewed(each, np.float64).to(device) for each in (self.freq, self.weight))
        out = np.empty((len(X), len(self.center)))
        for some, points, beyond in self._points(X, weight.shape[1], device):
            # A finite sum of waves never dies away by itself.
            found = F.feature_dot(points, freq, 1.0, weight) / (1 + (beyond / _REACH) ** 8)
            out[some] = found.cpu().numpy() * self.unit + self.center
        return out

    def std(self, X: Array, device: torch.device) -> Array:
        """N × k, of a new observation."""
        assert self.inverse_root is not None
        root, out = viewed(self.inverse_root).to(device), np.empty((len(X), len(self.center)))
        freq = viewed(self.freq[: len(root) // 2]).to(device)
        for some, points, beyond in self._points(X, len(root), device):
            with without_autocast(device):
                projected = F.feature_dot(points.float(), freq, 1.0, root)
            spread = projected.square_().sum(1, keepdim=True)
            # Errors among close rows say little about a gap, or about what lies beyond the range.
            unknown = (spread * self.ridge).maximum(beyond.tanh()).cpu().numpy()
            calibrated = (1 + spread).sqrt().cpu().numpy() * self.noise_std
            out[some] = np.maximum(calibrated, unknown * self.unit)
        return out

    def _points(
        self, X: Array, width: int, device: torch.device
    ) -> Iterator[tuple[slice, Tensor, Tensor]]:
        warping = Warping(viewed(self.knots).to(device), viewed(self.table).to(device))
        return ((some, *warping.parts(X[some])) for some in batches(len(X), X.shape[1] + width))
