"""What a recipe supplies if it brings a generator of its own, as that for tables does."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from genfast.data import ArrayRecipe, Labels, Rows

from .networks import Adapter
from .training.checkpoints import TrainingLoop
from .training.summary import Dataset, Summary


class Trained(NamedTuple):
    generator: nn.Module
    history: dict[str, Tensor]
    diagnostics: dict[str, float | bool]
    adapter: Adapter = Adapter()


class Draws(ABC):
    """Batches of new rows, for one call of `sample`."""

    # After `patience` tries, sampling gives up if a row takes more than `most_tries`.
    patience, most_tries = 0, 100

    @abstractmethod
    def empty(self, count: int) -> Any:
        """Room for so many rows. More than memory can hold are refused."""

    @abstractmethod
    def batch(self, label: int | None, missing: int, tried: int) -> tuple[Any, int]:
        """The rows of one more batch that can be used, and how many it tried."""

    @abstractmethod
    def decode(self, rows: Any) -> Any:
        """As the kind of data that the fit was given."""

    @abstractmethod
    def refusal(self, kept: int, tried: int) -> Exception:
        """Why sampling gave up."""


class GeneratorRecipe(ArrayRecipe, ABC):
    """Other recipes leave these three to the generators that map noise to rows."""

    @abstractmethod
    def network(self, labels: Labels | None, width: int, depth: int) -> nn.Module:
        """An untrained generator."""

    @abstractmethod
    def train(self, dataset: Dataset, summary: Summary, loop: TrainingLoop) -> Trained: ...

    @abstractmethod
    def draws(
        self,
        generator: nn.Module,
        labels: Labels | None,
        given: Any,
        rng: torch.Generator | None,
        scores: Callable[[Rows], Tensor] | None,
    ) -> Draws:
        """Refuses a `given` that it cannot use. With `scores`, rows must lie inside the ball."""
