"""Runs commands side by side until a deadline, and reads their results while they run."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
WAITING, RUNNING, PASSED = "not started", "running", "passed"
_LINES_KEPT = 60
_SECONDS_BETWEEN_LOOKS = 0.1


@dataclass
class Result:
    step: str
    outcome: str = WAITING
    seconds: float = 0.0
    table: list[dict[str, Any]] = field(default_factory=list)  # the JSON objects that it printed
    output: list[str] = field(default_factory=list)  # the last of its other lines


@dataclass
class Step:
    name: str
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.result = Result(self.name)


def run(steps: list[Step], deadline: float, at_once: int) -> Generator[Result, None, None]:
    """Yields a step's result whenever it has a new line of its table, or a new outcome."""
    waiting, running = list(steps), list[Iterator[Result | None]]()
    with contextlib.ExitStack() as stack:
        while waiting or running:
            while waiting and len(running) < at_once:
                looks = _looks_at(waiting.pop(0), deadline)
                stack.callback(looks.close)
                running.append(looks)
            for each in list(running):
                try:
                    if news := next(each):
                        yield news
                except StopIteration:
                    running.remove(each)
            time.sleep(_SECONDS_BETWEEN_LOOKS * bool(running))


def _looks_at(step: Step, deadline: float) -> Generator[Result | None, None, None]:
    result, started = step.result, time.monotonic()
    with tempfile.NamedTemporaryFile() as log:
        try:
            process = subprocess.Popen(
                step.command,
                cwd=ROOT,
                env=os.environ | step.environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        except OSError as error:
            result.outcome = f"could not start: {error}"
            yield result
            return
        try:
            result.outcome, seen = RUNNING, -1
            while process.poll() is None and time.monotonic() < deadline:
                _read(Path(log.name), result, started)
                is_new, seen = len(result.table) > seen, len(result.table)
                yield result if is_new else None
            outcomes = {None: "ran out of time", 0: PASSED}
            result.outcome = outcomes.get(process.returncode, "failed")
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        _read(Path(log.name), result, started)
    yield result


def _read(log: Path, result: Result, started: float) -> None:
    table, output = [], []
    for line in log.read_text(errors="replace").splitlines():
        with contextlib.suppress(ValueError):
            if line.startswith('{"'):
                table.append(json.loads(line))
                continue
        output.append(line)
    result.table, result.output = table, output[-_LINES_KEPT:]
    result.seconds = time.monotonic() - started
