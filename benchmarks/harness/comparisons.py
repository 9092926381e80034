"""Work that genfast and a few named peers each do in their own way."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

Step = Callable[[], list[Tensor]]


@dataclass(frozen=True)
class Contest:
    steps: dict[str, Step]  # ours, and each peer's
    is_right: Callable[[str, list[Tensor]], bool]  # of a contender's name and its results


@dataclass(frozen=True, eq=False)
class Comparison:
    name: str
    label: str
    prepare: Callable[[], Contest]
    peers: dict[str, float] = field(default_factory=dict)  # with the least gain over each
    takes_seconds: bool = False
    most_seconds: int | None = None
    most_mebibytes: int | None = None

    def __str__(self) -> str:
        return self.name


def agreeing(steps: dict[str, Step], exact: list[Tensor]) -> Contest:
    """A contest in which all must give these results."""

    def is_right(_: str, found: list[Tensor]) -> bool:
        pairs = zip(found, exact, strict=True)
        return all(torch.dist(a.detach().double(), b.double()) <= 1e-4 * b.norm() for a, b in pairs)

    return Contest(steps, is_right)


def with_gradients(
    forward: Callable[[], Tensor], *leaves: Tensor, incoming: Tensor | None = None
) -> Step:
    def step() -> list[Tensor]:
        result = forward()
        grads = torch.autograd.grad(result, leaves, incoming)
        return [result.detach(), *(grad.flatten() for grad in grads)]

    return step
