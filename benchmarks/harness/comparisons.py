"""Work that genfast and a few named baselines each do in their own way."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from .limits import Work

Step = Callable[[], list[Tensor]]
# A contender's one way to do the work, or its named formulas, of which a trial picks the fastest.
Steps = dict[str, Step | Mapping[str, Step]]

TOLERANCE = 1e-4


@dataclass(frozen=True)
class Contest:
    steps: Steps
    is_right: Callable[[str, list[Tensor]], bool]  # of a contender's name and its results
    work: Work | None = None


@dataclass(frozen=True, eq=False)
class Comparison:
    name: str
    label: str
    prepare: Callable[[int], Contest]  # of a bound on every size, which a rehearsal sets low
    targets: dict[str, float] = field(default_factory=dict)  # the least ratio to each baseline
    goal: float | None = None  # a further aim, beyond the first target
    gradients: bool = True
    takes_seconds: bool = False
    most_seconds: int | None = None
    most_mebibytes: int | None = None
    memory_targets: dict[str, float] = field(default_factory=dict)  # as `targets`, for peak memory

    def __str__(self) -> str:
        return self.name


def agree(found: list[Tensor], exact: list[Tensor], tolerance: float = TOLERANCE) -> bool:
    return all(
        a.shape == b.shape and torch.dist(a.detach(), b.detach()) <= tolerance * b.detach().norm()
        for a, b in zip(found, exact, strict=True)
    )


def agreeing(steps: Steps, exact: list[Tensor], work: Work | None = None) -> Contest:
    """A contest in which all must give these results."""
    return Contest(steps, lambda _, found: agree(found, exact), work)


def with_gradients(
    forward: Callable[[], Tensor], *leaves: Tensor, incoming: Tensor | None = None
) -> Step:
    """Without leaves, the forward pass alone."""
    if not leaves:
        return lambda: [forward()]

    def step() -> list[Tensor]:
        result = forward()
        return [result.detach(), *torch.autograd.grad(result, leaves, incoming)]

    return step
