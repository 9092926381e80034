import numpy as np
import pytest

import genfast
from tests.gen.pictures import CLASSES, PICTURES
from tests.support.data import ANIMALS

SAMPLES, REAL, TRAIN = PICTURES[:60], PICTURES[60:140], PICTURES[140:]


def test_accuracy_follows_the_samples_labels():
    as_text = CLASSES[60:140].astype(str)
    right = genfast.evaluate(SAMPLES, REAL, TRAIN, labels=(CLASSES[:60], as_text, CLASSES[140:]))
    wrong = genfast.evaluate(SAMPLES.reshape(60, -1), REAL, labels=(1 - CLASSES[:60], as_text))
    assert min(right.accuracy, right.held_out.accuracy, wrong.held_out.accuracy) > 0.9
    assert wrong.accuracy < 0.1
    assert "accuracy" in str(right)


@pytest.mark.parametrize(
    ("rows", "labels", "cause"),
    [
        (SAMPLES, (CLASSES[:59], CLASSES[:60]), "each of the 60 rows"),
        (SAMPLES, CLASSES[:60], "those of samples and of real"),
        (ANIMALS, [np.zeros(len(ANIMALS))] * 2, "as the target"),
    ],
)
def test_labels_that_do_not_fit_are_refused(rows, labels, cause):
    with pytest.raises(ValueError, match=cause):
        genfast.evaluate(rows, rows, labels=labels)
