"""The manual's code, and the examples. Each example ends with the figure that it is judged by."""

import functools
import re
import runpy
import sys

import pytest
from PIL import Image

import genfast

from .programs import ROOT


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


@pytest.mark.parametrize("page", ["README", "docs/hadamard", "docs/layers", "docs/training"])
def test_the_manuals_code_runs(page, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        genfast, "GEN", functools.partial(genfast.GEN, generator_steps=2, ball_steps=2)
    )
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / f"{page}.md").read_text("utf-8"), re.DOTALL)
    assert blocks
    for block in blocks:
        exec(block, {})
