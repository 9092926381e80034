import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.stats import ks_2samp

from genfast import evaluate
from genfast.evaluation import measure, neighbors

MIXING = np.array([[1.0, 1, 0], [0, 0.3, 0], [0, 0, 50]])
FRESH, REAL, TRAIN = np.random.default_rng(0).normal(size=(3, 600, 3)) @ MIXING


def test_column_errors_and_distances_are_those_of_scipy():
    report = evaluate(FRESH + 0.3, REAL, TRAIN)
    for scores, rows in (report, FRESH + 0.3), (report.held_out, TRAIN):
        assert scores.columns == pytest.approx(dict(enumerate(ks_2samp(rows, REAL).statistic)))
    for scores, rows in (report, FRESH + 0.3), (report.held_out, REAL):
        gaps = cdist(rows / TRAIN.std(0), TRAIN / TRAIN.std(0))
        assert scores.distance == pytest.approx(np.median(gaps.min(1)))


def test_a_seed_repeats_the_report():
    first, second, third = (str(evaluate(FRESH[:99], REAL, seed=seed)) for seed in (1, 1, 2))
    assert first == second != third


def test_a_copy_is_found_after_rounding_to_float32():
    report = evaluate(torch.tensor(TRAIN[:50], dtype=torch.float32), REAL, TRAIN)
    assert (report.copies, report.distance) == (1, 0)


def test_near_copies_show_in_the_distance():
    report = evaluate(TRAIN + 1e-3, REAL, TRAIN)
    assert report.copies == 0
    assert report.distance < 0.1 * report.held_out.distance


def test_all_training_rows_are_searched_when_the_others_are_subsampled(monkeypatch):
    monkeypatch.setattr(measure, "_MOST_CELLS", 150)
    monkeypatch.setattr(neighbors, "_NUMBERS_AT_ONCE", 300)
    monkeypatch.setattr(neighbors, "_TILE_ROWS", 64)
    report = evaluate(TRAIN, REAL, TRAIN)
    assert (report.copies, report.distance) == (1, 0)
    assert "50 rows a side" in " ".join(str(report).split())


def test_the_yardstick_is_as_noisy_as_a_small_sample():
    few, many = (evaluate(FRESH[:count], REAL, TRAIN).held_out for count in (30, 600))
    assert few.column_error > 2 * many.column_error


def test_an_arrays_target_is_an_index():
    report = evaluate(FRESH, REAL, TRAIN, target=1)
    assert min(report.utility, report.held_out.utility) > 0.8
    assert "R²" in str(report)


@pytest.mark.parametrize("shape", [(12, 12), (144,), (3, 8, 8)])
def test_images_get_the_measures_that_apply(shape):
    fresh, real, train = np.random.default_rng(0).integers(0, 256, (3, 90, *shape), np.uint8)
    good, faint = evaluate(fresh, real, train), evaluate(fresh // 2 + 64, real, train)
    assert good.detection < 0.7 < 0.95 < faint.detection
    assert good.distance == pytest.approx(good.held_out.distance, rel=0.05)
    assert (good.column_error, good.pair_error, good.columns) == (None, None, {})
    assert evaluate(train.reshape(90, -1), real, train).copies == 1


@pytest.mark.parametrize("shape", [(3,), (12, 12)])
def test_samples_among_the_real_rows_get_a_message(shape):
    real = np.random.default_rng(0).normal(size=(300, *shape))
    report = evaluate(real[::5].astype(np.float32), real)
    assert "samples and real share rows: 100.0%" in report.notes[0]
    assert report.detection is None


@pytest.mark.parametrize("count", [1, 2, 3, 7])
def test_a_few_numbers_give_a_report(count, tmp_path):
    report = evaluate(FRESH[:count, 0], REAL[:count, 0], TRAIN[:count, 0])
    assert (report.detection is None) == (count < 3)
    assert "noisy" in report.notes[0]
    report.to_html(tmp_path / "report.html")


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((FRESH[:, :2], REAL), {}, "shape"),
        ((FRESH[:0], REAL), {}, "samples: the data is empty"),
        ((FRESH, REAL * np.nan), {}, "real: the data has NaN"),
        ((FRESH, REAL[:1]), {}, "at least two"),
        ((FRESH, REAL), {"target": 3}, "target 3 is not among"),
        ((FRESH[:, 0], REAL[:, 0]), {"target": 0}, "other columns"),
        ((FRESH, REAL), {"rules": ["a <= b"]}, "rules are for tables"),
        ((FRESH, REAL), {"seed": -1}, "seed must be"),
    ],
)
def test_bad_input_is_refused(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(*arguments, **options)


def test_images_in_two_ranges_are_refused():
    train, real = np.random.default_rng(0).integers(256, size=(2, 40, 16, 16), dtype=np.uint8)
    with pytest.raises(ValueError, match="samples reach 1, but those of real reach 255"):
        evaluate(train / 255, real, train)
    assert evaluate(0 * train, real, train).copies == 0
