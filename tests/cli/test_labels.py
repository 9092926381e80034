from pathlib import Path

import numpy as np
import pytest

import genfast
from tests.support.data import DATA, IMAGES, write_folder

pytestmark = pytest.mark.usefixtures("no_pictures")
SIDES = np.arange(len(DATA)) % 2


def test_subfolders_are_labels(command, refused, tmp_path):
    (tmp_path / "photos/night").mkdir(parents=True)
    write_folder(tmp_path / "photos/day", IMAGES[:20] // 4 + 190)
    write_folder(tmp_path / "photos/night/late", IMAGES[20:] // 4)
    assert "'day', 'night'" in command("train photos -o run --labels --code-dim 0").out
    for label in "day", "night":
        command(f"sample run -n 9 --given {label} -o {label}.npy")
    assert np.load("day.npy").mean() > 190 > 64 > np.load("night.npy").mean()
    refused("sample run --given dusk -o dusk.npy", "the labels are 'day', 'night'")
    refused("sample run --given day --given night -o both.npy", "one label, not 'day' and 'night'")
    write_folder(tmp_path / "photos", IMAGES[:2])
    refused("train photos -o other --labels", "2 of the images in photos are in no subfolder")


@pytest.mark.parametrize(
    "arrays",
    [{"y": SIDES}, {"Labels": SIDES[:, None]}, {"Y": SIDES.astype(str)}, {"y": SIDES * 1.0}],
    ids=["plain", "column", "text", "floats"],
)
def test_an_archive_holds_labels(arrays, command, refused):
    np.savez("both.npz", x=DATA + 9 * SIDES[:, None], **arrays)
    command("train both.npz --key x -o run --labels --seed 0")
    command("sample run -n 9 --given 1 --seed 0 -o new.npy")
    model = genfast.load("run")
    np.testing.assert_equal(np.load("new.npy"), model.sample(9, given=model.labels[1], seed=0))
    assert "nothing to resume" in command("train both.npz --key x -o run --labels --resume").out
    refused("train both.npz --key x -o run --resume", "other data")


def test_labels_that_are_not_there(command, refused):
    refused("train data.npy -o run --labels", "data.npy has none")
    np.savez("two.npz", x=DATA, y=SIDES, labels=SIDES)
    refused("train two.npz -o run --labels --key x", "has y and labels")
    command("train data.npy -o run")
    refused("sample run --given 1 -o new.npy", "no labels")


def test_labels_follow_the_key(command):
    np.savez("keras.npz", x_train=DATA, y_train=SIDES + 5, x_test=DATA[:9], y_test=SIDES[:9])
    assert "Labels: 5, 6" in command("train keras.npz --key x_train -o run --labels").out


@pytest.mark.parametrize("names", [("train_images", "train_labels"), ("arr_0", "arr_1")])
def test_labels_of_any_name_are_found_by_their_length(names, command):
    arrays = dict(zip(names, (DATA, np.array([b"no", b"yes"])[SIDES]), strict=True))
    np.savez("other.npz", **arrays, test_labels=SIDES[:9])
    found = command("train other.npz -o run --labels")
    assert "Labels: 'no', 'yes'" in found.out
    assert f"labels from {names[1]!r}" in found.err


def test_a_folder_that_holds_all_classes_is_no_label(command, tmp_path):
    (tmp_path / "photos/train").mkdir(parents=True)
    write_folder(tmp_path / "photos/train/day", IMAGES[:20])
    write_folder(tmp_path / "photos/train/night", IMAGES[20:])
    assert "'day', 'night'" in command("train photos -o run --labels --code-dim 0").out


def test_samples_are_written_with_their_labels(command, refused):
    np.savez("both.npz", x=DATA + 99 * SIDES[:, None], y=np.array(["left", "right"])[SIDES])
    np.savez(
        "held.npz",
        x=DATA[:50] + 1e-3 + 99 * SIDES[:50, None],
        y=np.array(["left", "right"])[SIDES[:50]],
    )
    command("train both.npz --key x -o run --labels --seed 0")
    command("sample run -n 50 --seed 0 -o new.npz")
    with np.load("new.npz") as written:
        samples, labels = written["samples"], written["labels"]
    assert np.mean((samples.mean(1) > 50) == (labels == "right")) > 0.9
    assert "new-labels.npy" in command("sample run -n 50 --seed 0 -o new.npy").out
    np.testing.assert_array_equal(np.load("new-labels.npy"), labels)
    refused("sample run -o new.csv", "new-labels.npy exists")
    report = command("evaluate run held.npz --key x").out
    assert next(line for line in report.splitlines() if "accuracy" in line).count("100.00%") == 2
    assert "Accuracy needs held-out labels" in command("evaluate run data.npy").out


def test_images_go_into_their_labels_subfolders(command, refused):
    np.savez("both.npz", x=IMAGES, y=np.array(["../up", "día"])[np.arange(len(IMAGES)) % 2])
    command("train both.npz --key x -o run --labels --code-dim 0")
    command("sample run -n 40 -o new")
    assert sorted(path.name for path in Path("new").iterdir()) == ["%2E.%2Fup", "día"]
    assert len([*Path("new").glob("*/*.png")]) == 40
    refused("sample run -n 3 --given día -o new", "exists")
    kept = [*Path("new/%2E.%2Fup").iterdir()]
    command("sample run -n 3 --given día -o new --overwrite")
    assert len([*Path("new").glob("*/*.png")]) == len(kept) + 3
