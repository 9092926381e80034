"""The Python blocks of the README and the manual run, and their links lead somewhere."""

import functools
import re
from pathlib import Path

import pytest
from PIL import Image

import genfast
from benchmarks.speed import manual_chart
from examples.tutorials import PYTHON_BLOCK, TUTORIALS, run_page

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
WITH_CODE = [p for p in PAGES if p not in TUTORIALS and PYTHON_BLOCK.search(p.read_text("utf-8"))]


def test_every_python_block_is_found():
    assert WITH_CODE
    for page in PAGES:
        text = page.read_text("utf-8")
        assert len(PYTHON_BLOCK.findall(text)) == len(re.findall("(?i)``` *py", text)), page


@pytest.mark.parametrize("page", WITH_CODE, ids=lambda page: page.stem)
def test_a_pages_code_runs(page, monkeypatch, tmp_path):
    briefly = functools.partial(genfast.GEN, generator_steps=2, likelihood_steps=2, ball_steps=2)
    monkeypatch.setattr(genfast, "GEN", briefly)
    run_page(page, tmp_path)


def test_the_readmes_links_lead_somewhere():
    """MkDocs checks those of the other pages."""
    links = re.findall(r"\]\(([^)#]+)#?([^)]*)\)", (ROOT / "README.md").read_text("utf-8"))
    assert links
    for path, anchor in links:
        assert (ROOT / path).is_file()
        if anchor:
            headings = re.findall("^#+ (.*)", (ROOT / path).read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_readmes_speed_ups_stand_in_the_tables_of_results():
    def ratios(text):
        return {float(ratio) for ratio in re.findall(r"([\d.]+)×", text)}

    results = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/results/*.md"))
    tables = "".join(line for line in results.splitlines() if line.startswith("|"))
    assert ratios((ROOT / "README.md").read_text("utf-8")) <= ratios(tables)


def test_the_readmes_chart_is_drawn_from_the_results(tmp_path):
    figure = manual_chart.chart()
    figure.savefig(tmp_path / "chart.png")
    results = (ROOT / "docs/results/speed.md").read_text("utf-8")
    labels = [text.get_text() for text in figure.axes[0].texts if text.get_text().endswith("×")]
    assert len(labels) > len(manual_chart.WORK)
    assert [label for label in labels if f"| {label} |" not in results] == []
    with Image.open(tmp_path / "chart.png") as drawn, Image.open(manual_chart.CHART) as shown:
        assert drawn.size == shown.size
