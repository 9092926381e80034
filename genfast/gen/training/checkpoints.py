"""Runs each phase's steps, shows their progress, and writes and restores checkpoints.

A resumed fit runs from its start. All that lies between the phases' loops is repeatable, and each
loop begins with the state and the step that the checkpoint has for it. All ranks read it, and
the leader alone writes it.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from genfast._utils.progress import Progress
from genfast.io import tensors as storage

from ..config import FitPlan, Settings, as_plain
from .graphs import StepGraphs
from .splits import Unsplit

Stateful = torch.nn.Module | torch.optim.Optimizer | torch.Generator | Tensor
Resolved = TypeVar("Resolved", bound=Settings | FitPlan)

_SECONDS_BETWEEN_CHECKPOINTS = 30.0
SAME_DATA = "give the same rows, with the same options for reading them and the same rules"
# The part of a state that is a GPU's global generator. A checkpoint need not have it.
DEVICE_RNG = "device_rng"


class TrainingLoop:
    """What the phases share: the ranks' split, random numbers, CUDA graphs and a checkpoint."""

    def __init__(
        self,
        split: Unsplit,
        progress: bool,
        path: Path | None,
        resume: bool,
        cuda_graphs: bool | None = None,
        announce: Callable[[str], None] = print,
    ) -> None:
        self.rng, self.split, self._group = torch.Generator(), split, split.group
        self.graphs = StepGraphs(cuda_graphs, split.group.size)
        self._progress, self._path = Progress(progress and self._group.is_leader), path
        self._announce = announce
        self._tensors: dict[str, Tensor] = {}
        self._about: dict[str, Any] = {"steps_done": {}}
        if resume and path and path.exists():
            self._tensors, self._about = storage.read(path, "checkpoint")
        # What the checkpoint's fit was asked for, and its seed.
        self.saved_settings: dict[str, Any] = self._about.get("settings", {})
        # What the fit resolved before its first step, as plain data. A resumed fit starts from it.
        self.resolved: dict[str, Any] = self._about.setdefault("resolved", {})
        # Whether the user's generator gets the data's range and order of channels.
        self.adapts_generator: bool = self.resolved.setdefault("adapts_generator", True)
        self.compares_fits = path is not None or self._group.size > 1
        self._group.require_same("checkpoint; put it on a file system that they share", self._about)

    def announce(self, text: str) -> None:
        if self._progress.is_shown:
            self._announce(text)

    def require_same_fit(
        self, given: Settings, of_rows: int, of_source: int, of_encoder: str | None = None
    ) -> None:
        """Refuses the checkpoint of another fit, and ranks that were given different ones."""
        settings = as_plain(given)
        checksums = {"data_checksum": of_rows, "source_checksum": of_source}
        self._group.require_same("settings", settings)
        self._group.require_same("data", checksums)
        self._group.require_same("encoder", of_encoder)
        if not self.saved_settings:
            self._about |= {"settings": settings, "encoder_checksum": of_encoder}
        for name, requested in settings.items():
            saved = self._about["settings"].get(name)
            chosen = self.resolved.get("settings", {}).get(name, saved)
            if requested not in (saved, chosen):
                raise ValueError(
                    f"{self._path} is the checkpoint of a fit with {name}={saved!r}, "
                    f"not {requested!r}{' (None is the default)' if saved is None else ''}"
                )
        if any(self._about.setdefault(key, value) != value for key, value in checksums.items()):
            raise ValueError(f"{self._path} is the checkpoint of a fit on other data; {SAME_DATA}")
        if self._about.get("encoder_checksum") != of_encoder:
            raise ValueError(f"{self._path} is the checkpoint of a fit with another encoder")

    def kept(self, name: str, found: Resolved) -> Resolved:
        """With the values that the checkpoint has under this name. It takes those that it lacks."""
        stored = self.resolved.get(name, {})
        found = replace(found, **{key: value for key, value in stored.items() if value is not None})
        self.resolved[name] = asdict(found)
        return found

    def settled(self, name: str, found: list[float]) -> list[float]:
        """What the checkpoint has under this name, or else what the leader found."""
        leaders = self._group.from_leader(torch.tensor(found, dtype=torch.float64, device="cpu"))
        return self.resolved.setdefault(name, leaders.tolist())

    def has(self, name: str) -> bool:
        return bool(storage.group(self._tensors, name))

    def once(self, name: str, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        """What the checkpoint has under this name, or else what the leader computes and saves."""
        if not (found := storage.group(self._tensors, name)):
            found = self._group.computed_by_leader(compute)
            if self._path and self._group.is_leader:
                self._tensors |= {f"{name}.{key}": tensor for key, tensor in found.items()}
                storage.write(self._path, self._tensors, self._about, "checkpoint")
        return found

    def steps(
        self, phase: str, count: int, state: Mapping[str, Any], every: int = 1
    ) -> Iterator[int]:
        """The steps left, which change only `state` and `rng`. Saves come each `every` at most."""
        state = {**state, "rng": self.rng}
        parts = {f"{phase}.{name}": part for name, part in state.items() if part is not None}
        done = self._about["steps_done"].get(phase, 0)
        if done:
            self._load(parts)
        # A fit's first step is saved at once.
        due = time.monotonic() + (_SECONDS_BETWEEN_CHECKPOINTS if self._tensors else 0)
        for step in self._progress(range(done, count), phase):
            yield step
            is_due = step + 1 == count or ((step + 1) % every == 0 and time.monotonic() >= due)
            if self._path and is_due and self._group.is_leader:
                self._save(self._path, parts, phase, step + 1)
                due = time.monotonic() + _SECONDS_BETWEEN_CHECKPOINTS

    def _load(self, parts: dict[str, Stateful]) -> None:
        for name, part in parts.items():
            saved = storage.group(self._tensors, name)
            if not saved and name.endswith(DEVICE_RNG):
                continue
            try:
                _restore(part, saved)
            except TypeError as error:
                raise ValueError(f"{self._path} is damaged: in {name}, {error}") from None
            except (KeyError, RuntimeError) as error:
                raise ValueError(
                    f"{self._path} was written for another generator or kind of device ({error})"
                ) from None

    def _save(self, path: Path, parts: dict[str, Stateful], phase: str, done: int) -> None:
        tensors = {
            f"{name}.{key}": tensor.detach().to("cpu", copy=True)
            for name, part in parts.items()
            for key, tensor in _tensors_of(part).items()
        }
        # A fit that has diverged is about to stop, and must not replace the last good checkpoint.
        if all(t.isfinite().all() for key, t in tensors.items() if ".optimizer." in key):
            self._tensors |= tensors
            self._about["steps_done"][phase] = done
            storage.write(path, self._tensors, self._about, "checkpoint")


def _tensors_of(part: Stateful) -> dict[str, Tensor]:
    if isinstance(part, torch.nn.Module):
        return part.state_dict()
    if isinstance(part, torch.optim.Optimizer):
        states = part.state_dict()["state"].items()
        return {f"{index}.{key}": t for index, state in states for key, t in state.items()}
    return {"value": part.get_state() if isinstance(part, torch.Generator) else part}


def _restore(part: Stateful, saved: dict[str, Tensor]) -> None:
    storage.require_types(saved, _tensors_of(part))
    if isinstance(part, torch.nn.Module):
        part.load_state_dict(saved)
    elif isinstance(part, torch.optim.Optimizer):
        indices = {key.partition(".")[0] for key in saved}
        state = {int(index): storage.group(saved, index) for index in indices}
        for index, tensors in state.items():
            # Adam holds a count of steps, and two averages that are like the weight.
            weight = part.param_groups[0]["params"][index]
            like = {key: torch.zeros(()) if key == "step" else weight for key in tensors}
            storage.require_types(tensors, like)
            if any(tensors[key].shape != like[key].shape for key in tensors):
                raise RuntimeError(f"the optimizer's state {index} has another shape")
            # Fused Adam pairs elements by their place in memory, and a file keeps no strides.
            state[index] = {key: torch.empty_like(like[key]).copy_(t) for key, t in tensors.items()}
        part.load_state_dict({**part.state_dict(), "state": state})
    elif isinstance(part, torch.Generator):
        part.set_state(saved["value"])
    else:
        part.copy_(saved["value"])
