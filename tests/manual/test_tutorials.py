"""Each tutorial's own code draws its picture, and gives the figures that its text claims."""

import operator
import re

import numpy as np
import pytest
from PIL import Image

from examples.tutorials import TUTORIALS, run_page

# The words on the page, with {} where the bound stands, and the variable that it bounds.
CLAIMS = {
    "swap-a-layer": [("signal-to-noise ratio is above {} dB", "psnr", operator.gt)],
    "fused-loss": [("the shift is within {} of the true one", "errors[-1]", operator.lt)],
    "regularise-an-encoder": [
        ("has a standard deviation above {}.", "spreads[0]", operator.lt),
        ("every coordinate's is above {},", "spreads[1]", operator.gt),
        ("its digit for over {}% of the images", "100 * scores[1]", operator.gt),
        ("for under {}% without it", "100 * scores[0]", operator.lt),
    ],
    "poisson": [("the relative error is under {}%", "100 * error", operator.lt)],
    "train-gen": [
        ("Over {}% of the samples", "100 * precision", operator.gt),
        ("over {}% of the real points", "100 * recall", operator.gt),
    ],
    "synthetic-table": [
        ("Over {}% of them have", "100 * flat_fares", operator.gt),
        ("a ROC AUC under {},", "report.detection", operator.lt),
        ("Exactly {} samples break", "report.broken_rules", operator.eq),
        ("a training row is {} too", "report.copies", operator.eq),
    ],
    "own-network": [("reads over {}% of the samples", "100 * agreement", operator.gt)],
    "private-images": [("reads over {}% of the", "100 * report.accuracy", operator.gt)],
    "regression": [
        ("The error is under {},", "error", operator.lt),
        ("cover over {}% of the new rows", "100 * coverage", operator.gt),
    ],
    "kriging": [
        ("took over {} features", "model.n_components_", operator.gt),
        ("its error is under {} m", "error", operator.lt),
        ("cover over {}% of the cells", "100 * coverage", operator.gt),
    ],
    "thompson-sampling": [("is within {} of the true", "regrets[-1]", operator.lt)],
    "classification": [
        ("over {}% of the new points right", "100 * accuracy", operator.gt),
        ("differ by less than {}.", "gap", operator.lt),
    ],
    "detect-drift": [
        ("on all {} days after", "alarms[20:].sum()", operator.eq),
        ("on fewer than {} of the days", "alarms[:20].sum()", operator.lt),
    ],
    "find-outliers": [
        ("the ROC curve is above {}.", "auc", operator.gt),
        ("the area is still above {}.", "mixed_auc", operator.gt),
        ("flags under {}% of the benign", "100 * false_alarms", operator.lt),
        ("over {}% of the malignant", "100 * detected", operator.gt),
    ],
    "hashing": [
        ("fitted planes find over {}%", "100 * fitted[64]", operator.gt),
        ("default planes find over {}%", "100 * random[64]", operator.gt),
        ("compress vectors to {} bytes", "codes[0].nbytes", operator.eq),
    ],
}


def test_every_tutorial_has_claims():
    assert {page.stem for page in TUTORIALS} == set(CLAIMS)


@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.stem)
def test_a_tutorial_does_what_it_says(page, tmp_path):
    variables = run_page(page, tmp_path)
    text = " ".join(page.read_text("utf-8").split())
    for words, expression, holds in CLAIMS[page.stem]:
        claim = re.search(r"(\d+(?:\.\d+)?)".join(map(re.escape, words.split("{}"))), text)
        assert claim, f"the page no longer says {words!r}"
        figure = eval(expression, variables)
        assert holds(figure, float(claim[1])), f"{claim[0]!r}, but {expression} is {figure}"

    picture = page.with_suffix(".png")
    assert f"]({picture.name})" in text
    with Image.open(tmp_path / picture.name) as drawn, Image.open(picture) as shown:
        assert drawn.size == shown.size
        assert np.asarray(drawn.convert("L")).std() > 10
