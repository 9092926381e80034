import gzip
import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread

import genfast
from genfast.backends import BACKENDS
from genfast.cli import plots
from tests.support.data import ANIMALS, DATA, IDX, IMAGES, write_folder


def test_train_sample_score(command, tmp_path):
    trained = command("train data.npy -o run --seed 3 --nu 0.1")
    assert "back end cpu (" in trained.out
    assert "100%" in trained.err
    assert [line.split()[0] for line in trained.out.splitlines()] == ["Trained", "Outside", "Wrote"]
    model, run = genfast.load("run"), tmp_path / "run"
    assert json.loads((run / "settings.json").read_text())["settings"] == model.settings
    assert json.loads((run / "settings.json").read_text())["diagnostics"] == model.diagnostics
    assert (model.seed, model.nu) == (3, 0.1)
    assert len((run / "losses.csv").read_text().splitlines()) == 1 + 5 + 60 + 30
    assert imread(run / "losses.png").std() > 0

    for name in "new.npy", "NEW.NPZ":
        command(f"sample run -n 7 -o {name} --seed 1 --device cpu")
    assert np.array_equal(np.load("new.npy"), model.sample(7, seed=1))
    assert np.array_equal(np.load("NEW.NPZ")["samples"], np.load("new.npy"))

    printed = command("score run data.npy --device cpu").out
    table = np.genfromtxt(io.StringIO(printed), delimiter=",", names=True)
    assert np.array_equal(np.float32(table["score"]), model.score(DATA))
    assert table["outside"].sum() == 30


def test_only_the_losses_with_steps_get_a_panel():
    history = {"ball_loss": np.ones(3), "matching": np.empty(0), "hinge": np.full(3, np.nan)}
    assert [axes.get_title()[:4] for axes in plots.losses(history).axes] == ["Ball"]
    assert plots.losses({"matching": np.empty(0)}).axes == []


@pytest.mark.parametrize(
    "shape", [(), (2,), (3,), (64,), (5, 6), (4, 4, 3), (3, 5, 5), (2, 2)], ids=str
)
def test_a_picture_for_rows_of_any_shape(command, shape):
    np.save("rows.npy", np.random.default_rng(0).integers(256, size=(12, *shape), dtype=np.uint8))
    command("train rows.npy -o run")
    assert imread("run/samples.png").std() > 0


@pytest.mark.parametrize("rows", [IMAGES, DATA], ids=["images", "points"])
def test_the_picture_has_real_examples_only_on_request(rows, command, monkeypatch):
    def holds_real(option):
        figures = []
        monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
        command(f"train rows.npy -o run --overwrite --autoencoder-steps 2 {option}")
        first = figures[-1].axes[0]
        if first.images:
            drawn = first.images[0].get_array()[1:13, 1:15]
        else:
            drawn = first.collections[0].get_offsets()[0]
        return len(figures[-1].axes), any(np.allclose(drawn, row) for row in rows)

    np.save("rows.npy", rows)
    panels = 2 if rows is IMAGES else 1
    assert holds_real("") == (panels, False)
    assert holds_real("--show-real") == (2 * panels, True)


def test_files_saved_in_other_ways_give_the_same_scores(command):
    command("train data.npy -o run")
    shutil.copy("data.npy", "DATA.NPY")
    np.save("columns.npy", np.asfortranarray(DATA))
    np.save("big_endian.npy", DATA.astype(">f8"))
    np.savez_compressed("one.npz", DATA)
    np.savez("two.npz", labels=np.arange(3), X=DATA)
    names = (
        "data.npy",
        "DATA.NPY",
        "columns.npy",
        "big_endian.npy",
        "one.npz",
        "two.npz --key X",
        "two.npz",
    )
    (printed,) = {command(f"score run {name}").out for name in names}
    assert len(printed.splitlines()) == 1 + len(DATA)


def test_images_in_and_out(command, refused, tmp_path):
    write_folder(tmp_path / "photos")
    command("train photos -o run --autoencoder-steps 5")
    for output in "new.npy", "grid.png", "singles":
        command(f"sample run -n 12 -o {output} --seed 1")
    samples = np.load("new.npy")
    assert np.array_equal(255 * imread("singles/sample-11.png"), samples[11])
    assert np.array_equal(255 * imread("grid.png")[1:13, 17:31], samples[1])
    refused("sample run -o singles", "--overwrite")
    refused("sample run -o new.csv", "write them to a .npy file")
    scores = pd.read_csv(io.StringIO(command("score run photos --device cpu").out))
    assert np.array_equal(np.float32(scores.score), genfast.load("run").score(IMAGES))
    assert scores.file[3] == "03.png"


def test_a_table_in_and_out(command, refused):
    ANIMALS.to_csv("birds.tsv", sep="\t", index_label="ID")
    command("train birds.tsv -o run --drop id")
    command("sample run -n 50 -o new.csv")
    assert list(pd.read_csv("new.csv")) == list(ANIMALS)
    assert len(command("score run new.csv").out.splitlines()) == 51
    refused("sample run -o new.npy", ".csv, .tsv or .parquet")
    scores = pd.read_csv(io.StringIO(command("score run birds.tsv --device cpu").out))
    assert np.array_equal(np.float32(scores.score), genfast.load("run").score(ANIMALS))
    assert scores.line[0] == 2


def test_resuming(command, refused, attempt, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("genfast.gen.trainer.train_generator", interrupt)
        assert attempt("train data.npy -o run --nu 0.1").exit == 130
    refused("train data.npy -o run", "--resume")
    refused("train data.npy -o run --resume --nu 0.2", "nu=0.1")
    command("train data.npy -o run --resume")
    assert genfast.load("run").nu == 0.1
    assert "nothing to resume" in command("train data.npy -o run --resume").out


def test_a_failed_overwrite_keeps_the_checkpoint(command, refused, tmp_path):
    command("train data.npy -o run")
    (checkpoint := tmp_path / "run/checkpoint.safetensors").write_bytes(b"an earlier run's")
    np.save("bad.npy", DATA * np.nan)
    refused("train bad.npy -o run --overwrite", "NaN")
    assert checkpoint.read_bytes() == b"an earlier run's"
    assert "genfast: warning: run has an unfinished run" in command("sample run -o rows.npy").err
    command("train data.npy -o run --overwrite")


def test_row_numbers_are_made_up_and_decimal_places_kept(command, tmp_path):
    rows = "".join(f"{n},{n % 4 / 4},0.0000{n % 3}\n" for n in range(30))
    (tmp_path / "a.csv").write_text(f"id,price,dose\n{rows}")
    assert "'id' numbers its rows" in command("train a.csv -o run").err
    command("sample run -o b.csv")
    cells = pd.read_csv("b.csv", dtype=str)
    assert cells.id.astype(int).min() >= 30
    assert set(cells.price) == {"0.00", "0.25", "0.50", "0.75"}
    assert set(cells.dose) == {"0.00000", "0.00001", "0.00002"}


def test_a_doubt_about_another_column_only_warns(command, tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n1,2.5\n2,3.5\n1,0.5\n#DIV/0!,1.5\n")
    warning, *_ = command("train a.csv -o run").err.splitlines()
    assert warning.startswith("genfast: warning: ")
    assert "'#DIV/0!'" in warning


def test_fewer_images_replace_all_earlier_ones(command, tmp_path):
    np.save("images.npy", IMAGES[:, :8, :8, 0])
    command("train images.npy -o run")
    command("sample run -o new -n 12")
    command("sample run -o new -n 2 --overwrite")
    assert {file.name for file in (tmp_path / "new").iterdir()} == {"sample-0.png", "sample-1.png"}


def _saved(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def _zipped(**arrays):
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (_saved([[1, np.nan], [2, 3]]), "NaN"),
        (_saved(np.empty((0, 2))), "empty"),
        (_saved(["a", "b"]), "not text"),
        (_saved(np.array([{}, {}])), "pickled"),
        (_saved(DATA)[:-9], "cut short"),
        (_saved(DATA)[:30], "cut short"),
        (_zipped(X=DATA)[:-30], "cut short"),
        (_zipped(X=DATA, y=DATA), "choose with --key from X, y"),
        (IDX[:-1], "cut short"),
        (gzip.compress(IDX)[:-20], "cut short"),
        (_zipped(), "no NumPy arrays"),
        (b"1,2\n3,4\n", "not a .npy or .npz file"),
        (b"", "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data_gets_one_line_and_leaves_no_run(refused, content, cause, tmp_path):
    (tmp_path / "bad.npy").write_bytes(content)
    refused("train bad.npy -o run", cause)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train missing.npy -o run", "missing.npy does not exist"),
        ("train data.npy -o data.npy", "is not a folder"),
        ("train data.npy -o run --nu 2", "nu must be"),
        ("sample missing -o new.npy", "no model at missing"),
        ("sample run -o new.txt", "must end in .npy or .npz"),
        ("sample run -o data.npy", "data.npy exists"),
        ("score data.npy data.npy", "not a genfast model"),
        ("score run data.npy --device abacus", "'abacus' cannot be used"),
    ],
)
def test_bad_arguments_get_one_line(refused, line, cause):
    refused(line, cause)


def test_a_run_is_replaced_only_on_request(command, refused):
    command("train data.npy -o run --seed 1")
    refused("train data.npy -o run --seed 2", "--overwrite")
    assert genfast.load("run").seed == 1
    command("train data.npy -o run --seed 2 --overwrite")
    assert genfast.load("run").seed == 2


def test_doctor_passes_right_kernels_and_fails_wrong_ones(command, attempt, monkeypatch):
    command("doctor")
    right = BACKENDS["cpu"].features
    monkeypatch.setattr(BACKENDS["cpu"], "features", lambda *args: right(*args) * 1.01)
    report = attempt("doctor")
    assert (report.exit, "WRONG" in report.out) == (1, True)
