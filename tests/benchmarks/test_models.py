"""The benchmarks of whole fits, on small data."""

import json
from functools import partial

import numpy as np
import pandas as pd
from typer.testing import CliRunner

from benchmarks.models import regressors
from benchmarks.models.__main__ import app

X = np.random.default_rng(0).normal(size=(150, 2))


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).output


def test_the_regressors_learn_a_wave(tmp_path, monkeypatch):
    np.savez(
        file := tmp_path / "wave.npz", x=X, y=7 + 9 * np.sin(X[:, 0]), test=np.arange(150) < 30
    )
    brief = {"brief": partial(regressors.svgp, points=20, seconds=2)}
    monkeypatch.setitem(regressors.CONTENDERS, "GPyTorch SVGP", brief)
    run("regression", tmp_path, file, "--only", "^(?!xGPR)")
    results = json.loads((tmp_path / "regression.json").read_text())
    assert len(results) == 7
    assert max(result["error"] for result in results) < 0.7
    assert (tmp_path / "regression.png").exists()
    assert "200 × 20" in run("million", tmp_path, "--rows", 200)


def test_the_classifiers_read_a_table(tmp_path):
    table = pd.DataFrame({"a": X[:, 0], "b": [*"xyz"] * 50, "c": np.where(X[:, 0] > 0, "p", "q")})
    table.to_csv(file := tmp_path / "table.csv", index=False)
    lines = run("classification", file, "--test", file).splitlines()[2:]
    assert [float(line.split("|")[2]) > 0.9 for line in lines] == [True] * 3


def test_the_rivals_of_kriging_map_a_field(tmp_path):
    np.savez(file := tmp_path / "wave.npz", x=X, y=np.sin(X[:, 0]), test=np.arange(150) < 30)
    lines = run("kriging", file, "--only", "wave, (genfast|local)").splitlines()[2:]
    assert [float(line.split("|")[3]) < 0.1 for line in lines] == [True] * 2
