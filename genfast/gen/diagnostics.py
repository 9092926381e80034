"""What the paper's theorems say about a fitted model. They are reported, never enforced."""

import math

import torch
from torch import Tensor

from genfast.nn import EnclosingBall

# Theorem 1's bound is stated at this confidence.
_CONFIDENCE = 0.95


@torch.no_grad()
def diagnose(ball: EnclosingBall, data: Tensor) -> dict[str, float | bool]:
    features = ball.features
    count, dims = features.freq.shape
    freq, scale = features.freq.cpu().double(), features.scale.expand(dims)
    # An upper bound, which is the safe side for both theorems.
    diameter = min(
        float((data.amax(0) - data.amin(0)).norm()),
        2 * float((data - data.mean(0)).norm(dim=1).max()),
    )
    reach = diameter * float(scale.norm())
    # With a mixture of bandwidths, the rows of freq are wider than the paper's standard normals.
    spread = float(freq.square().mean().sqrt())
    condition = reach * float(freq.norm(dim=1).max())
    full_rank = int(torch.linalg.matrix_rank(freq.T @ freq, hermitian=True)) == dims
    return {
        "share_outside": float((ball(data) > 0).float().mean()),
        "scale_ratio": scale_ratio(ball),
        "theorem_1_kernel_error": kernel_error_bound(reach * spread, count, dims),
        "theorem_3_value": condition,
        "theorem_3_holds": condition < 2 * math.pi and full_rank and bool((scale > 0).all()),
    }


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
