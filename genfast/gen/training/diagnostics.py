"""What the paper's theorems say about a fitted model. They are reported, never enforced."""

import math

import torch
from torch import Tensor

from genfast.frequencies import as_matrix
from genfast.nn import EnclosingBall

# Theorem 1's bound is stated at this confidence.
_CONFIDENCE = 0.95
_ROWS_AT_ONCE = 4096


@torch.no_grad()
def diagnose(ball: EnclosingBall, data: Tensor, share_outside: float) -> dict[str, float | bool]:
    freq = as_matrix(ball.features.freq)
    scale = ball.features.scale.expand(freq.dims)
    # An upper bound, which is the safe side for both theorems.
    box, mean = (data.amax(0) - data.amin(0)).norm(), data.mean(0)
    radius = torch.cat([(part - mean).norm(dim=1) for part in data.split(_ROWS_AT_ONCE)]).max()
    diameter = float(min(box, 2 * radius))
    reach = diameter * float(scale.norm())
    # With a mixture of bandwidths, the rows of freq are wider than the paper's standard normals.
    lengths, width, full_rank = freq.extent()
    spread, condition = math.sqrt(lengths.square().mean() / width), reach * float(lengths.max())
    return {
        "share_outside": share_outside,
        "scale_ratio": float((scale / ball.features.base_scale).log().mean().exp()),
        "theorem_1_kernel_error": kernel_error_bound(reach * spread, freq.count, freq.dims),
        "theorem_3_value": condition,
        "theorem_3_holds": condition < 2 * math.pi and full_rank and bool((scale > 0).all()),
    }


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
