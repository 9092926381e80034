import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import genfast
from tests.gen.pictures import CLASSES, PICTURES
from tests.support.data import ANIMALS, write_folder

TRAIN = "train photos -o run --labels --epsilon 50"


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for label, name in enumerate(["upright", "flat"]):
        write_folder(tmp_path / "photos" / name, PICTURES[label == CLASSES][:73])
    return tmp_path / "photos"


def test_a_run_tells_nothing_of_single_files(photos, command):
    write_folder(photos / "quillet", PICTURES[:1])
    (photos / "flat/zorvan.png").write_text("damaged")
    Image.fromarray(PICTURES[0]).save(photos / "loose.png")
    printed = command(TRAIN)
    assert "ε = 50 and δ = 1e-06" in printed.out
    assert "Labels: 'flat', 'upright'" in printed.out
    settings = Path("run/settings.json").read_text()
    assert not any(secret in printed.out + printed.err for secret in ("quillet", "zorvan", "148"))
    assert "seconds" not in json.loads(settings)
    assert genfast.load("run")._fitted.source_checksum is None
    again = command("train photos -o run --labels --resume")
    assert "nothing to resume" in again.out
    assert "zorvan" not in again.err

    report = command("evaluate run photos").out
    assert "accuracy" in report
    assert "not private" in report
    assert not Path("run/report.html").exists()


@pytest.mark.usefixtures("no_pictures")
def test_no_image_decides_the_shape_of_the_others(photos, command, refused):
    Image.new("RGB", (30, 20), "red").save(photos / "flat/red.png")
    refused(TRAIN, "needs --image-size")
    refused(f"{TRAIN} --image-size 12", "needs --channels")
    command(f"{TRAIN} --image-size 12 --channels 1")
    assert genfast.load("run").sample(1).shape == (1, 12, 12)


@pytest.mark.usefixtures("no_pictures")
def test_arrays_need_bounds_and_tables_are_refused(command, refused):
    ANIMALS.to_csv("animals.csv")
    refused("train animals.csv -o run --epsilon 1", "a table cannot be trained privately")
    refused("train data.npy -o run --epsilon 50", "--bounds LOW HIGH")
    refused("train data.npy -o run --epsilon 50 --show-real", "real rows")
    refused("train data.npy -o run --bounds -1 2", "give epsilon too")
    command("train data.npy -o run --epsilon 50 --bounds -1 2")
    assert (
        "nothing to resume"
        in command("train data.npy -o run --bounds -1 2 --epsilon 50 --resume").out
    )
    assert (np.abs(genfast.load("run").sample(100) - 0.5) <= 1.5).all()
