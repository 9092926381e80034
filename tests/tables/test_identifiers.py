import json
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from genfast.tables.schema import RowNumberWarning, Schema, identifiers_in
from tests.support.models import quick

pytestmark = pytest.mark.filterwarnings("error")
RNG = np.random.default_rng(0)
ACCOUNTS = np.repeat(RNG.integers(10**8, 10**9, 100), 3)


def listed(text):
    return [value.strip() for value in text.split(";")]


def joined(form, firsts, lasts, count=60):
    """Different values, each of one part from either list."""
    pairs = RNG.choice(len(firsts) * len(lasts), count, replace=False)
    return [form.format(firsts[n // len(lasts)], lasts[n % len(lasts)]) for n in pairs]


def numbers(digits, count=60):
    return (10 ** (digits - 1) + RNG.choice(9 * 10 ** (digits - 1), count, replace=False)).tolist()


FIRST = listed("Anna; Boris; Chidi; Dagny; Emma; Farid; Greta; Hugo; Imani; Jonas; Keiko; Liam")
LAST = listed("Smith; Okonkwo; Lindqvist; Garcia; Petrenko; Tanaka; Moreau; Achterberg; Singh")
# No list of names has these.
ODD = joined(
    "{}{}", listed("Zor; Quil; Vax; Thren; Oss; Bryl; Kef"), listed("van; let; ix; a; um"), 35
)
FULL = joined("{} {}", FIRST, LAST)
NOTES = joined(
    "{} {}",
    listed("Reports chest pain; Has a mild fever; Denies any nausea; Fell at home; Sleeps badly"),
    [f"for {days} days" for days in range(2, 12)],
    50,
)
PERSONAL = {
    "full names": FULL,
    "three people": FULL[:3],
    "upper case": [name.upper() for name in FULL],
    "lower case": [name.lower() for name in FULL],
    "last, first": joined("{}, {}", LAST, FIRST),
    "initials": joined("{0[0]}. {1}", FIRST, LAST),
    "first names": FIRST,
    "surnames": LAST,
    "unknown names": joined("{} {}", ODD, ODD),
    "a few unknown names": joined("{} {}", ODD, ODD, 6),
    "unknown surnames": ODD,
    "accents": listed("José Núñez; Zoë Müller; Søren Ångström; Łukasz Żak"),
    "Cyrillic": joined("{} {}", listed("Глеб; Фёдор; Олег"), listed("Зуев; Орлов; Лосев"), 8),
    "Chinese": listed("王伟; 李娜; 张秀英; 刘洋; 欧阳修; 陈静"),
    "Arabic": joined("{} {}", listed("سمير; ليلى; خالد"), listed("منصور; حداد; ناصر"), 8),
    "user names": [name.lower() for name in joined("{0[0]}{1}", FIRST, LAST, 12)],
    "dotted user names": [name.lower() for name in joined("{}.{}", FIRST, LAST, 8)],
    "unknown user names": [name.lower() for name in joined("{}.{}", ODD, ODD, 8)],
    "a few handles": [f"{name.lower()}{n}" for n, name in enumerate(ODD[:8], 70)],
    "a few hashes": listed("7f3a9c2e; b81d04fa; 0c9e77d1; e4e19a0b"),
    "handles": [f"{name.lower()}{n}" for n, name in enumerate(ODD)],
    "notes": NOTES,
    "a few notes": [f"{note}. See again soon." for note in NOTES[:4]],
    "Japanese notes": [f"患者は{n}日前から頭痛と発熱を訴えている。" for n in range(2, 9)],
    "e-mail addresses": [f"{name}@firm.org" for name in ODD[:4]],
    "one e-mail address": ["zorvan@firm.org"],
    "e-mail among labels": [*listed("post; phone; in person; fax; web; app"), "quil@firm.org"],
    "a name among labels": [*listed("reception; night desk; kiosk; web; app"), "Anna Smith"],
    "telephones": [f"({n // 10**7}) {n // 10**4 % 1000:03}-{n % 10**4:04}" for n in numbers(10, 3)],
    "telephones with a plus": [f"+49{n}" for n in numbers(9, 4)],
    "telephones with a zero": [f"07700 {n}" for n in numbers(6, 4)],
    "addresses": listed("12 Elm Street; 407 Oak Ave; 9 Mill Lane"),
    "other addresses": [f"Lindenallee {n}, 10115 Berlin" for n in range(30)],
    "URLs": [f"https://site.net/{name}" for name in ODD[:3]],
    "IP addresses": listed("192.168.4.17; 10.0.0.5; 83.20.114.9"),
    "UUIDs": [str(uuid.UUID(bytes=RNG.bytes(16))) for _ in range(3)],
    "plates": [f"{'BKM'[n % 3]}-{'XTR'[n % 3]}A {n}" for n in numbers(4, 12)],
    "British plates": joined(
        "{} {}", listed("AB12; KT68; LM19; YX07"), listed("CDE; ZRP; HHW; UBN; QAF; TTO"), 24
    ),
    "staff codes": [f"E{n}" for n in numbers(3, 30)],
    "numbered users": [f"user_{n}" for n in range(10, 22)],
    "a few staff codes": [f"EMP-{n}" for n in range(1040, 1044)],
    "padded staff numbers": [f"{n:06}" for n in numbers(4, 30)],
    "eight digits": numbers(8),
    "four of eight digits": numbers(8, 4),
    "ten digits like Unix times": [10**9 + n for n in numbers(8)],
    "six digits": numbers(6),
    "four digits": numbers(4),
    "consecutive staff numbers": [*range(48_201, 48_261)],
}
ORDINARY = {
    "countries": listed(
        "France; Peru; Jordan; Chad; Georgia; Japan; New Zealand; Mali; Kenya; Fiji; Oman; Togo; "
        "Spain; Costa Rica; Chile; Malta; India; Sri Lanka; Benin; Italy; Nepal; Tonga; Canada"
    ),
    "zones": joined("{} {}", ODD, listed("Park; Hill North; Village; Heights; Yard"), 100),
    "cities": listed("Austin; Charlotte; Boston; Denver; Madison; Orlando; Dallas; Florence"),
    "states": joined("{}{}", "ACMNOW", "ADEIKLTVY", 50),
    "months": listed("April; May; June; July; August"),
    "colours": listed("Brown; White; Black; Green; Rose; Amber"),
    "jobs": joined("{} {}", listed("Data; Field; Tax"), listed("Analyst; Clerk; Manager"), 9),
    "answers": listed("Strongly agree; Agree; Neither agree nor disagree; Strongly disagree"),
    "schooling": listed("Some college but no degree; High school or less; Bachelor's degree"),
    "titled labels": listed(
        "Computer Science; Civil Engineering; Fine Arts; Applied Physics; Modern History"
    ),
    "weather": listed("Light Rain; Heavy Rain; Partly Cloudy; Dense Fog; Snow Showers"),
    "species": listed("Adelie; Gentoo; Chinstrap"),
    "bands": [f"{low}-{low + 9999}" for low in range(10_000, 90_000, 10_000)],
    "bands of money": [f"${low:,} to ${low + 24_999:,}" for low in range(0, 200_000, 25_000)],
    "seasons": [f"{year}-{year + 1}" for year in range(1990, 2020)],
    "diagnoses": [f"{'EIJK'[n % 4]}{n // 10}.{n % 10}" for n in numbers(3)],
    "versions": [f"1.{minor}.{patch}" for minor in range(8) for patch in range(4)],
    "numbered labels": [f"zone {n}" for n in range(200)],
    "quarters": [f"Q{quarter} {year}" for quarter in range(1, 5) for year in range(2015, 2024)],
    "numbered levels": [f"lvl{n}" for n in range(40)],
    "years": [*range(1950, 2020)],
    "months as numbers": [100 * year + month for year in (2019, 2020) for month in range(1, 13)],
    "a few days as numbers": [20190323, 20190401, 20191224],
    "prices": [100 * n + 99 for n in range(10, 70)],
    "round amounts": [1000 * n for n in numbers(4)],
    "small counts": [*range(60)],
    "powers of two": [2**20, 2**21, 2**22, 2**23],
}


def fitted(values, kind=None, name="x"):
    schema, cells = Schema.of(pd.DataFrame({name: values}), kind and {name: kind})
    return schema.columns[0], cells[:, 0]


def decoded(column, cells):
    return column.decode(np.asarray(cells, float), np.random.default_rng(0))


def repeated(values, rows=600):
    return pd.Series(values).sample(rows, replace=True, random_state=0, ignore_index=True)


def assert_none_is_kept(values, table):
    with pytest.warns(UserWarning, match="free text in 'col3'.*--kind 'col3=c"):
        schema, cells = Schema.of(table)
    samples = schema.to_pandas(cells, np.random.default_rng(0))["col3"]
    assert set(samples.dropna()).isdisjoint(values)
    saved = json.dumps(schema.describe(), ensure_ascii=False)
    assert not [value for value in values if str(value) in saved]


@pytest.mark.parametrize("rows", [150, 6000])
@pytest.mark.parametrize("what", PERSONAL)
def test_what_may_identify_someone_is_replaced_whatever_its_name(what, rows):
    assert_none_is_kept(PERSONAL[what], pd.DataFrame({"col3": repeated(PERSONAL[what], rows)}))


@pytest.mark.parametrize("what", ORDINARY)
def test_ordinary_values_are_kept_whatever_their_name(what):
    assert not fitted(repeated(ORDINARY[what], 2000), name="col3")[0].is_invented


@pytest.mark.parametrize("what", ["full names", "e-mail addresses", "eight digits"])
@pytest.mark.parametrize("dtype", ["empty cells", "category", "arrow", "polars"])
def test_no_dtype_hides_an_identifier_or_stores_it(what, dtype):
    column = repeated(PERSONAL[what]).mask(np.arange(600) % 7 == 0)
    table = pd.DataFrame({"col3": column if dtype == "empty cells" else column.astype("category")})
    table = pa.table(table) if dtype in ("arrow", "polars") else table
    table = pytest.importorskip("polars").from_arrow(table) if dtype == "polars" else table
    assert_none_is_kept(PERSONAL[what], table)


def test_people_who_were_filtered_out_are_not_stored_with_the_dtype():
    column, _ = fitted(pd.Categorical(["kiosk", "web"] * 9, ["web", *FULL, "kiosk"]))
    assert column.storage.categories == ["web", "kiosk"]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("visitor", ODD[:2]),
        ("Nachname", ODD[:3]),
        ("nombre_cliente", [name.lower() for name in ODD[:6]]),
        ("姓名", listed("欧阳修; 司马光")),
        ("surname", listed("Brown; White; Green; Smith")),
        ("player", listed("Irving; Frye")),
        ("address_line_1", ODD),
        ("createdBy", [name.lower() for name in ODD[:6]]),
        ("employee_number", [*range(1, 61)]),
        ("Personalnummer", [101, 205, 340]),
        ("patient_id", [f"P{n}" for n in range(8)]),
        ("comment", listed("left a message; wants a refund; very rude caller")),
        ("category", FULL),
        ("diagnosis", NOTES),
        ("treatment_notes", listed("left a message; wants a refund; very rude caller")),
        ("CustomerID", joined("{} {}", ODD, ODD, 4)),
        ("ref", listed("7f3a9c2e; b81d04fa; 0c9e77d1")),
        ("EmpNo", [*range(1, 13)]),
        ("created_by_user", [*range(60)]),
        ("employee_id_old", [101, 205, 340]),
        ("patient_name_full", ODD[:3]),
        ("社員番号", [101, 205, 340]),
    ],
)
def test_a_columns_name_settles_what_its_values_leave_open(name, values):
    assert identifiers_in(pd.DataFrame({name: repeated(values)})) == [name]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("breed", ODD),
        ("product_name", joined("{} {}", ODD, ODD)),
        ("brand", ["Calvin Klein", "Ralph Lauren", *ODD[:5]]),
        ("zip", [f"{n:05}" for n in range(0, 9000, 30)]),
        ("zip", numbers(5)),
        ("diagnosis", joined("Acute {} of {}", ODD, ODD)),
        ("displacement", [998, 1197, 1248, 1498, 1582, 1798, 1968, 1995, 2143, 2179, 2494, 2993]),
        ("customer", ["New", "Returning"]),
        ("customer_type", ODD[:6]),
        ("phone", ["yes", "no"]),
        ("driver", [*"ABCDEFG"]),
        ("calls_per_agent", [*range(60)]),
        ("number_of_employees", [*range(60)]),
        ("age_of_driver", [*range(18, 80)]),
        ("days_since_contact", [*range(60)]),
        ("Street", ["Pave", "Grvl"]),
        ("member", ["Bronze", "Silver", "Gold", "Platinum"]),
        ("has_email", [0, 1]),
        ("key", [*range(12)]),
        ("store_id", [*range(101, 111)]),
        ("salary", numbers(5)),
    ],
)
def test_a_columns_name_can_show_that_it_is_data(name, values):
    assert not fitted(repeated(values, 2000), name=name)[0].is_invented


def test_what_pairs_up_with_a_person_identifies_them_too():
    people = pd.DataFrame(
        {
            "a": FULL,
            "b": RNG.permutation(60) + 1,
            "c": joined("{}{}", "ABCDEFGHIJ", "KLMNOPQRST"),
            "d": RNG.integers(20, 65, 60),
            "e": RNG.choice(ODD[:8], 60),
            "salary": numbers(5),
        }
    )
    visits = people.sample(600, replace=True, random_state=0)
    assert identifiers_in(visits) == ["a", "b", "c"]
    assert identifiers_in(visits.drop(columns="a")) == []


def test_a_named_kind_is_kept():
    assert fitted(FULL * 5, "category")[0].values == sorted(FULL)
    assert fitted(ACCOUNTS, "count")[0].kind == "count"


def test_made_up_values_give_nothing_away():
    column, _ = fitted(["zorvan.quillet1", "zorvan.quillet2"] * 5, "identifier")
    assert "zor" not in json.dumps(column.describe())
    hashes = RNG.integers(7 * 10**18, 8 * 10**18, 50)
    assert fitted(hashes, "identifier")[0].integers.size % 10**17 == 0
    column, _ = fitted(pd.arrays.SparseArray(FULL, fill_value=FULL[0]), "text")
    assert FULL[0] not in json.dumps(column.describe())


def test_neither_samples_nor_files_hold_a_visitor(tmp_path):
    people = {"visitor": FULL, "employee_number": numbers(6), "ref": numbers(8)}
    visits = pd.DataFrame(people).sample(600, replace=True, random_state=0, ignore_index=True)
    visits = visits.assign(note=repeated(NOTES), contact=repeated(PERSONAL["e-mail addresses"]))
    frame = visits.assign(minutes=RNG.integers(5, 90, 600), room=repeated(["hall", "lab"]))
    with pytest.warns(UserWarning, match="'visitor', 'employee_number', 'ref', 'note', 'contact'"):
        model = quick().fit(frame, checkpoint=tmp_path / "checkpoint.safetensors")
    model.save(tmp_path)
    samples = model.sample(2000, seed=0)
    written = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    for name, values in visits.items():
        assert set(samples[name]).isdisjoint(values)
        assert not any(f"{value}".encode() in written for value in set(values))
    assert set(samples["room"]) == {"hall", "lab"}


@pytest.mark.parametrize(
    ("variants", "kept"),
    [
        (["Dinner", "DINNER", "dinner ", "Lunch"], ["Dinner", "Lunch"]),
        (["new york NY", "New  York ny"], ["new york NY"]),
        (["No", "NO", "Yes", "yes"], ["No", "Yes"]),
        (["PhD", "PHD", "Zürich", "ZU\u0308RICH"], ["PhD", "Zürich"]),
        (["A", " A", "B"], ["A", "B"]),
        (["Watt", "a", "A", "WATT"], ["A", "Watt", "a"]),
        (["NY", "ny", "CA"], ["CA", "NY"]),
        (["mW", "MW", "Mbps", "MBps"], ["MBps", "MW", "Mbps", "mW"]),
    ],
)
def test_spellings_are_one_category_unless_they_are_codes(variants, kept):
    values = np.repeat(variants, [120, 5, 4, 3][: len(variants)])
    column, cells = fitted(values)
    assert column.values == kept
    assert set(cells) == set(range(len(kept)))


@pytest.mark.parametrize(
    ("name", "values", "pattern"),
    [
        ("x", ACCOUNTS, r"\d{10}"),
        ("x", ACCOUNTS.astype(str), r"[1-9]\d{8}"),
        ("x", pd.Categorical(ACCOUNTS), r"\d{10}"),
        ("x", RNG.integers(2**64, size=99, dtype="u8"), r"\d+"),
        ("customerID", RNG.choice(5000, 99, replace=False) + 10_000.0, r"\d{5}\.0"),
        ("x", [f"C-{i:05}" for i in range(100, 400)], r"C-\d{5}"),
        ("x", pd.Categorical([f"C-{i:05}" for i in range(100, 400)]), r"C-\d{5}"),
        ("x", [uuid.UUID(bytes=RNG.bytes(16)) for _ in range(50)], r"[0-9a-f-]{36}"),
        ("x", [f"ann{i}@mail.org" for i in range(30)] * 4, r"user\d+@example.com"),
        ("name", ["Ann Lee", "Bo Chen", "Cy Young", "Di Ross", "Ed Wood"], r"name \d+"),
        (
            "x",
            pd.array([f"x {i} was seen here" for i in range(99)], pd.ArrowDtype(pa.string())),
            "x .*",
        ),
    ],
)
def test_keys_and_free_text_are_made_up(name, values, pattern):
    with pytest.warns(UserWarning, match=f"free text in '{name}'.*made-up"):
        column, cells = fitted(values, name=name)
    real, made = pd.Series(values), decoded(column, [0] * 3000)
    assert not cells.any()
    assert str(made.dtype) == str(real.dtype)
    assert set(made).isdisjoint(real)
    assert made.astype(str).str.fullmatch(pattern).all()
    assert made.nunique() == round(3000 * real.nunique() / len(real))
    saved = json.dumps(column.describe())
    assert not any(str(value) in saved for value in real)
    assert decoded(column, [np.nan, 0]).isna().tolist() == [True, False]
    assert decoded(column, []).empty


def test_made_up_keys_outgrow_a_full_pattern_or_dtype():
    codes = [a + b for a in "0123456789" for b in "0123456789"]
    for real in codes, np.arange(256, dtype="u1"):
        made = decoded(fitted(real, "identifier")[0], [0] * 5000)
        assert made.is_unique
        assert set(made).isdisjoint(real)


def test_row_numbers_have_their_own_warning():
    with pytest.warns(RowNumberWarning, match="'x' numbers its rows.*--kind 'x=count'"):
        column, _ = fitted(range(1, 301))
    assert decoded(column, [0] * 3).tolist() == [400, 401, 402]
    assert fitted(range(1, 301), "count")[0].kind == "count"


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("x", RNG.lognormal(12, 0.6, 500).astype(int)),
        ("x", np.repeat(RNG.lognormal(16, 2, 100).astype(int), 3)),
        ("x", np.repeat(RNG.integers(1000, 9999, 100) * 1000, 3)),
        ("x", 1_600_000_000 + np.arange(300)),
        ("x", np.arange(1950, 2020)),
        ("population", ACCOUNTS),
    ],
)
def test_measurements_are_not_keys(name, values):
    assert fitted(values, name=name)[0].kind == "count"


def test_long_numbers_that_never_repeat_are_keys_unless_they_thin_out():
    assert identifiers_in(pd.DataFrame({"x": ACCOUNTS[::3], "y": numbers(7, 100)})) == ["x", "y"]
    assert fitted(RNG.normal(5e6, 5e5, 300).astype(int))[0].kind == "count"
