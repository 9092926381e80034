"""Reading and writing CSV files."""

import csv

import numpy as np
import pandas as pd
import pytest

from genfast.tables.files import frames as tables
from genfast.tables.files.csv_values import for_training
from tests.support.models import quick

CLEAN = "name,mass,eggs\nowl,1.5,3\nhen,,12\némeu,-40.25,0\n"


def _file(tmp_path, text, encoding="utf-8"):
    (tmp_path / "table.csv").write_bytes(text.encode(encoding))
    return tmp_path / "table.csv"


def _read(tmp_path, text, **options):
    file = _file(tmp_path, text, options.get("encoding", "utf-8"))
    return for_training(tables.read(file, **options)).reset_index(drop=True)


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
        "# Birds, by mass, 2024\n# Counted; weighed\n" + CLEAN,
        "Birds\n\n" + CLEAN.replace("\n", ",,\n\n"),
        CLEAN.replace(",", ", ").replace(", , ", ", N/A, "),
        CLEAN.replace("owl,1.5", '"owl","1.5"'),
        CLEAN.replace("owl,1.5", ' "owl" , "1.5"'),
        CLEAN.replace("12\n", "12,,\n  \n,\n"),
        CLEAN.replace("eggs", "eggs,"),
        CLEAN.replace("\n", ",\n").replace("eggs,", "eggs"),
    ],
)
def test_a_spreadsheets_file_reads_as_the_clean_one(text, tmp_path):
    expected = {"name": ["owl", "hen", "émeu"], "mass": [1.5, np.nan, -40.25], "eggs": [3, 12, 0]}
    pd.testing.assert_frame_equal(_read(tmp_path, text), pd.DataFrame(expected), check_dtype=False)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "a header and at least one row"),
        ("a,b\n" + "owl,2.5\n" * 9 + "Total,22.5\n", "line 11 holds the total of 'b'"),
        ("a,a\n1,2\n", "two columns are named 'a'"),
        (CLEAN + "kiwi,1,2,3\n", "line 5 has 4 cells"),
        (CLEAN + "kiwi,1\n", "line 5 has 2 cells"),
        ("a,b\n1,x,2\n2,y,3\n3,z,4\n", "line 2 has 3 cells"),
        (CLEAN + '"kiwi,1,2\nemu,3,4\n"moa",5,6\n', "quotes from line 5"),
        (CLEAN + CLEAN, "line 5 repeats the header"),
        (CLEAN + '"kiwi,1,2\n', "quotes from line 5"),
        ("a;b\n1,500;2\n", "decimal mark or a thousands separator"),
        ("a;b\n1,5;1.500\n2,5;2\n", "'b' holds '1.500' in row 2"),
        ("a;b\n1,5;?\n2,5;1,500\n", "'b' holds '1,500' in row 3"),
        ("name,mass,span\n,kg,cm\nowl,1.5,90\nhen,2,60\n", "line 2 looks like units"),
        ("name,mass,span\n,-,-\nowl,1.5,90\nhen,2,60\n", "line 2 looks like units"),
        ("name,mass\n,(kg)\nowl,1.5\nhen,2\n", "line 2 looks like units"),
        ("name  mass\nowl   1.5\nhen   2\n", "--separator space"),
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
        ("name,1,2,3\nx,4,0,7\n", {"name": ["x"], "1": [4], "2": [0], "3": [7]}),
        ("zip,n\n01234,+5\n20095,−6\n", {"zip": ["01234", "20095"], "n": [5, -6]}),
        ("key\n12345678901234567891\n", {"key": ["12345678901234567891"]}),
        ("a;b\n1,500;0,500\n", {"a": [1.5], "b": [0.5]}),
        ("region\nNA\nEU\nAPAC\n", {"region": ["NA", "EU", "APAC"]}),
    ],
)
def test_unusual_names_and_codes(text, expected, tmp_path):
    assert _read(tmp_path, text).to_dict("list") == expected


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "cells",
    [["$0.50", "1,200.50"], ["12%", "7%"], ["1,500", "2"], ["unknown", *map(str, range(20)), "?"]],
)
def test_what_is_not_plain_numbers_stays_text(cells, tmp_path):
    table = _read(tmp_path, "a,b\n" + "".join(f'"{cell}",x\n' for cell in cells))
    assert table.a.tolist() == cells
    assert table.a.dtype == pd.Series(cells).dtype


def test_whole_numbers_keep_their_type_beside_gaps(tmp_path):
    table = _read(tmp_path, "a,b,c,d\n1,9007199254740993,1e3,\n2,NA,2,\n")
    assert table.dtypes.astype(str).tolist() == ["int64", "Int64", "float64", "float64"]
    assert table.b[0] == 9007199254740993


@pytest.mark.parametrize(
    "text",
    [
        "I,0.4\nF,0.5\nM,0.3\nF,0.2\n",
        "1,2\n3,4\n",
        "Ann,7\nBob,6.5\n",
        "Peru,2019\nChad,2020\n",
        "I,red\nF,blue\nM,red\n",
        "2024-01-05,Ann\n2024-02-11,Bob\n",
        "2019,2020,2021\n0.5,0.25,1.5\n",
        "Ann Lee,Oslo\nBo Chen,Rome\nCy Young,Lima\n",
        "Ann,Oslo\n" + "".join(f"{a}{b},Rome\n" for a in "BCDEFGH" for b in "aeiouy"),
        "ann@a.org,Oslo\nbo@b.org,Rome\n",
        "Ann,2019\nBob,3500\nCy,1800\n",
        "Ann,1,2,3\nBob,4,0,7\n",
        "10,20,30\n14,3,22\n",
        "Ann,unknown\nBob,31\nCy,45\n",
        "Ann,tbd,2024-01-05\nBob,31,2024-02-11\n",
        "Ann,7\n" + "Bob,6.5\n" * 30,
    ],
)
def test_the_user_says_whether_a_line_like_data_is_the_header(text, tmp_path):
    with pytest.raises(ValueError, match=r"line 1 looks like data.*--header 0.*--header 1"):
        _read(tmp_path, text)
    bare, named = _read(tmp_path, text, header=0), _read(tmp_path, text, header=1)
    assert (bare.columns[1], len(bare)) == ("column 2", text.count("\n"))
    assert (",".join(named.columns), len(named)) == (text.split("\n")[0], len(bare) - 1)


@pytest.mark.parametrize(
    "text",
    [
        "Name,Town\nAnn,Oslo\nBo,Rome\n",
        "pupil,town\nAnn,Oslo\nBo,Rome\n",
        "Q1,Q2\nYes,No\nNo,No\n",
        "Pupil,Mail\nAnn,ann@a.org\n",
        "cap,odor\nx,p\nb,a\n",
        "pet,mood\n" + "cat,calm\ndog,wild\n" * 15,
        "Country,2019,2020,2021\nPeru,2011,1950,2040\n",
        "0,1,2\n" + "0.5,0.25,1.5\n" * 30,
    ],
)
def test_a_header_needs_no_option_if_it_is_unlike_the_rows(text, tmp_path):
    assert ",".join(_read(tmp_path, text).columns) == text.split("\n")[0]


def test_a_known_name_shows_the_header(tmp_path):
    assert list(_read(tmp_path, "Pupil,Town\nAnn,Oslo\n", known=["town"])) == ["Pupil", "Town"]


def test_a_short_first_row_is_not_left_out(tmp_path):
    with pytest.raises(ValueError, match="line 2 has 3 cells, but line 1 has 2"):
        _read(tmp_path, "1,2\n3,4,5\n6,7,8\n", header=0)
    assert _read(tmp_path, "1\n2\n3,\n", header=0)["column 1"].tolist() == [1, 2, 3]


def test_rows_are_indexed_by_their_lines(tmp_path):
    file = _file(tmp_path, '"Odd" title\n\na,b\nx,1\n\n"y\nz",2\n' + "w,3\n" * 40_000)
    assert tables.read(file, header=3).index.tolist() == [4, *range(7, 40_008)]
    uneven = tables.read(_file(tmp_path, 'a,b\nx,1\n \n"y\nz",2,,\nw,3\nv,4\n'))
    assert uneven.a.to_dict() == {2: "x", 5: "y\nz", 6: "w", 7: "v"}


def test_a_named_separator(tmp_path):
    spaced = _read(
        tmp_path, ' 18.0   8\t"ford torino" \n  9.5  12\tvw\n', separator="space", header=0
    )
    assert spaced.to_numpy().tolist() == [[18.0, 8, "ford torino"], [9.5, 12, "vw"]]
    assert _read(tmp_path, "a:b\nx,y:1\n", separator=":").to_dict("list") == {
        "a": ["x,y"],
        "b": [1],
    }


@pytest.mark.parametrize("option", [{"encoding": "klingon"}, {"header": -1}, {"separator": "ab"}])
def test_a_wrong_option_is_named(option, tmp_path):
    with pytest.raises(ValueError, match=f"--{next(iter(option))} "):
        tables.read(_file(tmp_path, CLEAN), **option)


def test_all_problems_are_reported_at_once(tmp_path):
    text = 'a;b;b;c\nx;1;2;1,500\n"y"z;1;2;3\n' + "x;1;2;3\n" * 300 + "x;1;2;3;4\n" * 1000
    with pytest.raises(ValueError, match=r"table\.csv") as caught:
        tables.read(_file(tmp_path, text), drop=["d"])
    message = str(caught.value)
    causes = "quotes from line 3", "line 304 has 5", "1,000 rows", "named 'b'", "'d'"
    assert [cause for cause in causes if cause not in message] == []
    assert len(message.splitlines()) == 9


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_must_be_named(encoding, tmp_path):
    with pytest.raises(ValueError, match="--encoding"):
        tables.read(_file(tmp_path, CLEAN, encoding))
    assert _read(tmp_path, CLEAN, encoding=encoding).name[2] == "émeu"


AMOUNTS = ["-$0.50", "-12%", "-1,200.50", "+3.5", "-5 €", "-R$ 5,00", "-1e-05", "-12 kg"]
DURATIONS = ["-01:30:00", "-1 days +23:00:00", "-1 day, 23:00:00", "-1h 30m", "-P1DT2H"]
FORMULAS = ["-1+1", "-A1", "-$A$1", "-R$5", "-P1", "+1+cmd|' /C calc'!A0", "-1*SUM(1)", "-", "'-5"]


@pytest.mark.parametrize("text", AMOUNTS + DURATIONS + FORMULAS)
def test_only_what_could_be_a_formula_is_escaped(text, tmp_path):
    written = "".join(tables.lines(pd.DataFrame({"a": [text, "x"]})))
    assert list(csv.reader(written.splitlines()))[1] == ["'" * (text in FORMULAS) + text]
    assert _read(tmp_path, written, header=1).a[0] == text


def test_an_escaped_amount_loses_its_apostrophe(tmp_path):
    assert _read(tmp_path, "a,b\n'-$0.50,'-5\n").to_numpy().tolist() == [["-$0.50", -5]]


def test_text_is_written_as_text_and_read_back(tmp_path):
    frame = pd.DataFrame({"=name": ["=1+1", "-x", "'@y", "007"], "n": [-1, 2, 3, 4]})
    text = "".join(tables.lines(frame))
    assert text.splitlines()[:3] == ["'=name,n", "'=1+1,-1", "'-x,2"]
    pd.testing.assert_frame_equal(_read(tmp_path, text), frame, check_dtype=False)


def test_a_first_row_with_gaps(tmp_path):
    frame = _read(tmp_path, "age,city\n,Rome\n31,Oslo\n45,Rome\n31,Rome\n45,Oslo\n")
    samples = quick().fit(frame).sample(99, seed=0)
    assert set(samples.age.dropna()) == {31, 45}


def test_quoted_separators_do_not_widen_the_rows(tmp_path):
    note = "word, " * 500 + '5" nail\nand more'
    table = _read(tmp_path, CLEAN.replace("hen", '"' + note.replace('"', '""') + '"'))
    assert (table.name[1], table.shape) == (note, (3, 3))


ODD = ["a\r=1+1", "a\r\nb", "a\n\n@b", '"a', 'a","b', "a;b;c", "a\tb|c", "a\u2028b", "a;b\nc;d"]
ESCAPED = [" =1", "\n+1", "\xa0'@x", "＝1", "\rx", " '\rx", " '\r", " ", "\t", "' "]


@pytest.mark.parametrize(("suffix", "separator"), [("csv", ","), ("tsv", "\t")])
@pytest.mark.parametrize("text", ODD + ESCAPED, ids=ascii)
def test_any_text_reads_back_in_any_reader(text, suffix, separator, tmp_path):
    written, file = "'" * (text in ESCAPED) + text, tmp_path / f"table.{suffix}"
    for more in {}, {"n": ["x", "y", "z"]}:
        frame = pd.DataFrame(more | {f"{text}name": [text] * 3})
        tables.write(file, frame, {})
        with file.open(newline="", encoding="utf-8") as opened:
            header, *rows = csv.reader(opened, delimiter=separator)
        assert [row[-1] for row in rows] == [written] * 3
        assert pd.read_csv(file, sep=separator).to_dict("list")[header[-1]] == [written] * 3
        found = tables.read(file, known=[f"{text}name"])
        assert found.to_numpy().tolist() == frame.to_numpy().tolist()
        assert found.columns[-1].strip() == frame.columns[-1].strip()


def test_line_breaks_in_cells_follow_the_files_own(tmp_path):
    for ending in "\r\n", "\r":
        assert _read(tmp_path, 'a,b\n"x\ny",1\n'.replace("\n", ending)).a[0] == "x\ny"
