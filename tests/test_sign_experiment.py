import sys

import numpy as np
import pytest
from PIL import Image

from benchmarks import labelled_data, sign_accuracy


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
    write_images(tmp_path / "shades/Test", 3)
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
    with pytest.raises(ValueError, match=r"0\.png cannot be read"):
        labelled_data.read([tmp_path], 4)
    np.savez(tmp_path / "other.npz", images=np.zeros(3))
    with pytest.raises(ValueError, match="x and y, not images"):
        labelled_data.read([tmp_path / "other.npz"], 4)
