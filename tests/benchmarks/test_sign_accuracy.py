import sys

import numpy as np
import pytest
from PIL import Image

from benchmarks.quality import labelled_data, sign_accuracy

pytestmark = pytest.mark.filterwarnings("ignore:left out")


def write_images(folder, count):
    for shade, name in (0, "dark"), (200, "light"):
        (folder / name).mkdir(parents=True)
        (folder / name / "notes.txt").write_text("not an image")
        (folder / name / "._0.png").write_text("left by a Mac")
        for i in range(count):
            mode, suffix = [("L", "png"), ("RGBA", "PNG"), ("RGB", "JPG")][i % 3]
            image = Image.new("L", (9 + i, 12), shade + i).convert(mode)
            image.save(folder / name / f"{i}.{suffix}")


def test_the_whole_command(tmp_path, monkeypatch):
    write_images(tmp_path / "shades/Train", 9)
    write_images(tmp_path / "shades/Val", 3)
    x = np.random.default_rng(0).standard_normal((200, 2))
    np.savez(tmp_path / "halves.npz", x=x, y=x[:, 0] > 0)
    data = ["--data", "shades", tmp_path / "shades", "--data", "halves", tmp_path / "halves.npz"]
    monkeypatch.setattr(
        sys, "argv", ["", *map(str, [tmp_path, *data, "--planes", 64, "--side", 4])]
    )
    monkeypatch.setattr(sign_accuracy, "_SEEDS_IN_2D", 1)
    sign_accuracy.main()
    lines = [line.split("|")[1:] for line in (tmp_path / "accuracy.md").read_text().splitlines()]
    svm_on_hulls = {line[0].strip(): float(line[5].split()[2]) for line in lines[2:]}
    assert svm_on_hulls["circles, noise 0.08"] >= 0.98
    assert svm_on_hulls["shades"] == 1
    assert "halves + noise 0.3" in svm_on_hulls
    assert {file.name for file in tmp_path.glob("*.png")} == {"regions.png", "accuracy.png"}


def test_bad_data_is_named(tmp_path):
    with pytest.raises(ValueError, match="a folder of images for each class"):
        labelled_data.read([tmp_path], 4)
    write_images(tmp_path, 4)
    (tmp_path / "dark/0.png").write_text("cut")
    with pytest.warns(UserWarning, match=r"notes\.txt") as warned:
        labelled_data.read([tmp_path], 4)
    assert "0.png" in str(warned[0].message)
    (tmp_path / "empty").mkdir()
    with pytest.raises(ValueError, match="empty holds no PNG, JPEG or other images"):
        labelled_data.read([tmp_path], 4)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"images": np.zeros(3)}, "no array named 'x'"),
        ({"x": np.eye(8), "y": np.eye(8)}, "one label in y"),
        ({"x": np.ones((8, 2)), "y": np.arange(8) % 2}, "not all the same"),
        ({"x": np.full((8, 2), np.nan), "y": np.arange(8) % 2}, "finite"),
    ],
)
def test_bad_arrays_are_named(content, cause, tmp_path):
    np.savez(tmp_path / "data.npz", **content)
    with pytest.raises(ValueError, match=cause):
        labelled_data.read([tmp_path / "data.npz"], 4)
