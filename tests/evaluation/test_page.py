import io
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from genfast import evaluate
from tests.evaluation.support import Page

MARKUP, FORMULA, CONTROL = '"><script>x</script>', r"$\nosuch{$ 東京", "[red]\x1b[2J\u202e{{ 1 }}"
pytestmark = pytest.mark.filterwarnings("error")


def hostile(seed):
    rng = np.random.default_rng(seed)
    low = rng.integers(0, 90, 300)
    kinds = rng.choice(["<b>&", FORMULA, "\x07", None], 300)
    return pd.DataFrame({MARKUP: low, CONTROL: low + rng.integers(0, 30, 300), FORMULA: kinds})


@pytest.fixture(scope="module")
def report():
    return evaluate(*map(hostile, range(3)), target=CONTROL)


def test_printed_text_has_no_control_characters(report):
    assert report.rules
    assert str(report).replace("\n", "").isprintable()
    assert r"[red]\x1b[2J\u202e{{ 1 }}" in str(report)


def test_users_text_stays_text_on_a_page_that_loads_nothing(report, tmp_path):
    report.to_html(str(tmp_path / "new" / "report.html"))
    page = Page(tmp_path / "new" / "report.html")
    assert not page.tags & {"script", "link", "a", "b", "iframe", "object"}
    assert page.attributes <= {
        *("lang", "charset", "http-equiv", "content", "name", "class", "colspan", "alt", "src")
    }
    for text in MARKUP, FORMULA, "{{ 1 }}", "not a privacy guarantee", f"{report.detection:.3f}":
        assert text in page.text
    assert len(page.pictures) == 3 + 3 + 1
    labels = {text for svg in page.pictures for text in ElementTree.fromstring(svg).itertext()}
    assert {"<b>&", FORMULA, MARKUP, r"\x07", "(empty)"} <= labels


def test_the_closest_sample_stands_above_the_image_that_it_copies(tmp_path):
    samples, real, train = np.random.default_rng(0).integers(0, 256, (3, 40, 8, 8, 3), np.uint8)
    samples[17] = train[5] ^ 1
    evaluate(samples, real, train).to_html(tmp_path / "report.html")
    _, closest, _ = Page(tmp_path / "report.html").pictures
    pixels = np.asarray(Image.open(io.BytesIO(closest)))
    assert (pixels[1:9, 1:9] == samples[17]).all()
    assert (pixels[11:19, 1:9] == train[5]).all()
