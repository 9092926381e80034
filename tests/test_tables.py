import numpy as np
import pandas as pd
import pytest

import genfast
from genfast.gen.files import tables

from .test_gen import quick


def _animals(count=300):
    rng = np.random.default_rng(0)
    kind = rng.choice(["owl", "hen", "=émeu"], count, p=[0.5, 0.3, 0.2])
    return pd.DataFrame(
        {
            "kind": kind,
            "home": np.where(kind == "hen", "farm, mostly", rng.choice(["wood", "plain"], count)),
            "mass": (rng.lognormal(size=count) + 9 * (kind == "=émeu")).round(2),
            "eggs": rng.poisson(3, count),
            "wing": np.where(rng.random(count) < 0.2, np.nan, rng.normal(size=count).round(1)),
        }
    )


ANIMALS = _animals()
CLEAN = "name,mass,eggs\nowl,1.5,3\nhen,,12\némeu,-40.25,0\n"


def _read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "table.csv").write_bytes(text.encode(encoding))
    return tables.read(tmp_path / "table.csv").reset_index(drop=True)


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


def test_shares_hold_whatever_the_generator_has_learned():
    frame = ANIMALS.assign(rare=["yes"] * 3 + ["no"] * 297, letter=[*"aaaaabbbcd"] * 30)
    samples = quick(lr=0.1).fit(frame).sample(50_000, seed=0)
    for name in "kind", "rare", "letter", "eggs", "wing":
        shares = [f[name].value_counts(normalize=True, dropna=False) for f in (samples, frame)]
        assert shares[0].sub(shares[1], fill_value=0).abs().max() < 0.008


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
    samples = quick().fit(pd.DataFrame({1.5: cells})).sample(5000, seed=0)[1.5]
    assert (samples == 500).mean() == pytest.approx(0.08, abs=0.015)
    assert (samples[samples != 500] <= 100).all()


def test_categories_score_alike_from_a_frame_and_from_its_file(tmp_path):
    frame = ANIMALS.assign(tame=ANIMALS.eggs > 3, size=pd.Categorical(ANIMALS.eggs % 3))
    model = quick().fit(frame)
    frame.to_csv(tmp_path / "table.csv", index=False)
    read = tables.read(tmp_path / "table.csv", text=["tame", "size"])
    np.testing.assert_equal(model.score(read), model.score(frame))


def test_a_first_row_with_gaps(tmp_path):
    samples = quick().fit(_read(tmp_path, "age,city\n,Rome\n31,Oslo\n45,Rome\n")).sample(99, seed=0)
    assert set(samples.age.dropna()) == {31, 45}


def test_a_table_of_64_columns_is_no_image():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 64)))
    assert quick(code_dim=4, autoencoder_steps=5).fit(frame).sample(9).notna().all(axis=None)
    with pytest.raises(ValueError, match="for images"):
        quick(preset="frey").fit(frame)


def test_scores_find_columns_by_name_and_odd_rows():
    model = quick(num_frequencies=1024).fit(ANIMALS)
    shuffled = ANIMALS.iloc[:, ::-1].rename(columns=str.upper).assign(more=1)
    np.testing.assert_equal(model.score(shuffled), model.score(ANIMALS))
    assert (model.score(ANIMALS.assign(mass=1e4)) > 0).all()
    with pytest.warns(UserWarning, match="'kind' is new to the model"):
        assert (model.score(ANIMALS.assign(kind="dodo")) > 0).all()
    with pytest.warns(UserWarning, match="by place"):
        np.testing.assert_equal(model.score(ANIMALS.add_prefix("x")), model.score(ANIMALS))
    with pytest.raises(ValueError, match="no column 'eggs'"):
        model.score(ANIMALS.drop(columns="eggs"))


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ([[day] for day in range(300)], "list values"),
        ([f"seen on day {day}" for day in range(300)], "identifiers or free text"),
        (pd.date_range("2020", periods=300), "Timestamp"),
    ],
)
def test_a_column_that_is_not_data_says_how_to_drop_it(cells, cause):
    with pytest.raises(ValueError, match=f"{cause}.*--drop 'extra'"):
        quick().fit(ANIMALS.assign(extra=cells))


@pytest.mark.filterwarnings("ignore:the header is line")
@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Birds of the farm,,\n,,\n" + CLEAN + ",,\n\n",
        "Report,2024,\n" + CLEAN,
        "Birds\n\n" + CLEAN.replace("\n", ",,\n\n"),
        CLEAN.replace(",", ", ").replace(", , ", ", N/A, "),
        CLEAN.replace("owl,1.5", '"owl","1.5"'),
    ],
)
def test_a_spreadsheets_file_reads_as_the_clean_one(text, tmp_path):
    expected = {"name": ["owl", "hen", "émeu"], "mass": [1.5, np.nan, -40.25], "eggs": [3, 12, 0]}
    pd.testing.assert_frame_equal(_read(tmp_path, text), pd.DataFrame(expected), check_dtype=False)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "a header and at least one row"),
        ("1,2\n3,4\n", "add a header"),
        ("owl,1.5\nhen,2\nowl,3\n", "add a header"),
        ("a,b\n" + "owl,2.5\n" * 9 + "Total,22.5\n", "line 11 holds the total of 'b'"),
        ("a,a\n1,2\n", "two columns are named 'a'"),
        (CLEAN + "kiwi,1,2,3\n", "line 5 has 4 cells"),
        (CLEAN + CLEAN, "line 5 repeats the header"),
        (CLEAN + '"kiwi,1,2\n', "quotes from line 5"),
        ("a;b\n1,500;2\n", "decimal mark or a thousands separator"),
        ("a\n" + "".join(f"{n}\n" for n in range(20)) + "7 kg\n", "line 22: '7 kg'"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(text, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        _read(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (",v\n0,1.5\n1,2.5\n", {"column 1": [0, 1], "v": [1.5, 2.5]}),
        ("land,2019\nPeru,1\nChad,2\n", {"land": ["Peru", "Chad"], "2019": [1, 2]}),
        ("region\nNA\nEU\nAPAC\n", {"region": ["NA", "EU", "APAC"]}),
    ],
)
def test_unusual_names_and_codes(text, expected, tmp_path):
    assert _read(tmp_path, text).to_dict("list") == expected


def test_text_among_a_few_numbers_is_pointed_out(tmp_path):
    with pytest.warns(UserWarning, match="line 5: '#DIV/0!'.*read as categories"):
        _read(tmp_path, "a\n1\n2\n1\n#DIV/0!\n")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named(encoding, tmp_path):
    with pytest.raises(ValueError, match="CSV UTF-8"):
        _read(tmp_path, CLEAN, encoding)


def test_text_is_written_as_text_and_read_back(tmp_path):
    frame = pd.DataFrame({"=name": ["=1+1", "-x", "'@y", "007"], "n": [-1, 2, 3, 4]})
    text = tables.as_text(frame)
    assert text.splitlines()[:3] == ["'=name,n", "'=1+1,-1", "'-x,2"]
    pd.testing.assert_frame_equal(_read(tmp_path, text), frame, check_dtype=False)
