"""Reading and writing CSV files."""

import csv

import numpy as np
import pandas as pd
import pytest

from genfast.io import tables
from tests.support.models import quick

CLEAN = "name,mass,eggs\nowl,1.5,3\nhen,,12\némeu,-40.25,0\n"


def _read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "table.csv").write_bytes(text.encode(encoding))
    return tables.read(tmp_path / "table.csv").reset_index(drop=True)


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
    text = "".join(tables.lines(frame))
    assert text.splitlines()[:3] == ["'=name,n", "'=1+1,-1", "'-x,2"]
    pd.testing.assert_frame_equal(_read(tmp_path, text), frame, check_dtype=False)


def test_a_first_row_with_gaps(tmp_path):
    samples = quick().fit(_read(tmp_path, "age,city\n,Rome\n31,Oslo\n45,Rome\n")).sample(99, seed=0)
    assert set(samples.age.dropna()) == {31, 45}


def test_quoted_separators_do_not_widen_the_rows(tmp_path, monkeypatch):
    widths, read_csv = [], pd.read_csv

    def watched(*args, **options):
        widths.append(len(options["names"]))
        return read_csv(*args, **options)

    monkeypatch.setattr(pd, "read_csv", watched)
    note = "word, " * 500 + '5" nail\nand more'
    table = _read(tmp_path, CLEAN.replace("hen", '"' + note.replace('"', '""') + '"'))
    assert (table.name[1], widths[-1]) == (note, 3)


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
        found = tables.read(file)
        assert found.to_numpy().tolist() == frame.to_numpy().tolist()
        assert found.columns[-1].strip() == frame.columns[-1].strip()


def test_line_breaks_in_cells_follow_the_files_own(tmp_path):
    for ending in "\r\n", "\r":
        assert _read(tmp_path, 'a,b\n"x\ny",1\n'.replace("\n", ending)).a[0] == "x\ny"
