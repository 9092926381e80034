import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from genfast import evaluate
from tests.evaluation.support import Page, orders

FRESH, REAL, TRAIN = (orders(800, seed) for seed in range(3))
SHUFFLED = pd.DataFrame(
    {name: np.random.default_rng(n).permutation(FRESH[name]) for n, name in enumerate(FRESH)}
)
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def fresh():
    return evaluate(FRESH, REAL, TRAIN, target="stays")


def test_fresh_rows_score_like_held_out_ones(fresh):
    for name in "column_error", "pair_error", "distance":
        assert getattr(fresh, name) == pytest.approx(getattr(fresh.held_out, name), rel=0.4)
    for scores in fresh, fresh.held_out:
        assert scores.detection == pytest.approx(0.5, abs=0.05)
        assert scores.utility > 0.88
        assert scores.copies == scores.broken_rules == 0
    assert fresh.rules
    assert fresh.notes == []


def test_a_report_prints_its_numbers_side_by_side(fresh):
    assert str(fresh) == repr(fresh)
    words = " ".join(str(fresh).split())
    assert f"detection {fresh.detection:.3f} {fresh.held_out.detection:.3f}" in words
    assert "not a privacy guarantee" in words
    assert type(fresh.detection) is type(fresh.columns["plan"]) is float


def test_shuffled_columns_fit_but_fail_every_joint_measure(fresh):
    report = evaluate(SHUFFLED, REAL, TRAIN, target="stays")
    assert report.columns == pytest.approx(fresh.columns)
    assert report.pair_error > 2 * report.held_out.pair_error
    assert {("size", "weight"), ("low", "high")} <= {*[*report.pairs][:3]}
    assert report.detection > 0.9
    assert report.utility < 0.7 < report.held_out.utility
    assert report.broken_rules >= (SHUFFLED["low"] > SHUFFLED["high"]).mean() > 0.2


def test_a_column_that_fits_badly_is_named_and_spares_the_pairs():
    report = evaluate(FRESH.assign(plan=FRESH["plan"].replace("gold", "tin")), REAL, TRAIN)
    assert next(iter(report.columns)) == "plan"
    assert report.columns["plan"] == pytest.approx(1 / 3, abs=0.06)
    assert report.pairs["size", "plan"] < 0.15
    assert report.detection > 0.7


def test_copies_of_rows_are_counted_despite_empty_cells_rounding_and_the_order_of_columns():
    samples = pd.concat([TRAIN[:600], FRESH[:200]]).astype({"size": np.float32}).iloc[:, ::-1]
    report = evaluate(samples, REAL, TRAIN)
    assert (report.copies, report.distance, report.held_out.copies) == (0.75, 0, 0)


def test_given_rules_replace_the_found_ones(fresh):
    (order,) = (rule for rule in fresh.rules if "low" in rule and "high" in rule)
    report = evaluate(SHUFFLED, REAL, rules=[order])
    assert report.rules == {order: (SHUFFLED["low"] > SHUFFLED["high"]).mean()}
    assert evaluate(SHUFFLED[:9], REAL, rules=[]).broken_rules is None


def test_without_training_rows_the_real_ones_are_split():
    report = evaluate(SHUFFLED, REAL)
    assert report.detection > 0.9 > 0.6 > report.held_out.detection
    assert report.broken_rules > 0.2
    assert report.copies is report.distance is None
    assert "need the training rows" in str(report)


def test_held_out_rows_that_were_trained_on_are_no_yardstick():
    report = evaluate(FRESH, TRAIN[:300], TRAIN, target="stays")
    assert "train and real share rows: 100.0%" in report.notes[0]
    assert report.held_out.detection is report.held_out.utility is None
    assert report.detection == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("train", [None, TRAIN])
@pytest.mark.parametrize("shared", [500, 50])
def test_samples_that_are_real_rows_get_a_message_and_no_detection(shared, train):
    samples = pd.concat([REAL.sample(shared, random_state=0), FRESH[: 500 - shared]])
    report = evaluate(samples, REAL, train)
    assert f"samples and real share rows: {shared / 500:.1%}" in report.notes[0]
    assert report.detection is None
    assert str(report).index("share rows") < str(report).index("Measure")


@pytest.mark.parametrize("values", [2, 6, 12, 30])
@pytest.mark.parametrize("count", [60, 3000])
def test_rows_that_are_shared_by_chance_are_measured(values, count):
    rng = np.random.default_rng(0)
    samples, real, train = (
        pd.DataFrame(rng.binomial(values, 0.4, (n, 3))) for n in (count, 800, 800)
    )
    report = evaluate(samples, real, train, rules=[])
    assert "share rows" not in str(report)
    assert None not in (report.detection, report.held_out.detection)


def visits(seed):
    people = [f"{first} {last}" for first in ("Ann", "Bo", "Cy") for last in ("Lee", "Ross")]
    table = orders(300, seed).assign(visitor=np.random.default_rng(seed).choice(people, 300))
    return table.assign(fee=table["fee"].mask(table["visitor"] == "Ann Lee"))


@pytest.mark.parametrize("has_train", [True, False])
@pytest.mark.parametrize("kinds", [None, {"visitor": "category"}])
def test_real_people_in_samples_are_reported_but_not_named(kinds, has_train, tmp_path):
    report = evaluate(visits(0), visits(1), visits(2) if has_train else None, kinds=kinds)
    assert report.copied_values == {"visitor": 1}
    assert "hold real values of 'visitor'" in report.notes[0]
    assert ("visitor" in report.columns) == any("Ann Lee" in r for r in report.rules) == bool(kinds)
    report.to_html(tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    assert "hold real values of 'visitor'" in page.text
    assert "Lee" not in str(report) + page.text + b"".join(page.pictures).decode()


def test_made_up_people_raise_no_alarm():
    assert evaluate(visits(0).assign(visitor="visitor 7"), visits(1), visits(2)).notes == []


def test_a_table_of_identifiers_alone_still_shows_its_leak():
    with pytest.raises(ValueError, match="samples hold real values of 'visitor'"):
        evaluate(visits(0)[["visitor"]], visits(1)[["visitor"]])


def test_real_identifiers_are_reported_and_hide_no_copy():
    def keyed(frame, first):
        return frame.assign(key=[f"user-{first + 7 * n:06x}" for n in range(len(frame))])

    samples = pd.concat([keyed(TRAIN[:50], 0), keyed(TRAIN[50:200], 1)])
    report = evaluate(samples, keyed(REAL, 2), keyed(TRAIN, 0))
    assert (report.copied_values, report.held_out.copied_values) == ({"key": 0.25}, {"key": 0})
    assert report.copies == 1
    assert "key" not in report.columns


@pytest.mark.parametrize("target", ["town", "day", "same"])
def test_awkward_columns_are_measured(target):
    def table(seed, count=3000):
        rng = np.random.default_rng(seed)
        columns = {
            "town": pd.Categorical([f"t{n}" for n in rng.integers(0, 400, count)]),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 999, count), "D"),
            "same": 0.1,
            "none": np.nan,
            "rare": np.where(np.arange(count) == 0, 1.5, np.nan),
        }
        return pd.DataFrame(columns)

    report = evaluate(table(0, 500), table(1, 500), table(2), target=target)
    assert report.detection < 0.6
    assert report.columns["same"] == 0
    assert (report.utility is None) == (target == "same")
    assert np.isfinite(report.distance)


def test_samples_of_one_class_have_the_utility_of_chance():
    assert evaluate(FRESH[:50].assign(stays="no"), REAL, target="stays").utility == 0.5


@pytest.mark.parametrize("count", [1, 3, 6])
def test_a_tiny_table_gives_a_report(count):
    report = evaluate(FRESH[:count], REAL[:count], TRAIN[:count], target="size")
    assert "noisy" in str(report)


def test_other_kinds_of_table_give_the_same_numbers(fresh):
    samples, real = pa.table(FRESH), pytest.importorskip("polars").from_pandas(REAL)
    assert str(evaluate(samples, real, TRAIN, target="stays")) == str(fresh)


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (FRESH.rename(columns={"fee": "cost"}), "only samples has 'cost' and only real has 'fee'"),
        (FRESH.rename(columns={"fee": "low"}), "several columns with one name: 'low'"),
        (FRESH[:0], "samples is empty"),
        (np.zeros((9, 7)), "real is a table, but samples is not"),
    ],
)
def test_samples_that_do_not_match_are_refused(samples, message):
    with pytest.raises(ValueError, match=message):
        evaluate(samples, REAL)
