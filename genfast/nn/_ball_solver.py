"""The smallest ball that leaves the share ν of the rows outside: min ν R² + mean(relu(d² - R²)).

The radius has a closed form. The centre is found on batches here, where the scale may be learned
too; conjugate_gradients.py converges on all rows at once, for a fixed scale.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

_SCALE_LR = 1e-2


@torch.no_grad()
def best_radius_sq(distances: Tensor, nu: float, weights: Tensor | None = None) -> Tensor:
    """For rows at these squared distances from the centre. One row always stays inside."""
    if weights is None:
        outside = min(round(nu * len(distances)), len(distances) - 1)
    else:
        beyond = weights[distances.argsort(descending=True)][:-1].cumsum(0)
        outside = int(torch.searchsorted(beyond, nu * weights.sum() + weights.min() / 2))
    farthest = distances.topk(outside + 1).values
    # Midway between two rows, so that rounding decides the side of neither. topk puts NaN first,
    # where such rows would pass for outliers.
    return torch.where(farthest[0].isnan(), farthest[0], farthest[-2:].mean())


class FrankWolfe:
    """Moves a centre, and the parameters of the scale, a batch at a time."""

    def __init__(
        self, center: Tensor, scale: Iterable[Tensor], nu: float, steps: int, fused: bool = False
    ) -> None:
        self.center, self.scale, self.nu, self.steps = center, list(scale), nu, steps
        self.optimizer = (
            torch.optim.Adam(self.scale, _SCALE_LR, fused=fused) if self.scale else None
        )

    def moves_scale(self, step: int) -> bool:
        """The centre then has the second half to settle at the final scale."""
        return step < self.steps / 2

    @torch.no_grad()
    def step(self, step: Tensor | int, moves_scale: bool) -> None:
        # The gradient is 2ν (c - the mean of the rows outside). Stepping towards that mean by 2/t
        # is Frank-Wolfe on the dual, which needs no learning rate.
        assert self.center.grad is not None
        self.center.sub_(self.center.grad / (self.nu * (step + 10)))
        if self.optimizer and moves_scale:
            self.optimizer.step()
