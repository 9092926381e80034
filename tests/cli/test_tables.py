from pathlib import Path

import pandas as pd
import pytest

from tests.tables.orders import broken, orders

pytestmark = pytest.mark.usefixtures("no_pictures")
BRIEF = "-o run --likelihood-steps 10"


def test_train_says_how_it_read_the_file_and_samples_keep_its_rules(command, refused):
    orders().to_csv("orders.csv.gz", index=False)
    printed = " ".join(command(f"train orders.csv.gz {BRIEF}").out.split())
    assert "plan category with 3 values" in printed
    assert "low <= high" in printed
    command("sample run -n 200 -o new.csv --given PLAN=pro --given town=H")
    samples = pd.read_csv("new.csv", parse_dates=["start", "end"])
    assert broken(samples) == []
    assert {*samples.plan, *samples.town} == {"pro", "H"}
    refused("sample run -o other.csv --given pro", "COLUMN=VALUE")
    refused("sample run -o other.csv --given plan=pro --given plan=max", "twice")
    refused("sample run -o other.csv --given plan=free --given fee=5", "impossible")
    assert not Path("other.csv").exists()


def test_parquet_keeps_its_types(command):
    (frame := orders(100).astype({"town": "category", "low": "int8"})).to_parquet("in.parquet")
    command(f"train in.parquet {BRIEF}")
    command("sample run -n 20 -o out.parquet")
    assert [*map(str, pd.read_parquet("out.parquet").dtypes)] == [*map(str, frame.dtypes)]


def test_options_override_the_reading(command, refused):
    rows = "".join(f"Zürich,${n % 7}.50,{n % 3}\n" for n in range(40))
    Path("a.csv").write_bytes(rows.encode("cp1252"))
    refused(f"train a.csv {BRIEF}", "--encoding")
    options = "--encoding cp1252 --header 0"
    refused(f"train a.csv {BRIEF} {options} --labels", "--given COLUMN=VALUE")
    command(f"train a.csv {BRIEF} {options} --ignore-rule all")
    command("sample run -n 9 -o new.csv")
    samples = pd.read_csv("new.csv")
    assert set(samples["column 1"]) == {"Zürich"}
    assert samples["column 2"].str.fullmatch(r"\$\d\.50").all()


def test_all_problems_come_at_once_with_their_options(attempt, command):
    rows = "".join(f"{n}.5,0{1 + n % 9}/0{1 + n % 7}/2020\n" for n in range(40))
    Path("a.csv").write_text(f"mass,day\n{rows}heavy,01/01/2020\n")
    first, second = attempt(f"train a.csv {BRIEF}").exit.splitlines()
    assert "--kind 'mass=number'" in first
    assert "day=date:%d/%m/%Y" in second
    printed = command(
        f"train a.csv {BRIEF} --kind mass=number --kind day=date:%d/%m/%Y --rule mass>0"
    )
    assert "mass>0" in printed.out


def test_a_kind_settles_the_marks_for_training_and_for_scoring(command, refused):
    rows = "".join(f'"{50 + n % 9},{n % 4}00","{n % 3},3"\n' for n in range(40))
    Path("a.csv").write_text(f"salary,choices\n\n{rows}")
    refused(f"train a.csv {BRIEF}", "--kind 'salary=number:1,234.5'")
    command(f"train a.csv {BRIEF} --kind salary=number:1,234.5")
    command("sample run -n 50 -o new.csv")
    samples = pd.read_csv("new.csv", thousands=",", dtype={"choices": str})
    assert samples.salary.between(50_000, 58_300).all()
    assert set(samples.choices) <= {"0,3", "1,3", "2,3"}
    _, *scores = command("score run a.csv").out.splitlines()
    assert [int(row.split(",")[-1]) for row in scores] == [*range(3, 43)]
    assert (
        "nothing to resume"
        in command(f"train a.csv {BRIEF} --kind salary=number:1,234.5 --resume").out
    )
