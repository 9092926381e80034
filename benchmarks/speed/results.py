"""What the benchmarks measured, kept in a folder so that separate runs make one report."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from benchmarks.harness.limits import Work
from benchmarks.harness.turns import typical

from .contenders import FASTEST, OURS, PYTORCH


@dataclass(frozen=True)
class Timing:
    formula: str
    turns: list[float]
    peak_bytes: int | None

    @property
    def seconds(self) -> float:
        return typical(self.turns)


@dataclass(frozen=True)
class Result:
    timings: dict[str, Timing]
    work: Work | None
    rates: Work | None  # the machine's, in the same turns

    def timing(self, name: str) -> Timing | None:
        names = PYTORCH if name == FASTEST else (name,)
        found = [self.timings[each] for each in names if each in self.timings]
        return min(found, key=lambda timing: timing.seconds, default=None)

    def ratio(self, name: str, ours: str = OURS) -> float | None:
        """How many times faster we are, if both ran."""
        a, b = self.timing(name), self.timing(ours)
        return a.seconds / b.seconds if a and b else None

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        timings = {name: Timing(**timing) for name, timing in saved["timings"].items()}
        work, rates = (saved[key] and Work(*saved[key]) for key in ("work", "rates"))
        return cls(timings, work, rates)


class Store:
    """A JSON file for each key, written as soon as it is measured."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._files = folder, folder / "measurements"

    def save(self, key: str, value: Any) -> None:
        self._files.mkdir(parents=True, exist_ok=True)
        self._path(key).write_text(json.dumps(value), encoding="utf-8")

    def load(self, key: str) -> Any:
        path = self._path(key)
        return json.loads(path.read_text(encoding="utf-8")) if path.exists() else None

    def forget(self, key: str) -> None:
        self._path(key).unlink(missing_ok=True)

    def _path(self, key: str) -> Path:
        return self._files / f"{key}.json"
