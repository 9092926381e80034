"""No value that one row alone has comes back with that row's others, or is in the model file."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open

from genfast.tables.rules import choose_rules
from genfast.tables.schema import Schema
from tests.support.models import quick

PAY, TITLES = 1_234_567, ["clerk", "cook", "driver", "nurse", "guard"]


def staff(seed=0, count=300):
    """The first row is the CEO's."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"title": rng.choice(TITLES, count), "age": rng.integers(20, 60, count)})
    frame["salary"] = rng.normal(52_000, 9000, count).astype(int)
    frame.loc[0, ["title", "salary"]] = "CEO", PAY
    return frame


def fitted(frame, **options):
    return quick(likelihood_steps=20, generator_steps=0, ball_steps=2).fit(frame, **options)


def numbers_in_the_file(model, folder):
    model.save(folder / "model")
    with safe_open(folder / "model", "numpy") as file:
        text = json.dumps(file.metadata())
    return np.array(re.findall(r"-?\d+\.?\d*(?:e[-+]\d+)?", text), float)


def _with_ceo(values, own):
    return lambda frame: np.r_[own, values(frame)[1:]]


AMOUNTS = {
    "high": lambda frame: frame.salary,
    "low": lambda frame: -frame.salary,
    "decimal": lambda frame: frame.salary / 8,
    "repeating": _with_ceo(lambda frame: frame.salary.round(-4), PAY),
    "fixed by the title": _with_ceo(lambda frame: 9000 * frame.title.factorize()[0], PAY),
    "otherwise constant": _with_ceo(lambda frame: 0 * frame.salary, PAY),
    "otherwise empty": _with_ceo(lambda frame: np.nan * frame.salary, PAY),
}


@pytest.mark.parametrize("copies", [1, 6])
@pytest.mark.parametrize("kind", AMOUNTS)
def test_a_lone_extreme_is_neither_sampled_nor_saved(kind, copies, tmp_path):
    frame = staff()
    frame["salary"] = AMOUNTS[kind](frame)
    frame = pd.concat([frame, *[frame[:1]] * (copies - 1)], ignore_index=True)
    model, secret = fitted(frame), abs(frame.salary[0])
    assert not (model.sample(3000, seed=0).salary.abs() > secret / 10).any()
    assert not np.isclose(abs(numbers_in_the_file(model, tmp_path)), secret, rtol=0.01).any()
    with pytest.raises(ValueError, match="cannot be"):
        model.sample(1, given={"salary": frame.salary[0]})


def test_a_table_that_was_entered_three_times_is_protected_too():
    samples = fitted(pd.concat([staff()] * 3, ignore_index=True)).sample(3000, seed=0)
    assert samples.salary.max() < 100_000
    assert samples.salary.isin(staff().salary).mean() < 0.05


@pytest.mark.filterwarnings("ignore:identifiers")
@pytest.mark.parametrize("kind", AMOUNTS)
def test_what_one_person_has_in_many_rows_is_lone_too(kind, tmp_path):
    people = staff(count=100).assign(salary=AMOUNTS[kind], staff_id=range(4001, 4101))
    frame = people.merge(pd.DataFrame({"month": range(12)}), how="cross")
    frame["hours"] = np.random.default_rng(0).integers(100, 200, len(frame))
    model, secret = fitted(frame), abs(frame.salary[0])
    samples = model.sample(3000, seed=0)
    assert not (samples.salary.abs() > secret / 10).any()
    assert not np.isclose(abs(numbers_in_the_file(model, tmp_path)), secret, rtol=0.01).any()
    assert "CEO" not in str(model.rules)
    assert set(samples.month) == set(frame.month)
    assert set(samples.hours) == set(frame.hours)


@pytest.mark.filterwarnings("ignore:identifiers")
@pytest.mark.parametrize(("key", "count"), [("seller_id", 10), ("ean", 40)])
def test_a_key_of_products_leaves_them_their_prices(key, count):
    rng = np.random.default_rng(0)
    product = rng.integers(40, size=1000)
    frame = pd.DataFrame({"product": [f"item {n}" for n in product]})
    frame["price"] = rng.uniform(1, 99, 40).round(2)[product]
    frame[key] = rng.integers(4 * 10**12, 5 * 10**12, count)[product % count]
    frame["hour"] = rng.integers(24, size=1000)
    assert "product fixes price" in fitted(frame).rules


def test_lone_dates_and_durations_do_not_come_back():
    rng, frame = np.random.default_rng(0), staff()
    frame["born"] = pd.Timestamp("1970") + pd.to_timedelta(rng.integers(9000, size=300), "D")
    frame["seen"] = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(10**7, size=300), "s")
    frame["leave"] = pd.to_timedelta(rng.integers(1, 30, 300), "D")
    frame.loc[0, ["born", "seen"]] = pd.Timestamp("1921-03-04"), pd.Timestamp("2031-05-06 07:08")
    frame.loc[0, "leave"] = pd.Timedelta(days=411)
    samples = fitted(frame).sample(5000, seed=0)
    for name in "born", "seen", "leave":
        assert samples[name].between(frame[name][1:].min(), frame[name][1:].max()).all()


def test_a_lone_value_among_repeated_ones_does_not_come_back(tmp_path):
    frame = staff().assign(salary=lambda frame: frame.salary.round(-4))
    frame.loc[0, "salary"] = 54_321
    model = fitted(frame)
    assert set(model.sample(3000, seed=0).salary) <= set(frame.salary[1:])
    assert 54_321 not in numbers_in_the_file(model, tmp_path)


def test_the_file_holds_no_amount_of_one_row(tmp_path):
    rng, frame = np.random.default_rng(0), staff()
    frame["salary"] = frame.salary + rng.random(300).round(2)
    frame["band"] = np.where(frame.salary > 55_000, "high", "low")
    frame["car"] = (frame.salary > 48_000) & (rng.random(300) < 0.9)
    frame["bonus"] = (frame.salary * rng.uniform(0.05, 0.15, 300)).round(2)
    frame["total"] = (frame.salary + frame.bonus).round(2)
    model = fitted(frame)
    assert {"total == salary + bonus", "salary fixes band"} <= set(model.rules)
    assert any(rule.startswith("if car == True then salary >=") for rule in model.rules)
    amounts = frame[["salary", "bonus", "total"]]
    assert not np.isin(amounts, numbers_in_the_file(model, tmp_path)).any()


@pytest.mark.parametrize("copies", [1, 4])
def test_a_lone_category_is_sampled_apart_from_its_row(copies):
    rng, frame = np.random.default_rng(0), staff(count=100)
    frame["site"] = ["Monaco", *rng.choice(["Leeds", "York"], 99)]
    frame["union"] = ["no", "no", *["yes"] * 98]
    frame = pd.concat([frame, *[frame[:1]] * (copies - 1)], ignore_index=True)
    model = quick(likelihood_steps=300, generator_steps=0, batch_size=256).fit(frame)
    chiefs = model.sample(1000, given={"title": "CEO"}, seed=0)
    assert (chiefs.site == "Monaco").mean() < 0.1
    assert (chiefs.union == "no").mean() < 0.15
    assert chiefs.salary.median() == pytest.approx(52_000, abs=6000)
    share = (model.sample(10_000, seed=0).title == "CEO").mean()
    assert share == pytest.approx(copies / len(frame), rel=0.4)


def test_a_lookup_forgets_a_key_that_one_row_has():
    frame = staff()
    frame["floor"] = frame.title.map(dict(zip(["CEO", *TITLES], "aabbcc", strict=True)))
    model = fitted(frame)
    assert "title fixes floor" in model.rules
    assert set(model.sample(3000, seed=0).title) == set(TITLES)
    with pytest.raises(ValueError, match=r"too few rows have title=CEO.*ignore_rules"):
        model.sample(1, given={"title": "CEO"})


def test_no_rule_names_a_lone_value():
    frame = staff()
    frame["grade"] = np.where(frame.title == "cook", frame.age % 3, frame.age % 2 + 1 + 2)
    frame["chief"], frame["bonus"] = frame.title == "CEO", PAY * (frame.title == "CEO")
    frame.loc[0, "grade"] = PAY
    frame = pd.concat([frame, *[frame[:1]] * 7], ignore_index=True)
    rules = " ".join(map(str, choose_rules(*Schema.of(frame), [], [])))
    assert "if title == 'cook' then grade" in rules
    assert not re.search(r"CEO|1\.?234", rules)


def test_a_catalogue_keeps_its_rows():
    rng = np.random.default_rng(0)
    product = rng.permutation(np.repeat(np.arange(18), 8))
    frame = pd.DataFrame({"product": [f"tea {n}" for n in product], "price": 3 + product**2})
    samples = fitted(frame, kinds={"product": "category"}).sample(2000, seed=0)
    assert set(samples.itertuples(index=False)) == set(frame.itertuples(index=False))


def test_a_few_rows_of_amounts_are_refused():
    with pytest.raises(ValueError, match="samples must not copy"):
        fitted(pd.DataFrame({"a": [1.5, 7.25, 3.0], "b": [4.0, 2.5, 9.75]}))
