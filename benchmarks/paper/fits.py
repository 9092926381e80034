"""GEN fits that an experiment can watch, or that share one autoencoder."""

import copy
import time
from collections.abc import Iterator
from typing import Any

import torch

import genfast
from genfast.gen import fitting
from genfast.gen.schedule import Schedule
from genfast.gen.settings import Settings


def timed_fit(
    data: Any, schedule: Schedule | None = None, **settings: Any
) -> tuple[genfast.GEN, float]:
    model, started = genfast.GEN(), time.perf_counter()
    schedule = schedule or Schedule(progress=False, checkpoint=None)
    settings.setdefault("seed", 0)
    model._fitted = fitting.fit(data, Settings(**settings), None, "cpu", schedule)
    return model, time.perf_counter() - started


class Snapshots(Schedule):
    """Keeps copies of the generator, by step."""

    def __init__(self, every: int) -> None:
        super().__init__(progress=False, checkpoint=None)
        self._every = every
        self.generators: dict[int, torch.nn.Module] = {}

    def steps(self, phase: str, count: int, every: int = 1, /, **state: Any) -> Iterator[int]:
        for step in range(count):
            yield step
            if phase == "generator" and (step + 1) % self._every == 0:
                self.generators[step + 1] = copy.deepcopy(state["network"]).eval()


class OneAutoencoder(Schedule):
    """Later fits take the first one's autoencoder, which they would only train again."""

    def __init__(self) -> None:
        super().__init__(progress=False, checkpoint=None)
        self._trained: dict[str, Any] = {}

    def steps(self, phase: str, count: int, every: int = 1, /, **state: Any) -> Iterator[int]:
        if phase != "autoencoder":
            yield from range(count)
        elif self._trained:
            state["networks"].load_state_dict(self._trained["weights"])
            state["rng"].set_state(self._trained["rng"])
        else:
            yield from range(count)
            self._trained = {
                "weights": state["networks"].state_dict(),
                "rng": state["rng"].get_state(),
            }
