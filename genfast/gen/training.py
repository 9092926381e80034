"""The two phases of Algorithm 1. A step never waits for the device: losses are logged there."""

import math
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from genfast import functional as F
from genfast.nn import EnclosingBall

from .diagnostics import scale_ratio
from .generator import draw_noise
from .optimizer import Descent
from .rows import Rows
from .schedule import Schedule, Stateful
from .settings import Settings

_SCALE_LR = 1e-2
# A freely learned scale has collapsed when it ends below this share of its start.
_COLLAPSED = 0.8
# Coarse-to-fine training starts with this share of the frequencies.
_FIRST_SHARE = 0.15


def train_ball(
    ball: EnclosingBall,
    points: Rows,
    at_hand: Tensor,
    settings: Settings,
    rng: torch.Generator,
    schedule: Schedule,
) -> Tensor:
    """Learns c, R² and Σ, then freezes them. Returns each step's loss.

    `at_hand` holds all of the points, or as many as memory allows.
    """
    assert settings.batch_size is not None
    scale_parameters = list(ball.features.parameters())
    optimizer = torch.optim.Adam(scale_parameters, _SCALE_LR) if scale_parameters else None
    losses = at_hand.new_zeros(settings.ball_steps)
    # Only the few rows outside move the centre, and the others cost no backward work.
    batch_size = 2 * settings.batch_size
    ball.fit_center(at_hand)
    state: dict[str, Stateful | None] = {"optimizer": optimizer, "rng": rng, "losses": losses}
    for step in schedule.steps("ball", settings.ball_steps, ball=ball, **state):
        batch = points.draw(batch_size, rng)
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
    ball.fit_radius(at_hand)
    ball.requires_grad_(False).zero_grad()
    if scale_ratio(ball) < _COLLAPSED:
        warnings.warn(
            f"Σ is collapsing: the scale fell to {scale_ratio(ball):.2g} of its start, since the "
            "ball's loss is least at Σ = 0. Learn only its shape (learn_scale='shape').",
            RuntimeWarning,
            stacklevel=5,
        )
    return losses


class _Objective:
    """The generator's loss against a frozen ball, on all frequencies or on the lowest ones."""

    def __init__(self, ball: EnclosingBall, points: Rows, hinge_weight: float) -> None:
        features = ball.features
        order = features.freq.norm(dim=1).argsort(stable=True)
        self.freq, self.scale = features.freq[order], features.scale
        self.center, self.radius_sq = ball.center.view(2, -1)[:, order].flatten(), ball.radius_sq
        self.target = torch.zeros_like(self.center)
        for chunk in points.chunks():
            self.target += len(chunk) / len(points) * F.mean_embedding(chunk, self.freq, self.scale)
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
    to_points: Callable[[Tensor], tuple[Tensor, Tensor | None]],
    ball: EnclosingBall,
    points: Rows,
    settings: Settings,
    rng: torch.Generator,
    schedule: Schedule,
    own: bool,
) -> tuple[Tensor, Tensor]:
    """Returns each step's matching term and hinge. The hinge is NaN during the coarse steps.

    `to_points` takes noise through the generator, and on to where the ball is. It may also give a
    penalty on what the ball cannot see.
    """
    assert settings.batch_size is not None
    assert settings.generator_steps is not None
    assert settings.lr is not None
    total = settings.generator_steps
    coarse_steps = total // 2 if settings.coarse_to_fine else 0
    objective = _Objective(ball, points, settings.hinge_weight)
    descent = Descent(generator, settings.lr, total, "generator")
    matching, hinge = ball.center.new_zeros(total), ball.center.new_full((total,), math.nan)
    state: dict[str, Stateful] = {
        "optimizer": descent.optimizer,
        "rng": rng,
        "matching": matching,
        "hinge": hinge,
    }
    # The user's network may draw numbers itself, for dropout.
    state |= {"global_rng": torch.default_generator} if own else {}
    generator.train()
    for step in schedule.steps("generator", total, network=generator, **state):
        x, penalty = to_points(draw_noise(settings, settings.batch_size, rng))
        if step < coarse_steps:
            loss = objective.coarse(x, _FIRST_SHARE + (1 - _FIRST_SHARE) * step / coarse_steps)
            matching[step] = loss.detach()
        else:
            loss, hinge[step], matching[step] = objective.whole(x)
        descent.step(step, loss if penalty is None else loss + penalty, matching)
    generator.eval().zero_grad()
    # No loss has seen the last update.
    with torch.no_grad():
        last, _ = to_points(draw_noise(settings, settings.batch_size, rng))
    descent.require_finite(torch.cat([matching, (last * 0).sum().to(matching).view(1)]))
    return matching, hinge
