"""Whole fits on tables: rules, conditions, and what is saved."""

import copy
import itertools
import json
import pickle
import shutil

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from safetensors.torch import load_file

import genfast
from genfast.gen.training.checkpoints import TrainingLoop
from genfast.tables.bins import Bins
from genfast.tables.model.autoregressive import Autoregressive
from tests.releases.record import SAVED, _table
from tests.support.data import ANIMALS, DATA
from tests.support.determinism import Unrepeatable
from tests.support.models import quick

from .orders import broken, orders


def brief(**settings):
    return quick(**{"likelihood_steps": 10, "generator_steps": 2} | settings)


@pytest.fixture(scope="module")
def model():
    return quick(likelihood_steps=150, batch_size=128).fit(orders())


def test_every_sample_keeps_the_rules_even_from_a_poor_generator(model, tmp_path):
    brief().fit(orders()).save(tmp_path)
    for each in model, genfast.load(tmp_path):
        samples = each.sample(3000, seed=0)
        assert broken(samples) == []
        pd.testing.assert_series_equal(samples.dtypes, orders().dtypes)


@pytest.mark.parametrize(
    ("data", "cause"),
    [(DATA, "fell inside the ball"), (ANIMALS, "could be used")],
    ids=["array", "table"],
)
def test_sampling_gives_up_if_no_row_is_inside(data, cause):
    model = brief().fit(data)
    model.ball.radius_sq.fill_(-1)
    with pytest.raises(RuntimeError, match=f"only 0 of .* samples {cause}"):
        model.sample(5, inside=True)


def test_a_saved_or_pickled_model_is_the_same(model, tmp_path):
    model.save(tmp_path)
    samples = model.sample(50, given={"town": "B"}, seed=1)
    for other in genfast.load(tmp_path), pickle.loads(pickle.dumps(model)), copy.deepcopy(model):
        pd.testing.assert_frame_equal(other.sample(50, given={"town": "B"}, seed=1), samples)
        np.testing.assert_equal(other.score(samples), model.score(samples))
        assert (other.rules, other.kinds) == (model.rules, model.kinds)


@pytest.mark.parametrize("total", ["empty", "unknown"])
def test_a_sum_holds_where_its_parts_are_filled(total):
    frame = orders()[["a", "b"]]
    hidden = frame.b.fillna(frame.a.round(1)[::-1].set_axis(frame.index))
    frame["total"] = (frame.a + (frame.b if total == "empty" else hidden)).round(2)
    samples = brief().fit(frame).sample(2000, seed=0)
    filled = samples.dropna(subset="b")
    np.testing.assert_allclose(filled.total, filled.a + filled.b)
    assert 0.1 < samples.b.isna().mean() < 0.3
    assert samples.total.isna().equals(samples.b.isna() & (total == "empty"))


@pytest.mark.parametrize(
    "given",
    [
        {"town": "H"},
        {"land no.": 4, "plan": "free"},
        {"fee": None},
        {"low": 97, "high": 97},
        {"total": 31.17},
        {"cost": 24.0},
        {"size": "small", "day": "Monday"},
        {"end": pd.Timestamp("2020-05-05 10:30")},
        {"start": pd.Timestamp("2020-05-05 10:30")},
    ],
    ids=str,
)
def test_given_values_are_in_every_row_with_the_rules(model, given):
    samples = model.sample(40, given=given, seed=0)
    for name, value in given.items():
        assert (samples[name].isna() if value is None else samples[name] == value).all()
    assert broken(samples) == []
    assert len(samples.drop_duplicates()) == 40


def test_columns_drawn_before_and_after_a_rare_value_follow_it():
    rng = np.random.default_rng(0)
    job = rng.choice(["clerk", "cook", "pilot"], 2000, p=[0.6, 0.38, 0.02])
    is_pilot = job == "pilot"
    frame = pd.DataFrame({"job": job, "flies": rng.random(2000) < np.where(is_pilot, 0.85, 0.1)})
    frame["pay"] = rng.normal(30 + 40 * is_pilot, 8).round()
    model = quick(batch_size=256, generator_steps=0).fit(frame)
    pilots = model.sample(1000, given={"job": "pilot"}, seed=0)
    assert pilots.flies.mean() == pytest.approx(frame.flies[is_pilot].mean(), abs=0.15)
    assert pilots.pay.median() == pytest.approx(70, abs=6)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"plan": "gold"}, "no value 'gold'; it has 'free', 'max', 'pro'"),
        ({"plans": "free"}, "no column 'plans'"),
        ({"low": 500}, "runs from 0 to 99"),
        ({"low": None}, "never empty"),
        ({"fee": 12}, "steps of 5"),
        ({"low": [1, 2]}, "one value"),
        ({"town": "A", "land no.": 2}, "town=A and land no.=2 .*town fixes"),
        ({"low": 60, "high": 30}, "impossible.*low <= high"),
        ({"plan": "free", "fee": 10}, "impossible"),
        ({"a": 5, "b": 5, "total": 11}, r"total == sum\(a, b\)"),
        ("free", "a column and its value"),
    ],
)
def test_an_impossible_condition_is_explained(model, given, cause):
    with pytest.raises(ValueError, match=cause):
        model.sample(10**5, given=given)


def test_kinds_and_rules_are_the_users_to_choose():
    frame = orders()[["low", "high", "count"]]
    with pytest.warns(UserWarning, match="samples will keep it"):
        model = brief().fit(
            frame, kinds={"count": "category"}, rules="low > 5", ignore_rules=["low <= high"]
        )
    assert model.kinds == {"low": "count", "high": "count", "count": "category"}
    assert model.rules == ["low > 5"]
    samples = model.sample(3000, seed=0)
    assert samples.low.min() == 6
    assert (samples.low > samples.high).any()
    with pytest.raises(ValueError, match="for a table"):
        brief().fit(DATA, rules=["a < b"])


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas], ids=["polars", "Arrow"])
def test_other_libraries_get_their_own_kind_of_table(convert, tmp_path):
    table = convert(orders(100))
    brief().fit(table, checkpoint=tmp_path / "state").save(tmp_path)
    samples = (model := genfast.load(tmp_path)).sample(20, seed=0)
    assert (type(samples), samples.schema) == (type(table), table.schema)
    assert model.score(samples).shape == (20,)
    assert model.sample(0).schema == table.schema


def test_names_and_keys_are_neither_sampled_nor_saved(tmp_path):
    accounts = np.random.default_rng(0).integers(10**8, 10**9, 100).repeat(3)
    frame = ANIMALS.assign(name=[f"Bird Quill{n:x}ton" for n in range(300)], account=accounts)
    with pytest.warns(UserWarning, match="'name', 'account'"):
        (model := brief().fit(frame)).save(tmp_path / "model")
    samples, saved = model.sample(1000, seed=0), (tmp_path / "model").read_bytes()
    for name in "name", "account":
        assert set(samples[name]).isdisjoint(frame[name])
        assert not any(str(value).encode() in saved for value in frame[name])


def test_a_table_that_could_be_learned_by_heart_is_not():
    cells = np.random.default_rng(0).integers(30, size=(150, 6))
    frame = pd.DataFrame(cells).map("v{}".format)
    model = quick(likelihood_steps=600, batch_size=128, generator_steps=0).fit(frame)
    assert len(model.sample(1000, seed=0).merge(frame)) < 5


def test_the_fused_losses_alone_teach_the_generator(monkeypatch):
    monkeypatch.setattr("genfast.tables.model.likelihood.Likelihood.forward", lambda *_: 0)
    rng = np.random.default_rng(0)
    first = rng.integers(3, size=1000)
    second = np.where(rng.random(1000) < 0.9, first, rng.integers(3, size=1000))
    frame = pd.DataFrame({"x": first, "y": second}).map("v{}".format)
    shares = []
    for steps in 0, 200:
        settings = {"generator_steps": steps, "batch_size": 128, "trained_frequencies": 32}
        samples = quick(likelihood_steps=0, lr=0.01, **settings).fit(frame).sample(2000, seed=0)
        shares.append((samples.x == samples.y).mean())
    assert shares[0] < 0.4 < 0.8 < shares[1]


@pytest.mark.parametrize(("likelihood_steps", "is_kept"), [(0, True), (300, False)])
def test_held_out_rows_decide_whether_the_fused_steps_go_on(likelihood_steps, is_kept, capsys):
    rng = np.random.default_rng(0)
    first = rng.integers(3, size=20_000)
    frame = pd.DataFrame({"x": first, "y": (first + (rng.random(20_000) < 0.1)) % 3})
    frame = frame.map("v{}".format)
    small = {"likelihood_steps": likelihood_steps, "trained_frequencies": 32, "batch_size": 128}
    # So slowly that an untrained network is still far from the data at the end of the trial.
    model = quick(generator_steps=None, lr=1e-5, **small).fit(frame, progress=True)
    assert ("ended early" in capsys.readouterr().err) != is_kept
    assert model.diagnostics["generator_steps_kept"] == is_kept
    assert len(model.history["matching"]) == (model.settings["generator_steps"] if is_kept else 200)
    start = quick(generator_steps=0, **small).fit(frame).generator
    assert torch.equal(model.generator.offsets, start.offsets) != is_kept


def test_the_network_draws_rows_as_often_as_its_likelihood_says():
    rng = np.random.default_rng(0)
    cells = rng.integers(3, size=(200, 3)).astype(float)
    cells[:30, 2] = np.nan
    torch.manual_seed(0)
    network = Autoregressive([*map(Bins.of, cells.T, [True, False, True])], 8, 1)
    for weight in network.parameters():
        weight.data += 0.4 * torch.randn_like(weight)
    rows = torch.tensor([*itertools.product(range(3), range(3), range(4))])
    chances = network.log_likelihood(rows).exp().detach()
    drawn = network(network.draw_uniforms(100_000, torch.Generator().manual_seed(0)))[0]
    shares = (drawn @ torch.tensor([12, 4, 1])).bincount(minlength=36) / len(drawn)
    torch.testing.assert_close(shares, chances, rtol=0, atol=0.005)


TOWNS = {
    "four": [[52.52, 13.4], [48.14, 11.58], [53.55, 10.0], [50.94, 6.96]],
    "on a line": [[40, -120], [41, -100.2], [42, -80], [43, -60.5]],
    "sharing coordinates": [[40, 10], [40, 12], [42, 10], [44, 14]],
    "twenty": np.random.default_rng(0).uniform([30, -120], [50, -70], (20, 2)),
}


@pytest.mark.parametrize("name", TOWNS)
def test_samples_of_places_lie_in_their_towns(name, tmp_path):
    rng, towns = np.random.default_rng(0), np.array(TOWNS[name])
    own = rng.integers(len(towns), size=800)
    frame = pd.DataFrame(towns[own] + rng.normal(0, 0.02, (800, 2)), columns=["lat", "lon"])
    frame.loc[0], frame.loc[1:40, "lon"] = towns.mean(0), np.nan
    brief().fit(frame.assign(visits=rng.poisson(9, 800))).save(tmp_path)
    model = genfast.load(tmp_path)
    places = model.sample(4000, seed=0)[["lat", "lon"]].dropna().to_numpy()
    distances = np.linalg.norm(places[:, None] - towns, axis=2)
    assert (distances.min(1) > 0.15).mean() < 0.01
    shares = np.bincount(distances.argmin(1)) / len(places)
    np.testing.assert_allclose(shares, np.bincount(own) / 800, atol=0.04)
    given = model.sample(50, given={"lon": towns[-1, 1]}, seed=0)
    np.testing.assert_allclose(given.lat, towns[-1, 0], atol=0.15)


def test_other_columns_follow_a_cluster():
    rng = np.random.default_rng(0)
    size = rng.integers(8, size=800)
    frame = pd.DataFrame({"litres": 10 * size + rng.normal(0, 0.2, 800)})
    frame["price"] = rng.normal(50 + 30 * (size % 2), 8).round(2)
    samples = quick(batch_size=256, generator_steps=0).fit(frame).sample(4000, seed=0)
    even, odd = samples.price.groupby((samples.litres / 10).round() % 2).mean()
    assert odd - even > 24


def test_times_keep_to_the_weekdays_that_the_data_has():
    rng = np.random.default_rng(0)
    when = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(10**8, size=400), "s")
    frame = pd.DataFrame({"when": when, "n": rng.poisson(5, 400)})[when.day_of_week < 5]
    days = brief().fit(frame).sample(3000, seed=0).when.dt.day_of_week
    np.testing.assert_allclose(np.bincount(days) / len(days), [0.2] * 5, atol=0.06)


@pytest.mark.parametrize("width", [3, 70])
def test_a_fit_and_its_samples_use_only_operations_that_repeat_on_cuda(width, monkeypatch):
    def as_on_a_gpu(table, places):
        return table[places]

    monkeypatch.setattr("genfast.tables.model.column_group.rows_at", as_on_a_gpu)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(60, width)) + 99 * rng.integers(2, size=(60, 1)))
    frame = frame.add_prefix("x").assign(kind=["lone", *rng.choice(["a", "b"], 59)])
    with Unrepeatable() as seen:
        model = brief(likelihood_steps=2, ball_steps=2)
        model.fit(frame, np.arange(60) % 2, ignore_rules=["all"])
        model.score(model.sample(5, given={"kind": "a"}))
    assert not seen.operations


def test_too_many_values_are_refused(monkeypatch):
    monkeypatch.setattr("genfast.tables.model.layout.MOST_VALUES", 10)
    with pytest.raises(ValueError, match="limit is 10; 'town' has the most"):
        brief().fit(orders())


def test_a_model_and_a_checkpoint_of_format_6(tmp_path):
    expected = json.loads((SAVED / "table-6.json").read_text())
    model = genfast.load(SAVED / "table-6.safetensors")
    samples = model.sample(4, seed=0)
    assert (model.rules, samples.to_csv(index=False)) == (expected["rules"], expected["samples"])
    np.testing.assert_allclose(model.score(samples), expected["scores"], atol=1e-4)
    checkpoint = shutil.copy(SAVED / "table-checkpoint-6.safetensors", tmp_path)
    steps = {"ball_steps": 3, "likelihood_steps": 3, "generator_steps": 3}
    resumed = quick(num_frequencies=8, trained_frequencies=4, batch_size=8, **steps)
    resumed.fit(_table()[["kind", "home", "a"]], checkpoint=checkpoint)
    saved = load_file(checkpoint)["generator.log.value"]
    np.testing.assert_array_equal(resumed.history["matching"], saved)


def table_of_format(version):
    frame = orders(60)[["a", "b", "total", "start", "town", "land no."]]
    if version == 6:
        return frame
    # Two clusters, an identifier that repeats, and a lone category.
    rows = np.arange(60)
    frame = frame.assign(lat=(48 + rows % 2 * 5 + np.sin(rows) / 50).round(4))
    return frame.assign(staff_id=4001 + rows // 3, job=["CEO", *["cook"] * 29, *["clerk"] * 30])


def test_a_model_of_format_7():
    expected = json.loads((SAVED / "table-7.json").read_text())
    model = genfast.load(SAVED / "table-7.safetensors")
    samples = model.sample(4, seed=0)
    assert (model.rules, samples.to_csv(index=False)) == (expected["rules"], expected["samples"])
    np.testing.assert_allclose(model.score(samples), expected["scores"], atol=1e-4)


@pytest.mark.filterwarnings("ignore:identifiers")
@pytest.mark.parametrize("version", [6, 7])
def test_an_unfinished_checkpoint_ends_as_it_would_have(version, tmp_path):
    expected = json.loads((SAVED / f"table-unfinished-{version}.json").read_text())
    checkpoint = shutil.copy(SAVED / f"table-unfinished-{version}.safetensors", tmp_path)
    assert load_file(checkpoint)["likelihood.log.value"].count_nonzero() == 2
    steps = {"ball_steps": 3, "likelihood_steps": 6, "generator_steps": 3}
    frame = table_of_format(version)
    # The second fit reads the checkpoint that the first one wrote.
    for _ in range(2):
        model = quick(num_frequencies=8, trained_frequencies=4, batch_size=8, **steps)
        model.fit(frame, checkpoint=checkpoint)
        np.testing.assert_allclose(model.history["likelihood"], expected["likelihood"], rtol=1e-4)
        samples = model.sample(4, seed=0).to_csv(index=False)
        assert (model.rules, samples) == (expected["rules"], expected["samples"])


def test_a_checkpoint_holds_its_layout(tmp_path, monkeypatch):
    frame, checkpoint, save = orders(100), tmp_path / "state", TrainingLoop._save
    expected = brief().fit(frame).sample(20, seed=0)

    def save_and_stop(loop, path, parts, phase, done):
        save(loop, path, parts, phase, done)
        if phase == "likelihood":
            raise TimeoutError

    with monkeypatch.context() as patch:
        patch.setattr(TrainingLoop, "_save", save_and_stop)
        with pytest.raises(TimeoutError):
            brief().fit(frame, checkpoint=checkpoint)
    monkeypatch.delattr("genfast.tables.model.layout.Layout.of")
    resumed = brief().fit(frame, checkpoint=checkpoint)
    pd.testing.assert_frame_equal(resumed.sample(20, seed=0), expected)
    with pytest.raises(ValueError, match="same rules"):
        brief().fit(frame, checkpoint=checkpoint, ignore_rules=["all"])


def test_a_checkpoint_of_format_5_resumes_with_its_own_encoding(tmp_path):
    checkpoint = shutil.copy(SAVED / "table-checkpoint-5.safetensors", tmp_path)
    model = quick(num_frequencies=8, ball_steps=3, generator_steps=3, batch_size=8)
    samples = model.fit(_table(), checkpoint=checkpoint).sample(4, seed=0)
    expected = pd.read_json(SAVED / "table-checkpoint-5.json", orient="split")
    pd.testing.assert_frame_equal(samples, expected, check_dtype=False)
    with pytest.raises(ValueError, match="train one anew"):
        model.sample(1, given={"kind": "owl"})
