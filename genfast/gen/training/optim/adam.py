"""The loop that trains every network: Adam, with a warm-up and a cosine decay."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ..checkpoints import TrainingLoop
from ..splits import Unsplit
from .centering import Centering
from .soap import Eigenbases

_WARM_UP_STEPS = 100
# A check waits for the device.
_STEPS_BETWEEN_CHECKS = 200


class CosineAdam:
    def __init__(
        self, network: torch.nn.Module, lr: float, phase: str, momentum: float = 0.9
    ) -> None:
        self._network, self._lr, self._phase = network, lr, phase
        parameters = [p for p in network.parameters() if p.requires_grad]
        fused = parameters[0].device.type in ("cpu", "cuda")
        # A generator's loss and gradients are tiny, so Adam's usual eps would damp the steps.
        self.optimizer = torch.optim.Adam(
            parameters, betas=(momentum, 0.99), eps=1e-10, fused=fused
        )

    def steps(
        self,
        loop: TrainingLoop,
        losses: Tensor,
        state: Mapping[str, Any],
        replicated: Sequence[torch.nn.Module] = (),
    ) -> Iterator[tuple[int, float]]:
        """Each step that is left, and its learning rate. The caller logs one of `losses` for it.

        `state` is what a checkpoint holds besides the optimizer. All ranks update the network and
        the `replicated` modules alike.
        """
        total, split = len(losses), loop.split
        split.group.follow_leader(self._network)
        for step in loop.steps(self._phase, total, {**state, "optimizer": self.optimizer}):
            warm_up = min(1, (step + 1) / min(_WARM_UP_STEPS, total / 10))
            decay = (1 + math.cos(math.pi * step / total)) / 2
            yield step, self._lr * warm_up * decay
            if step % _STEPS_BETWEEN_CHECKS == 0:
                self.require_finite(losses)
            split.keep_in_step([self._network, *replicated], step)
        split.group.follow_leader(self._network)
        # No loss has seen the last update.
        weights = self.optimizer.param_groups[0]["params"]
        last = sum((weight.detach() * 0).sum().to(losses) for weight in weights)
        self.require_finite(torch.cat([losses, losses.new_zeros(1) + last]))

    def descend(
        self,
        loss: Tensor,
        rate: Tensor | float,
        split: Unsplit | None = None,
        preconditioner: Centering | Eigenbases | None = None,
    ) -> None:
        self.optimizer.param_groups[0]["lr"] = rate
        self.optimizer.zero_grad()
        loss.backward()
        if split:
            split.sum_gradients(self.optimizer.param_groups[0]["params"])
        if preconditioner is not None:
            preconditioner.step(self.optimizer)
        else:
            self.optimizer.step()

    def require_finite(self, losses: Tensor) -> None:
        spoiled = (~losses.isfinite()).nonzero()
        if len(spoiled):
            remedy = "; try a lower learning rate" if self._phase == "generator" else ""
            network = "autoencoder" if self._phase == "autoencoder" else "generator"
            raise FloatingPointError(
                f"the {network}'s output became NaN or infinite at step {int(spoiled[0])}{remedy}"
            )
