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
