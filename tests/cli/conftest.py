import sys
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

from genfast import cli
from tests.support.data import DATA

QUICK = "--num-frequencies=64 --ball-steps=5 --generator-steps=60 --batch-size=16 --device=cpu"


@pytest.fixture
def attempt(tmp_path, monkeypatch, capsys):
    """Runs `genfast ...` in a folder that holds data.npy."""
    monkeypatch.chdir(tmp_path)
    np.save("data.npy", DATA)

    def run(line):
        line += f" {QUICK}" * line.startswith("train")
        monkeypatch.setattr(sys, "argv", ["genfast", *line.split()])
        with pytest.raises(SystemExit) as stop, warnings.catch_warnings():
            cli.main()
        return SimpleNamespace(exit=stop.value.code, **capsys.readouterr()._asdict())

    return run


@pytest.fixture
def no_pictures(monkeypatch):
    """Drawing them takes most of a short run's time."""
    blank = SimpleNamespace(savefig=lambda *_, **__: None)
    for name in "losses", "samples_beside_data":
        monkeypatch.setattr(f"genfast.cli.plots.{name}", lambda *_: blank)


@pytest.fixture
def command(attempt):
    """Runs a command that must succeed."""

    def run(line):
        result = attempt(line)
        assert result.exit == 0
        return result

    return run


@pytest.fixture
def refused(attempt):
    """Runs a command that must end with one line that names the cause."""

    def run(line, cause):
        # Python prints a text given to exit(), and ends with status 1.
        message = str(attempt(line).exit)
        assert message.startswith("genfast: error: ")
        assert cause in message
        assert "\n" not in message

    return run
