import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.evaluation.conftest import _few_trees  # noqa: F401
from tests.evaluation.support import Page, orders
from tests.support.data import DATA
from tests.support.programs import run_python

pytestmark = pytest.mark.usefixtures("no_pictures")


def test_a_tables_run_gets_a_report(command):
    orders(300, 0).to_csv("train.csv", index=False)
    orders(200, 1).to_csv("test.csv", index=False)
    command("train train.csv -o run")
    printed = command("evaluate run test.csv --target stays").out
    words = " ".join(printed.split())
    for text in "300 training rows", "ROC AUC for stays", "broken rules 0% 0%", "copies 0% 0%":
        assert text in words
    assert printed.endswith(f"Wrote {Path('run/report.html')}\n")
    assert "not a privacy guarantee" in Page(Path("run/report.html")).text


def test_training_data_that_has_moved_can_be_named(command):
    command("train data.npy -o run")
    Path("data.npy").unlink()
    np.savez("both.npz", old=DATA, new=DATA + 0.01)
    np.savetxt("new.csv", DATA + 0.01, delimiter=",", header="a,b", comments="")
    assert "--train" in command("evaluate run new.csv -n 20 --target 1").out
    printed = command("evaluate run both.npz --key new --train both.npz --train-key old -n 20").out
    assert printed.startswith("20 samples")
    assert "nearest training row" in printed


def test_arrays_are_evaluated_without_the_code_for_tables(command):
    command("train data.npy -o run")
    arguments = ["evaluate", str(Path("run").resolve()), str(Path("data.npy").resolve()), "-n9"]
    run_python(f"""
        import sys
        from genfast.cli import app

        app({arguments!r}, standalone_mode=False)
        assert "genfast.tables" not in sys.modules
    """)
    assert Path("run/report.html").exists()


def test_only_the_default_report_is_replaced_unasked(command, refused, monkeypatch):
    monkeypatch.setattr("genfast.evaluation.page._MOST_COLUMNS", 0)
    monkeypatch.setattr("genfast.evaluation.page._MOST_PAIRS", 0)
    command("train data.npy -o run")
    shutil.copy("run/model.safetensors", "model.safetensors")
    Path("report.html").write_text("somebody's own")
    refused("evaluate run data.npy -o report.html", "--overwrite")
    refused("evaluate model.safetensors data.npy", "--overwrite")
    refused("evaluate run data.npy -o data.npy --overwrite", "must end in .html")
    assert Path("report.html").read_text() == "somebody's own"
    command("evaluate run data.npy -n 9 -o report.html --overwrite")
    command("evaluate model.safetensors data.npy -n 8")
    assert "8 samples" in Page(Path("report.html")).text
