import numpy as np
import pandas as pd
import pytest

from genfast.tables.rules import choose_rules, find_rules, parse_rule
from genfast.tables.schema import Schema

from .orders import orders

ROWS = pd.DataFrame(
    {
        "a": [1.0, 2.0, np.nan, 4.0],
        "b c": [1.5, 1.0, 3.0, np.nan],
        "plan": ["free", "pro", None, "it's then"],
        "other": ["pro", "pro", "free", "x"],
        "when": pd.to_datetime(["2020-01-31", "2020-02-01", "2021-03-01", "2021-03-02"]),
    }
)


def found(frame):
    return [*map(str, find_rules(*Schema.of(frame)))]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a <= `b c`", [1, 0, 1, 1]),
        ("1 < A <= 2", [0, 1, 1, 0]),
        ("a + 0.5 == `b c`", [1, 0, 1, 1]),
        ("sum(a, `b c`) == 3", [0, 1, 1, 0]),
        ("a is not empty", [1, 1, 0, 1]),
        ("plan in ('free', empty)", [1, 0, 1, 0]),
        ("plan != other", [1, 0, 1, 1]),
        ('if plan == "it\'s then" then `b c` > 0 and a < 4', [1, 1, 1, 0]),
        ("if a > 1 then plan == 'pro'", [1, 1, 1, 0]),
        ("not (a == 1 or a == 2)", [0, 0, 1, 1]),
        ("when >= '2020-02-01'", [0, 1, 1, 1]),
        ("month(when) == 3", [0, 0, 1, 1]),
        ("plan fixes other", [1, 1, 1, 1]),
    ],
)
def test_what_a_rule_says(text, expected):
    schema, cells = Schema.of(ROWS)
    assert parse_rule(text, schema, cells).holds(cells).tolist() == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a <= c", "no column 'c'"),
        ("a = 1", "write it like"),
        ("a + 1", "must compare"),
        ("1 < 2", "must compare"),
        ("plan < 3", "'plan' is not an amount"),
        ("plan == 'gold'", "no value 'gold'"),
        ("a fixes a", "can fix another"),
        ("print(a) == 1", "write it like"),
        ("a.real == 1", "write it like"),
    ],
)
def test_a_faulty_rule_is_explained(text, cause):
    with pytest.raises(ValueError, match=f"cannot use the rule .*{cause}"):
        parse_rule(text, *Schema.of(ROWS))


def test_each_kind_of_rule_is_found_and_nothing_else():
    assert set(found(orders())) == {
        "low <= high",
        "total == sum(a, b)",
        "cost == count * price",
        "end == start + 60 * minutes",
        "weekday(start) fixes day",
        "a fixes size",
        "town fixes `land no.`",
        "if plan == 'free' then fee is empty",
        "if fee is empty then plan == 'free'",
    }


def test_rules_with_two_keys_a_rounded_factor_or_a_sharp_edge():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.poisson(0.6, (1000, 2)), columns=["siblings", "parents"])
    frame["alone"] = (frame.siblings == 0) & (frame.parents == 0)
    frame["celsius"] = rng.normal(15, 9, 1000).round(1)
    frame["fahrenheit"] = (frame.celsius * 1.8 + 32).round(1)
    frame["age"] = rng.integers(100, 140, 1000)
    frame["licence"] = (frame.age >= 110) & (rng.random(1000) < 0.8)
    rules = found(frame)
    assert "fahrenheit == 1.8 * celsius + 32" in rules
    assert "if licence == True then age >= 110" in rules
    assert any(rule.endswith("fixes alone") for rule in rules)


def _derived():
    rng = np.random.default_rng(0)
    a, b, count = rng.integers(1, 100, (3, 400))
    price, discount = rng.uniform(5, 95, 400).round(2), rng.choice([0, 0.1, 0.25], 400)
    when = pd.Timestamp("2020", tz="Asia/Tokyo") + pd.to_timedelta(a * 9973 + b * 41, "min")
    city = rng.integers(150, size=400)
    return {
        "y == 100 * a / t": {"a": a, "t": a + b, "y": (100 * a / (a + b)).round(1)},
        "y == a / (a + b)": {"a": a, "b": b, "y": (a / (a + b)).round(3)},
        "y == max(a, b)": {"a": a, "b": b, "y": np.maximum(a, b)},
        "y == floor(a / 6)": {"a": a * count, "y": a * count // 6},
        "y == (1 - d) * (n * p)": {
            "n": count,
            "p": price,
            "d": discount,
            "y": (count * price * (1 - discount)).round(2),
        },
        "if y == True then a > b": {"a": a, "b": b, "y": a > b},
        "if y is empty then a <= 17": {"a": a, "y": np.where(a < 18, np.nan, price)},
        "weekday(a) fixes y": {"a": when, "y": when.day_name()},
        "a fixes y": {"a": [f"c{n}" for n in city], "y": city % 5, "x": price},
        "z == 1 - x - y": {"x": a % 3 == 0, "y": a % 3 == 1, "z": a % 3 == 2, "p": price},
    }


@pytest.mark.parametrize("rule", _derived())
def test_a_derived_column_is_solved_for_the_result(rule):
    assert rule in found(pd.DataFrame(_derived()[rule]))


def test_rows_that_were_entered_several_times_are_no_evidence():
    assert found(pd.concat([orders(100)[["a", "count", "plan", "town"]]] * 6)) == []


@pytest.mark.parametrize("count", [12, 40, 300, 3000])
@pytest.mark.parametrize("seed", range(3))
def test_unrelated_columns_have_no_rules(count, seed):
    frame, rng = orders(count, seed), np.random.default_rng(seed)
    shuffled = pd.DataFrame({name: rng.permutation(column) for name, column in frame.items()})
    assert found(shuffled) == []


def test_a_few_rows_give_no_rules():
    assert found(orders(20)) == []


def test_one_exception_among_many_rows_is_no_rule(monkeypatch):
    monkeypatch.setattr("genfast.tables.rules.search._MOST_ROWS", 100)
    frame = orders(3000)[["low", "high"]]
    assert found(frame) == ["low <= high"]
    frame.loc[5] = 9, 8
    assert found(frame) == []


def test_a_rule_is_kept_beside_hundreds_of_others():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"low": rng.integers(100, size=200)})
    frame["high"] = frame.low + rng.integers(40, size=200)
    declared = [f"low < {100 + n}" for n in range(500)]
    rules = choose_rules(*Schema.of(frame), declared, [])
    assert [*map(str, rules)] == [*declared, "low <= high"]


def test_rules_can_be_declared_and_turned_off():
    schema, cells = Schema.of(orders()[["low", "high", "plan", "fee"]])
    with pytest.warns(UserWarning, match="rows break the rule 'high < 130'"):
        rules = choose_rules(schema, cells, ["high < 130"], ["if plan==free then fee is empty"])
    assert [*map(str, rules)] == [
        "high < 130",
        "low <= high",
        "if fee is empty then plan == 'free'",
    ]
    assert choose_rules(schema, cells, [], ["all"]) == []
    with pytest.raises(
        ValueError, match=r"(?s)break the rule 'low > high'.*no rule 'a'.*low <= high"
    ):
        choose_rules(schema, cells, ["low > high"], ["a"])
