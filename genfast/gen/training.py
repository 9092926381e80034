"""The two phases of Algorithm 1. A step never waits for the device: losses are logged there."""

import math
import warnings
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from genfast import functional as F
from genfast.nn import EnclosingBall

from .data import Units
from .diagnostics import scale_ratio
from .generator import draw_noise, generate
from .settings import Settings

# Given a phase's name and length, counts its steps: the place for a progress bar.
Steps = Callable[[str, int], Iterable[int]]

_SCALE_LR = 1e-2
# A freely learned scale has collapsed when it ends below this share of its start.
_COLLAPSED = 0.8
_WARM_UP_STEPS = 100
# Coarse-to-fine training starts with this share of the frequencies.
_FIRST_SHARE = 0.15
_STEPS_BETWEEN_CHECKS = 200


def train_ball(
    ball: EnclosingBall, data: Tensor, settings: Settings, rng: torch.Generator, steps: Steps
) -> Tensor:
    """Learns c, R² and Σ, then freezes them. Returns each step's loss."""
    assert settings.batch_size is not None
    scale_parameters = list(ball.features.parameters())
    optimizer = torch.optim.Adam(scale_parameters, _SCALE_LR) if scale_parameters else None
    losses = data.new_zeros(settings.ball_steps)
    # Only the few rows outside move the centre, and the others cost no backward work.
    batch_size = 2 * settings.batch_size
    ball.fit_center(data)
    for step in steps("ball", settings.ball_steps):
        batch = data
        if len(data) > batch_size:
            batch = data[torch.randint(len(data), (batch_size,), generator=rng, device=data.device)]
        ball.fit_radius(batch)
        ball.zero_grad()
        loss = ball.loss(batch)
        loss.backward()
        losses[step] = loss.detach()
        with torch.no_grad():
            # At the best radius the gradient is 2λ (c - the mean of the rows outside). Stepping
            # towards that mean by 2/t is Frank-Wolfe on the dual, which needs no learning rate.
            assert ball.center.grad is not None
            ball.center.sub_(ball.center.grad / (ball.nu * (step + 10)))
        # The centre then has the second half to settle at the final scale.
        if optimizer and step < settings.ball_steps / 2:
            optimizer.step()
    ball.fit_radius(data)
    ball.requires_grad_(False).zero_grad()
    if scale_ratio(ball) < _COLLAPSED:
        warnings.warn(
            f"Σ is collapsing: the scale fell to {scale_ratio(ball):.2g} of its start, since the "
            "ball's loss is least at Σ = 0. Learn only its shape (learn_scale='shape').",
            RuntimeWarning,
            stacklevel=4,
        )
    return losses


class _Objective:
    """The generator's loss against a frozen ball, on all frequencies or on the lowest ones."""

    def __init__(self, ball: EnclosingBall, data: Tensor, hinge_weight: float) -> None:
        features = ball.features
        order = features.freq.norm(dim=1).argsort(stable=True)
        self.freq, self.scale = features.freq[order], features.scale
        self.center, self.radius_sq = ball.center.view(2, -1)[:, order].flatten(), ball.radius_sq
        self.target = F.mean_embedding(data, self.freq, self.scale)
        self.hinge_weight = hinge_weight

    def whole(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        ball = self.freq, self.scale, self.center, self.radius_sq
        return F.generator_loss(
            x, *ball, target=self.target, hinge_weight=self.hinge_weight, return_terms=True
        )

    def coarse(self, x: Tensor, share: float) -> Tensor:
        """The part of the matching term that comes from this share of the frequencies."""
        count = math.ceil(share * len(self.freq))
        share = count / len(self.freq)
        target = self.target.view(2, -1)[:, :count].flatten() / math.sqrt(share)
        unused_ball = target, self.radius_sq
        return share * F.generator_loss(
            x, self.freq[:count], self.scale, *unused_ball, target=target, hinge_weight=0.0
        )


def train_generator(
    generator: torch.nn.Module,
    ball: EnclosingBall,
    units: Units,
    data: Tensor,
    settings: Settings,
    rng: torch.Generator,
    steps: Steps,
) -> tuple[Tensor, Tensor]:
    """Returns each step's matching term and hinge. The hinge is NaN during the coarse steps."""
    assert settings.batch_size is not None
    assert settings.generator_steps is not None
    assert settings.lr is not None
    total = settings.generator_steps
    coarse_steps = total // 2 if settings.coarse_to_fine else 0
    objective = _Objective(ball, data, settings.hinge_weight)
    # The loss and its gradients are tiny, so Adam's usual eps would damp the steps.
    optimizer = torch.optim.Adam(
        generator.parameters(),
        betas=(0.9, 0.99),
        eps=1e-10,
        fused=data.device.type in ("cpu", "cuda"),
    )
    matching, hinge = data.new_zeros(total), data.new_full((total,), math.nan)
    generator.train()
    for step in steps("generator", total):
        warm_up = min(1, (step + 1) / min(_WARM_UP_STEPS, total / 10))
        decay = (1 + math.cos(math.pi * step / total)) / 2
        optimizer.param_groups[0]["lr"] = settings.lr * warm_up * decay
        noise = draw_noise(settings, settings.batch_size, rng)
        x = units.to_standard(generate(generator, noise, units))
        if step < coarse_steps:
            loss = objective.coarse(x, _FIRST_SHARE + (1 - _FIRST_SHARE) * step / coarse_steps)
            matching[step] = loss.detach()
        else:
            loss, hinge[step], matching[step] = objective.whole(x)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % _STEPS_BETWEEN_CHECKS == 0:
            _require_finite(matching)
    generator.eval().zero_grad()
    # No loss has seen the last update.
    with torch.no_grad():
        last = generate(generator, draw_noise(settings, settings.batch_size, rng), units)
    _require_finite(torch.cat([matching, (last * 0).sum().to(matching).view(1)]))
    return matching, hinge


def _require_finite(losses: Tensor) -> None:
    spoiled = (~losses.isfinite()).nonzero()
    if len(spoiled):
        raise FloatingPointError(
            f"the generator's output became NaN or infinite at step {int(spoiled[0])}; "
            "try a lower learning rate"
        )
