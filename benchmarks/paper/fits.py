"""GEN fits that an experiment can watch, or that share one autoencoder."""

import copy
import time
from collections.abc import Iterator, Mapping
from typing import Any

import torch

import genfast
from genfast.gen import fit as fitting
from genfast.gen.config import Settings
from genfast.gen.trainer import Inputs
from genfast.gen.training.checkpoints import TrainingLoop
from genfast.gen.training.splits import Unsplit


class PlainLoop(TrainingLoop):
    """One process on the CPU, with no progress bars and no checkpoint."""

    def __init__(self) -> None:
        super().__init__(Unsplit(), progress=False, path=None, resume=False)


def timed_fit(
    data: Any, loop: TrainingLoop | None = None, y: Any = None, **settings: Any
) -> tuple[genfast.GEN, float]:
    model, started = genfast.GEN(), time.perf_counter()
    settings.setdefault("seed", 0)
    inputs = Inputs(data, torch.device("cpu"), y)
    model._fitted = fitting.fit(inputs, Settings(**settings), loop or PlainLoop())
    return model, time.perf_counter() - started


class Snapshots(PlainLoop):
    """Keeps copies of the generator, by step."""

    def __init__(self, every: int) -> None:
        super().__init__()
        self._every = every
        self.generators: dict[int, torch.nn.Module] = {}

    def steps(
        self, phase: str, count: int, state: Mapping[str, Any], every: int = 1
    ) -> Iterator[int]:
        for step in range(count):
            yield step
            if phase == "generator" and (step + 1) % self._every == 0:
                self.generators[step + 1] = copy.deepcopy(state["network"]).eval()


class OneAutoencoder(PlainLoop):
    """Later fits take the first one's autoencoder, which they would only train again."""

    def __init__(self) -> None:
        super().__init__()
        self._trained: dict[str, Any] = {}

    def steps(
        self, phase: str, count: int, state: Mapping[str, Any], every: int = 1
    ) -> Iterator[int]:
        if phase != "autoencoder":
            yield from range(count)
        elif self._trained:
            state["networks"].load_state_dict(self._trained["weights"])
            self.rng.set_state(self._trained["rng"])
        else:
            yield from range(count)
            self._trained = {
                "weights": state["networks"].state_dict(),
                "rng": self.rng.get_state(),
            }
