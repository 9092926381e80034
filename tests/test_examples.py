"""Each example ends by printing the figure that it is judged by."""

import runpy
import sys

import pytest
from PIL import Image


@pytest.fixture
def last_figure(capsys, monkeypatch, tmp_path):
    def run(name):
        monkeypatch.setattr(sys, "argv", [name, str(tmp_path / "out.png")])
        runpy.run_module(f"examples.{name}")
        return float(capsys.readouterr().out.split()[-1])

    return run


def test_fitting_an_image(last_figure, tmp_path):
    assert last_figure("fit_image") > 21
    assert Image.open(tmp_path / "out.png").size == (256, 128)


def test_finding_outliers(last_figure):
    assert last_figure("find_outliers") > 0.9


def test_matching_a_million_rows(last_figure):
    assert last_figure("match_a_million") < 0.01
