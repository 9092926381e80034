import io
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from genfast import evaluate
from tests.evaluation.support import Page, orders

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
    evaluate(samples, real, train).to_html(tmp_path / "report.html", show_real=True)
    _, closest, _ = Page(tmp_path / "report.html").pictures
    pixels = np.asarray(Image.open(io.BytesIO(closest)))
    assert (pixels[1:9, 1:9] == samples[17]).all()
    assert (pixels[11:19, 1:9] == train[5]).all()


def test_a_page_shows_no_real_image_unless_asked(tmp_path):
    samples, real, train = np.random.default_rng(0).integers(0, 256, (3, 40, 8, 8, 3), np.uint8)
    samples[:10], samples[10:20] = train[:10], train[10:20] ^ 1
    evaluate(samples, real, train).to_html(tmp_path / "report.html")
    _, picture = Page(tmp_path / "report.html").pictures
    tiles = np.stack(np.hsplit(np.asarray(Image.open(io.BytesIO(picture))), 12))
    assert {tile[1:-1, 1:-1].tobytes() for tile in tiles} <= {s.tobytes() for s in samples[20:]}


@pytest.mark.parametrize("show_real", [False, True])
def test_a_page_shows_no_value_of_a_few_real_rows_unless_asked(show_real, tmp_path):
    samples, real, train = (orders(300, seed)[["plan", "low"]] for seed in range(3))
    real.loc[0] = train.loc[0] = "director", 1_234_567
    real.loc[0, "low"] += 1
    evaluate(samples, real, train).to_html(tmp_path / "report.html", show_real=show_real)
    pictures = b"".join(Page(tmp_path / "report.html").pictures)
    assert (b"director" in pictures) == (b"1234568" in pictures) == show_real
