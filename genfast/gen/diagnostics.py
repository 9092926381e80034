"""What the paper's theorems say about a fitted model. They are reported, never enforced."""

import math

import torch
from torch import Tensor

from genfast._hadamard import Frequencies
from genfast.nn import EnclosingBall

# Theorem 1's bound is stated at this confidence.
_CONFIDENCE = 0.95


@torch.no_grad()
def diagnose(ball: EnclosingBall, data: Tensor, share_outside: float) -> dict[str, float | bool]:
    features = ball.features
    count, dims = features.freq.shape
    scale = features.scale.expand(dims)
    # An upper bound, which is the safe side for both theorems.
    diameter = min(
        float((data.amax(0) - data.amin(0)).norm()),
        2 * float((data - data.mean(0)).norm(dim=1).max()),
    )
    reach = diameter * float(scale.norm())
    # With a mixture of bandwidths, the rows of freq are wider than the paper's standard normals.
    spread, longest, full_rank = _sizes(features.freq)
    condition = reach * longest
    return {
        "share_outside": share_outside,
        "scale_ratio": scale_ratio(ball),
        "theorem_1_kernel_error": kernel_error_bound(reach * spread, count, dims),
        "theorem_3_value": condition,
        "theorem_3_holds": condition < 2 * math.pi and full_rank and bool((scale > 0).all()),
    }


def _sizes(freq: Frequencies) -> tuple[float, float, bool]:
    """The entries' root mean square, a bound on a row's length, and whether the rank is full."""
    if isinstance(freq, Tensor):
        freq = freq.cpu().double()
        lengths, width = freq.norm(dim=1), freq.shape[1]
        full_rank = int(torch.linalg.matrix_rank(freq.T @ freq, hermitian=True)) == width
    else:
        lengths, width = freq._row_lengths().cpu().double(), freq._block
        full_rank = len(lengths) >= width
    return math.sqrt(lengths.square().mean() / width), float(lengths.max()), full_rank


def scale_ratio(ball: EnclosingBall) -> float:
    """The geometric mean of the learned scale over the starting one."""
    return float((ball.features.scale.detach() / ball.features.base_scale).log().mean().exp())


def kernel_error_bound(reach: float, frequencies: int, dims: int) -> float:
    """The least θ with 2⁷ (reach / θ)² exp(-D θ² / (4 (d + 2))) ≤ 1 - confidence.

    Kernels differ by at most 2, so 2 means that the theorem says nothing.
    """

    def holds(theta: float) -> bool:
        failure = 2**7 * (reach / theta) ** 2 * math.exp(-frequencies * theta**2 / (4 * (dims + 2)))
        return failure <= 1 - _CONFIDENCE

    low, high = 0.0, 2.0
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    # The theorem assumes θ ≤ reach.
    return high if high <= reach else 2.0
