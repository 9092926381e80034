import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp

import genfast
from genfast.tables.files import frames as tables
from tests.support.data import ANIMALS
from tests.support.models import quick


def test_samples_keep_columns_types_decimals_and_ranges(tmp_path):
    frame = ANIMALS.assign(
        tame=ANIMALS.eggs > 3,
        size=pd.Categorical(ANIMALS.eggs % 3, [2, 1, 0, 7], ordered=True),
        age=(ANIMALS.eggs * 2**58 // 4).astype("Int64").mask(ANIMALS.wing.isna()),
        legs=np.uint8(2),
        nothing=np.nan,
    )
    model = quick().fit(frame)
    samples = model.sample(500, seed=0)
    pd.testing.assert_series_equal(samples.dtypes, frame.dtypes)
    assert samples.mass.equals(samples.mass.round(2))
    assert samples.mass.between(frame.mass.min(), frame.mass.max()).all()
    for name in frame.columns.drop("mass"):
        assert set(samples[name].dropna()) <= set(frame[name].dropna())
    model.save(tmp_path)
    pd.testing.assert_frame_equal(genfast.load(tmp_path).sample(500, seed=0), samples)


@pytest.mark.slow
def test_groups_keep_their_shares_and_their_homes():
    samples = genfast.GEN(seed=0, num_frequencies=4096).fit(ANIMALS).sample(4000, seed=0)
    shares = [frame.kind.value_counts(normalize=True) for frame in (samples, ANIMALS)]
    assert (shares[0] - shares[1]).abs().max() < 0.03
    assert ((samples.kind == "hen") == (samples.home == "farm, mostly")).all()
    assert ((samples.kind == "=émeu") == (samples.mass > 9)).mean() > 0.9
    assert abs(samples.wing.isna().mean() - ANIMALS.wing.isna().mean()) < 0.04


@pytest.mark.parametrize("seed", range(3))
def test_shares_hold_although_rules_reject_some_rows(seed):
    model = quick(seed=seed, batch_size=256, generator_steps=0).fit(ANIMALS)
    assert "home, mass fixes kind" in model.rules
    shares = [f.kind.value_counts(normalize=True) for f in (model.sample(40_000, seed=0), ANIMALS)]
    assert (shares[0] - shares[1]).abs().max() < 0.015


def test_shares_hold_whatever_the_generator_has_learned():
    frame = ANIMALS.assign(rare=["yes"] * 3 + ["no"] * 297, letter=[*"aaaaabbbcd"] * 30)
    samples = quick(lr=0.1).fit(frame, ignore_rules="all").sample(50_000, seed=0)
    for name in "kind", "rare", "letter", "eggs":
        shares = [f[name].value_counts(normalize=True, dropna=False) for f in (samples, frame)]
        assert shares[0].sub(shares[1], fill_value=0).abs().max() < 0.008
    # An amount's counts are smoothed, which moves its distribution less than chance would.
    assert samples.wing.isna().mean() == pytest.approx(frame.wing.isna().mean(), abs=0.008)
    assert ks_2samp(samples.wing.dropna(), frame.wing.dropna()).pvalue > 0.2


def test_categories_that_never_meet_stay_apart_after_loading(tmp_path):
    city = np.random.default_rng(0).integers(30, size=900)
    frame = pd.DataFrame({"land": city % 4, "city": city, "coast": city % 4 == 0}).astype(str)
    quick(lr=0.1).fit(frame).save(tmp_path)
    samples = genfast.load(tmp_path).sample(3000, seed=0)
    assert set(samples.itertuples(index=False)) == set(frame.itertuples(index=False))


@pytest.mark.parametrize("error", [0, 0.5])
def test_a_total_stays_the_sum_of_its_parts(error, tmp_path):
    a, b, noise = np.random.default_rng(0).lognormal(3, 0.5, (3, 400)).round()
    frame = pd.DataFrame({"a": a, "b": b, "total": a + b + error * np.sign(noise - 20)})
    quick(num_frequencies=2048).fit(frame).save(tmp_path)
    model = genfast.load(tmp_path)
    samples = model.sample(2000, seed=0)
    assert ((samples.a + samples.b - samples.total).abs() <= 4 * error).mean() > 0.9
    assert (model.score(frame.assign(total=frame.total + 30)) > 0).mean() > 0.95


@pytest.mark.parametrize("count", [500, 10_000])
def test_a_common_value_keeps_its_share(count):
    cells = np.random.default_rng(0).uniform(0, 100, count)
    cells[: count * 8 // 100] = 500
    samples = quick(likelihood_steps=20).fit(pd.DataFrame({1.5: cells})).sample(5000, seed=0)[1.5]
    assert (samples == 500).mean() == pytest.approx(0.08, abs=0.015)
    assert (samples[samples != 500] <= 100).all()


def test_categories_score_alike_from_a_frame_and_from_its_file(tmp_path):
    frame = ANIMALS.assign(tame=ANIMALS.eggs > 3, size=pd.Categorical(ANIMALS.eggs % 3))
    model = quick().fit(frame)
    frame.to_csv(tmp_path / "table.csv", index=False)
    read = tables.read(tmp_path / "table.csv")
    np.testing.assert_equal(model.score(read), model.score(frame))


def test_row_numbers_only_warn_in_python():
    with pytest.warns(UserWarning, match="'id' numbers its rows"):
        model = quick().fit(ANIMALS.assign(id=range(len(ANIMALS))))
    assert "id" in model.sample(2)


def test_a_table_of_64_columns_is_no_image():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 64)))
    samples = quick().fit(frame, ignore_rules="all").sample(9)
    assert samples.shape == (9, 64)
    assert samples.notna().all(axis=None)


def test_scores_find_columns_by_name_and_odd_rows():
    model = quick(num_frequencies=1024).fit(ANIMALS)
    shuffled = ANIMALS.iloc[:, ::-1].rename(columns=str.upper).assign(more=1)
    np.testing.assert_equal(model.score(shuffled), model.score(ANIMALS))
    assert (model.score(ANIMALS.assign(mass=1e4)) > 0).all()
    with pytest.warns(UserWarning, match="'kind' is new to the model"):
        assert (model.score(ANIMALS.assign(kind="dodo")) > 0).all()
    with pytest.raises(ValueError, match=r"no column 'kind', .* among 'xkind', "):
        model.score(ANIMALS.add_prefix("x"))
    with pytest.raises(ValueError, match="no column 'eggs'"):
        model.score(ANIMALS.drop(columns="eggs"))


def test_a_column_that_is_not_data_says_how_to_drop_it():
    with pytest.raises(ValueError, match=r"list.*--drop '?extra"):
        quick().fit(ANIMALS.assign(extra=[[day] for day in range(300)]))
