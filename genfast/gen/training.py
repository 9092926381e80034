"""The two phases of Algorithm 1. A step never waits for the device: losses are logged there."""

import math
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from genfast.nn import EnclosingBall

from .diagnostics import scale_ratio
from .generator import draw_noise
from .objectives import Objective, SharedBall
from .optimizer import Descent
from .rows import Rows
from .schedule import Schedule, Stateful
from .settings import Settings
from .team import Team

_SCALE_LR = 1e-2
# A freely learned scale has collapsed when it ends below this share of its start.
_COLLAPSED = 0.8
# Coarse-to-fine training starts with this share of the frequencies.
_FIRST_SHARE = 0.15
# With split frequencies, ranks gather the ball's centre this often, for a checkpoint. They also
# copy the leader's generator now and then, in case their devices round differently.
_STEPS_BETWEEN_GATHERS, _STEPS_BETWEEN_COPIES = 25, 200


def train_ball(
    ball: EnclosingBall,
    points: Rows,
    at_hand: Tensor,
    settings: Settings,
    rng: torch.Generator,
    schedule: Schedule,
) -> tuple[Tensor, float]:
    """Learns c, R² and Σ, then freezes them. Returns each step's loss, and the share outside.

    `at_hand` holds all of the points, or as many as memory allows.
    """
    assert settings.batch_size is not None
    scale_parameters = list(ball.features.parameters())
    optimizer = torch.optim.Adam(scale_parameters, _SCALE_LR) if scale_parameters else None
    losses = at_hand.new_zeros(settings.ball_steps)
    # Only the few rows outside move the centre, and the others cost no backward work.
    batch_size = 2 * settings.batch_size
    shared = SharedBall(ball, schedule.team)
    schedule.team.follow_leader(ball)
    shared.fit_center(at_hand)
    every = _STEPS_BETWEEN_GATHERS if schedule.team.split == "frequencies" else 1
    state: dict[str, Stateful | None] = {"optimizer": optimizer, "rng": rng, "losses": losses}
    for step in schedule.steps("ball", settings.ball_steps, every, ball=ball, **state):
        losses[step] = shared.backward(points.draw(batch_size, rng))
        with torch.no_grad():
            # At the best radius the gradient is 2λ (c - the mean of the rows outside). Stepping
            # towards that mean by 2/t is Frank-Wolfe on the dual, which needs no learning rate.
            assert ball.center.grad is not None
            ball.center.sub_(ball.center.grad / (ball.nu * (step + 10)))
        # The centre then has the second half to settle at the final scale.
        if optimizer and step < settings.ball_steps / 2:
            optimizer.step()
        if (step + 1) % every == 0 or step + 1 == settings.ball_steps:
            shared.gather()
    ball.requires_grad_(False).zero_grad()
    outside = shared.fit_radius(at_hand) > 0
    if scale_ratio(ball) < _COLLAPSED:
        warnings.warn(
            f"Σ is collapsing: the scale fell to {scale_ratio(ball):.2g} of its start, since the "
            "ball's loss is least at Σ = 0. Learn only its shape (learn_scale='shape').",
            RuntimeWarning,
            stacklevel=5,
        )
    return losses, float(outside.float().mean())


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
    team, batch_size = schedule.team, settings.batch_size
    objective = Objective(ball, points, settings.hinge_weight, batch_size, team)
    descent = Descent(generator, settings.lr, total, "generator")
    team.follow_leader(generator)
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
    for taken, step in enumerate(schedule.steps("generator", total, network=generator, **state)):
        if own and team.split and not taken:
            _seed_global_generators(team)
        x, penalty = to_points(draw_noise(settings, batch_size, rng)[team.rows(batch_size)])
        if step < coarse_steps:
            loss = objective.coarse(x, _FIRST_SHARE + (1 - _FIRST_SHARE) * step / coarse_steps)
            matching[step] = loss.detach()
        else:
            loss, hinge[step], matching[step] = objective.whole(x)
        loss = loss if penalty is None else loss + penalty * (len(x) / batch_size)
        descent.step(step, loss, matching, team.sum_gradients if team.split == "batch" else None)
        if team.split == "frequencies" and (step + 1) % _STEPS_BETWEEN_COPIES == 0:
            team.follow_leader(generator)
    team.follow_leader(generator)
    generator.eval().zero_grad()
    # No loss has seen the last update.
    with torch.no_grad():
        last, _ = to_points(draw_noise(settings, settings.batch_size, rng))
    descent.require_finite(torch.cat([matching, (last * 0).sum().to(matching).view(1)]))
    return matching, hinge


def _seed_global_generators(team: Team) -> None:
    """Ranks that all make the whole batch must drop out the same units, and others must not."""
    seed = int(team.from_leader(torch.randint(2**31, (), device="cpu")))
    torch.manual_seed(seed + team.rank * (team.split == "batch"))
