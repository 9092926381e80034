"""Adam with a warm-up and a cosine decay, which stops when the loss is no longer finite."""

import math

import torch
from torch import Tensor

from .centering import Centering
from .splits import Unsplit

_WARM_UP_STEPS = 100
# A check waits for the device.
_STEPS_BETWEEN_CHECKS = 200


class CosineAdam:
    def __init__(
        self, network: torch.nn.Module, lr: float, steps: int, name: str, momentum: float = 0.9
    ) -> None:
        self._lr, self._steps, self._name = lr, steps, name
        parameters = [p for p in network.parameters() if p.requires_grad]
        fused = parameters[0].device.type in ("cpu", "cuda")
        # A generator's loss and gradients are tiny, so Adam's usual eps would damp the steps.
        self.optimizer = torch.optim.Adam(
            parameters, betas=(momentum, 0.99), eps=1e-10, fused=fused
        )

    def rate(self, step: int) -> float:
        warm_up = min(1, (step + 1) / min(_WARM_UP_STEPS, self._steps / 10))
        decay = (1 + math.cos(math.pi * step / self._steps)) / 2
        return self._lr * warm_up * decay

    def descend(
        self,
        loss: Tensor,
        rate: Tensor | float,
        split: Unsplit | None = None,
        centering: Centering | None = None,
    ) -> None:
        self.optimizer.param_groups[0]["lr"] = rate
        self.optimizer.zero_grad()
        loss.backward()
        if split:
            split.sum_gradients(self.optimizer.param_groups[0]["params"])
        if centering:
            centering.step(self.optimizer)
        else:
            self.optimizer.step()

    def check(self, step: int, losses: Tensor) -> None:
        if step % _STEPS_BETWEEN_CHECKS == 0:
            self.require_finite(losses)

    def require_finite(self, losses: Tensor) -> None:
        spoiled = (~losses.isfinite()).nonzero()
        if len(spoiled):
            advice = "; try a lower learning rate" * (self._name == "generator")
            when = f"at step {int(spoiled[0])}{advice}"
            raise FloatingPointError(f"the {self._name}'s output became NaN or infinite {when}")
