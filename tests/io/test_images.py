"""Reading folders of images."""

import numpy as np
import pytest
from PIL import Image

from genfast.cli.run_folder import is_part_of_a_run
from genfast.io import formats
from tests.support.data import IMAGES, write_folder
from tests.support.models import coded


def test_a_folders_links_are_followed_and_its_runs_left_out(tmp_path):
    folder = write_folder(tmp_path / "images", IMAGES[:2])
    (folder / "more").symlink_to(write_folder(tmp_path / "more", IMAGES[:1]))
    (folder / "loop").symlink_to(folder)
    coded().fit(IMAGES).save(folder / "run/model.safetensors")
    Image.fromarray(IMAGES[0]).save(folder / "run/samples.png")
    assert formats.read(folder, skip=is_part_of_a_run)[1] == {
        "file": ["00.png", "01.png", "more/00.png"]
    }


def test_a_folder_as_people_keep_it(tmp_path):
    grey = Image.fromarray(IMAGES[0, ..., 0])
    (tmp_path / "more").mkdir()
    grey.save(tmp_path / "a.PNG")
    grey.convert("RGBA").save(tmp_path / "b.png")
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(tmp_path / "c 16 bits.png")
    turned = Image.Exif()
    turned[274] = 6
    grey.rotate(90, expand=True).save(tmp_path / "d.png", exif=turned)
    Image.new("LA", (50, 20)).save(tmp_path / "more/clear.png")
    Image.new("CMYK", (5, 5), (0, 0, 0, 255)).save(tmp_path / "more/ink.JPG")
    (tmp_path / "cut.png").write_bytes((tmp_path / "b.png").read_bytes()[:90])
    for name in "notes.txt", ".DS_Store":
        (tmp_path / name).write_text("no image")
    with pytest.warns(UserWarning, match=r"image: cut\.png, notes\.txt$"):
        pixels, places = formats.read(tmp_path)
    assert places["file"][4:] == ["more/clear.png", "more/ink.JPG"]
    assert (pixels[:4] == np.asarray(grey)).all()
    assert (pixels[4].min(), pixels[5].max()) == (255, 0)


def test_large_images_are_scaled_down(tmp_path):
    Image.new("RGB", (400, 200), "red").save(tmp_path / "wide.jpg")
    assert formats.read(tmp_path)[0].shape == (1, 32, 64, 3)
    assert formats.read(tmp_path, side=20)[0].shape == (1, 20, 20, 3)
